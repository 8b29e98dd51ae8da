"""Head tuning from end to end: probe, choose heads, tune, check for harm, calibrate.

A tuner saves its progress to a journal after each epoch or head, so that an interrupted run can resume.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from nasa.backends.base import Predictions
from nasa.backends.local import Edits, LocalBackend, as_local
from nasa.core.errors import DeltaError
from nasa.core.files import atomic_write
from nasa.core.heads import Head, HeadSlice
from nasa.core.options import FitOptions
from nasa.core.runs import Progress
from nasa.delta.manifest import TunedHead
from nasa.methods.base import FitInput, Selection
from nasa.methods.tuning.harm import HarmCheck, Snapshot, latest_within_limits
from nasa.methods.tuning.heads import Probing, choose_heads, probe
from nasa.prompting.prompts import Examples
from nasa.reports.alignment import Step
from nasa.stats.metrics import bias_sign
from nasa.tasks.base import Fitted

_JOURNAL_VERSION = 1
_NOTHING_KEPT = "No head's update was kept, so the delta holds only a calibration. The joint method may do more."


@dataclass
class TuningRun:
    """What a tuner is given, and the `snapshots` and `steps` that it adds. The last snapshot is its choice."""

    backend: LocalBackend
    heads: list[Head]
    train: Examples
    validation: Examples
    base: Predictions
    """The untuned model's predictions on the validation rows, with NAS."""
    probing: Probing
    options: FitOptions
    rng: np.random.Generator
    progress: Progress
    journal: Path | None
    key: object
    """All that decides the run's outcome. A journal with another key is ignored, as is a damaged one."""

    def __post_init__(self) -> None:
        self.snapshots: list[Snapshot] = []
        self.steps: list[Step] = []
        self._id = hashlib.sha256(json.dumps([_JOURNAL_VERSION, self.key], sort_keys=True).encode()).hexdigest()

    def resume(self) -> Any:
        """Restore the snapshots, the steps and the random generator, and return the tuner's own state, if any."""
        if not self.journal:
            return {}
        try:
            with safe_open(self.journal, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("run") != self._id:
                    return {}

                def decode(entry: dict[str, Any]) -> object:
                    return file.get_tensor(entry["$"]).to(self.backend.device, copy=True) if "$" in entry else entry

                saved = json.loads(metadata["state"], object_hook=decode)
        except (OSError, SafetensorError):
            return {}
        self.rng.bit_generator.state = saved["random"]
        self.snapshots += [
            Snapshot(name, Edits({HeadSlice.parse(k): rows for k, rows in tensors.items()}), steps, np.array(logit))
            for name, tensors, steps, logit in saved["snapshots"]
        ]
        self.steps += map(Step.model_validate, saved["steps"])
        return saved["own"]

    def save(self, **own: object) -> None:
        """Write the journal. `own` is the tuner's state: JSON that may contain arrays and tensors."""
        if not self.journal:
            return
        tensors: dict[str, Tensor] = {}

        def encode(value: Any) -> object:
            if isinstance(value, np.ndarray):
                return value.tolist()
            if isinstance(value, Edits):
                return {part.name: rows for part, rows in value.tensors.items()}
            tensor = value.detach().cpu().contiguous()  # named by content, since snapshots share most of theirs
            name = hashlib.sha256(f"{tensor.shape}".encode() + tensor.numpy().tobytes()).hexdigest()
            tensors[name] = tensor
            return {"$": name}

        state = {
            "random": self.rng.bit_generator.state,
            "snapshots": self.snapshots,
            "steps": [step.model_dump() for step in self.steps],
            "own": own,
        }
        metadata = {"run": self._id, "state": json.dumps(state, default=encode)}
        try:
            with atomic_write(self.journal) as stream:
                stream.write(save(tensors, metadata))
        except OSError as error:
            raise DeltaError(f"Cannot save the tuning's progress: {error.strerror}.", retryable=True) from error

    def undo_after(self, snapshot: Snapshot, note: str) -> None:
        """Mark the steps that came after a snapshot as not kept."""
        for index, step in enumerate(self.steps):
            if step.kept and index >= snapshot.steps:
                self.steps[index] = step.model_copy(update={"kept": False, "note": note})


def fit_heads(inputs: FitInput, selection: Selection, tune: Callable[[TuningRun], None]) -> Fitted:
    backend = as_local(inputs.backend)
    options = inputs.options
    progress = inputs.progress
    base = inputs.pool.predictions
    rng = np.random.default_rng(options.seed)
    probing = probe(backend, inputs.train, bias_sign(base.logit, inputs.validation.labels), rng, progress)
    chosen = choose_heads(backend, probing, inputs.train, selection, rng, progress, options.tuning_tokens)

    heads = list(chosen)
    key = [
        backend.origin.fingerprint,
        backend.dtype,
        backend.template.model_dump(),
        inputs.training.model_dump(),
        heads,
    ]
    run = TuningRun(
        backend, heads, inputs.train, inputs.validation, base, probing, options, rng, progress, inputs.journal, key
    )
    try:
        tune(run)
    finally:
        backend.free_training_memory()
    calibrated = partial(inputs.calibrated, select=selection.by, probing_items=len(probing.examples))
    if not run.snapshots:
        return calibrated(base.logit, steps=run.steps, notes=probing.notes, warnings=(_NOTHING_KEPT,))

    kept, harm = latest_within_limits(run.snapshots, HarmCheck(backend, inputs.harm_questions, progress), options)
    run.undo_after(kept, "undone by the harm check")
    if (logit := kept.validation_logit) is None:
        logit = backend.with_edits(kept.edits).predict(inputs.validation.prompts).logit
    nas = probing.predictions.head_nas
    tuned = tuple(
        TunedHead(**head._asdict(), chosen_by=reason, nas=nas[head], touches=backend.layout.group(head))
        for head, reason in chosen.items()
        if backend.layout.parts(head)[0] in kept.edits.tensors
    )
    notes = (*probing.notes, harm.backed_off) if harm.backed_off else probing.notes
    return calibrated(logit, tensors=kept.edits.arrays(), heads=tuned, harm=harm, steps=run.steps, notes=notes)
