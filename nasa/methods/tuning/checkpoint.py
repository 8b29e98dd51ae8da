"""Where tuning stands, saved after each epoch or head, so that a run which was cut off can go on."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from nasa.backends.local import Edits
from nasa.core.errors import DeltaError
from nasa.core.files import atomic
from nasa.core.heads import HeadSlice
from nasa.methods.base import Step
from nasa.methods.tuning.backoff import Snapshot

_FORMAT_VERSION = 1


@dataclass
class TuningState:
    """What a tuner has done so far. `extra` is the tuner's private state: JSON that may contain tensors."""

    snapshots: list[Snapshot] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class TuningCheckpoint:
    """`run` describes everything that decides the outcome. A file from another run, or a damaged one, is ignored."""

    def __init__(self, path: Path | None, run: object, random: np.random.Generator, device: torch.device) -> None:
        self._path, self._random, self._device = path, random, device
        self._run = hashlib.sha256(json.dumps([_FORMAT_VERSION, run], sort_keys=True).encode()).hexdigest()

    def resume(self) -> TuningState:
        """Also puts the random generator back where it was."""
        if self._path is None:
            return TuningState()
        try:
            with safe_open(self._path, "pt") as file:
                if (file.metadata() or {}).get("run") != self._run:
                    return TuningState()

                def revive(entry: dict[str, Any]) -> object:
                    return file.get_tensor(entry["$"]).to(self._device, copy=True) if "$" in entry else entry

                saved = json.loads(file.metadata()["state"], object_hook=revive)
        except (OSError, SafetensorError):
            return TuningState()
        self._random.bit_generator.state = saved["random"]
        snapshots = [
            Snapshot(name, Edits(from_names(tensors)), steps, np.array(logit))
            for name, tensors, steps, logit in saved["snapshots"]
        ]
        return TuningState(snapshots, [Step.model_validate(step) for step in saved["steps"]], saved["own"])

    def save(self, snapshots: Sequence[Snapshot], steps: Sequence[Step], **extra: object) -> None:
        if self._path is None:
            return
        tensors: dict[str, Tensor] = {}

        def refer(value: Any) -> object:
            if isinstance(value, np.ndarray):
                return value.tolist()
            tensor = value.detach().cpu().contiguous()  # named by content, since snapshots share most of theirs
            tensors[name := hashlib.sha256(f"{tensor.shape}".encode() + tensor.numpy().tobytes()).hexdigest()] = tensor
            return {"$": name}

        state = {
            "random": self._random.bit_generator.state,
            "snapshots": [[one.name, by_name(one.edits.tensors), one.steps, one.validation_logit] for one in snapshots],
            "steps": [step.model_dump() for step in steps],
            "own": extra,
        }
        metadata = {"run": self._run, "state": json.dumps(state, default=refer)}
        try:
            with atomic(self._path) as stream:
                stream.write(save(tensors, metadata))
        except OSError as error:
            raise DeltaError(f"Cannot save the tuning's progress: {error.strerror}.", passing=True) from error


def by_name(tensors: Mapping[HeadSlice, Tensor]) -> dict[str, Tensor]:
    return {part.name: tensor for part, tensor in tensors.items()}


def from_names(tensors: Mapping[str, Tensor]) -> dict[HeadSlice, Tensor]:
    return {HeadSlice.parse(name): tensor for name, tensor in tensors.items()}
