"""Finding this machine's GPUs without importing torch."""

import os
import subprocess

from worker.runner import Slot

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def slots() -> list[Slot]:
    """One for each GPU, whose job sees only that one. A machine with none has a single slot."""
    visible = os.environ.get(_VISIBLE)
    devices = _installed() if visible is None else [name.strip() for name in visible.split(",")]
    return [{_VISIBLE: device} for device in devices if device not in ("", "-1")] or [{}]


def _installed() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
