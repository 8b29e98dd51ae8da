"""Finding this machine's GPUs without importing torch."""

import os
import subprocess

from nasa.core.errors import OptionError
from worker.runner import Slot

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def slots(cards: int = 1) -> list[Slot]:
    """One for every so many GPUs, whose job sees only those. A machine with none has a single slot."""
    visible = os.environ.get(_VISIBLE)
    devices = _installed() if visible is None else [name.strip() for name in visible.split(",")]
    devices = [device for device in devices if device not in ("", "-1")]
    if len(devices) % cards or (cards > 1 and not devices):
        raise OptionError(f"The {len(devices)} visible GPUs do not make sets of {cards}. Choose some with {_VISIBLE}.")
    return [{_VISIBLE: ",".join(devices[start : start + cards])} for start in range(0, len(devices), cards)] or [{}]


def _installed() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
