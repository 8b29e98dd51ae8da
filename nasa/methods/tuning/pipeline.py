"""Head tuning from end to end: probe, choose heads, tune, check for harm, calibrate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nasa.backends.base import Predictions
from nasa.backends.local import Edits, LocalBackend, as_local
from nasa.core.heads import Head
from nasa.core.options import FitOptions
from nasa.core.progress import Progress
from nasa.delta.manifest import ChosenBy, TunedHead
from nasa.methods.base import FitInput, Fitted
from nasa.methods.tuning.backoff import least_harmful
from nasa.methods.tuning.checkpoint import TuningCheckpoint, TuningState
from nasa.methods.tuning.harm import HarmCheck
from nasa.methods.tuning.probing import Probing, probe
from nasa.methods.tuning.selection import Selection, choose_heads
from nasa.prompting.examples import Examples
from nasa.stats.metrics import bias_sign

_NOTHING_KEPT = "No head's update was kept, so the delta holds only a calibration. The joint method may do more."
_UNDONE = {"kept": False, "note": "undone by the harm check"}


@dataclass(frozen=True)
class TuningInput:
    """All that a tuner is given."""

    backend: LocalBackend
    heads: Sequence[Head]
    train: Examples
    validation: Examples
    base: Predictions
    """The untuned model on the validation rows, with NAS."""
    probing: Probing
    options: FitOptions
    random: np.random.Generator
    checkpoint: TuningCheckpoint
    progress: Progress


def fit_heads(given: FitInput, selection: Selection, tune: Callable[[TuningInput], TuningState]) -> Fitted:
    backend, options, progress = as_local(given.backend), given.options, given.progress
    train, validation, random = given.train, given.validation, np.random.default_rng(options.seed)
    probing = probe(backend, train, bias_sign(given.base.logit, validation.labels), random, progress)
    chosen = choose_heads(backend, probing, train, selection, random, progress)
    run = [
        backend.origin.fingerprint,
        backend.dtype,
        backend.template.model_dump(),
        given.training.model_dump(),
        [*chosen],
    ]
    checkpoint = TuningCheckpoint(given.journal, run, random, backend.device)
    state = tune(
        TuningInput(backend, [*chosen], train, validation, given.base, probing, options, random, checkpoint, progress)
    )
    backend.free_training_memory()

    untuned = Fitted(given.calibrate(given.base.logit), select=selection.by, probing_items=len(probing.examples))
    if not state.snapshots:
        return replace(untuned, steps=state.steps, warnings=(*probing.warnings, _NOTHING_KEPT))
    kept, harm = least_harmful(state.snapshots, HarmCheck(backend, given.harm_questions, progress).measure, options)
    logit = kept.validation_logit
    return replace(
        untuned,
        calibration=given.calibrate(
            backend.with_edits(kept.edits).predict(validation.prompts).logit if logit is None else logit
        ),
        tensors=kept.edits.arrays(),
        heads=_kept_heads(backend, chosen, kept.edits, probing),
        harm=harm,
        steps=[
            step.model_copy(update=_UNDONE) if step.kept and n >= kept.steps else step
            for n, step in enumerate(state.steps)
        ],
        warnings=(*probing.warnings, *filter(None, [harm.backed_off])),
    )


def _kept_heads(
    backend: LocalBackend, chosen: Mapping[Head, ChosenBy], edits: Edits, probing: Probing
) -> tuple[TunedHead, ...]:
    layout, nas = backend.layout, probing.predictions.head_nas
    return tuple(
        TunedHead(layer=head.layer, head=head.head, chosen_by=why, nas=nas[head], touches=tuple(layout.group(head)))
        for head, why in chosen.items()
        if layout.parts(head)[0] in edits.tensors
    )
