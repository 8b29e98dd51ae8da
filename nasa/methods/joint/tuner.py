"""The joint tuner: all chosen heads at once, on both labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nasa.backends.local.edits import BASE
from nasa.backends.local.engine import Engine
from nasa.backends.local.training import Trainer, batches
from nasa.core.heads import Head
from nasa.core.options import AlignOptions
from nasa.core.progress import Progress
from nasa.methods.joint.domains import DomainGaps
from nasa.methods.tuning.backoff import Snapshot
from nasa.methods.tuning.checkpoint import Journal
from nasa.prompting.examples import Examples
from nasa.reports.alignment import Step
from nasa.stats.calibration import balancing_weights, calibrated_loss
from nasa.stats.metrics import bias

_BATCH = 16
_PATIENCE = 2
_MOST_SKEW = 3
"""An epoch takes at most this many items of the commoner label for each of the rarer."""


def tune_jointly(
    engine: Engine,
    heads: Sequence[Head],
    train: Examples,
    validation: Examples,
    options: AlignOptions,
    random: np.random.Generator,
    progress: Progress,
    journal: Journal,
) -> tuple[list[Snapshot], list[Step]]:
    """Take a snapshot whenever the validation loss after calibration, which is what will be served, is the lowest."""
    trainer, labels = Trainer(engine, heads, BASE, options.learning_rate), validation.labels
    most = _MOST_SKEW * min(train.labels.sum(), (~train.labels).sum())
    record = journal.resume()
    snapshots, steps, gaps = record.snapshots, record.steps, DomainGaps(record.own.get("recent", ()))
    if steps:
        trainer.restore(record.own["trainer"])
    engine.fill(trainer.shortcut, [*train.prompts, *validation.prompts], partial(progress, "Running the frozen layers"))
    while (epoch := len(steps) + 1) <= options.epochs and not (steps and len(steps) - snapshots[-1].steps >= _PATIENCE):
        drawn = train.take(train.sample(True, most, random) + train.sample(False, most, random))
        plan, weights = batches(drawn, _BATCH, random), balancing_weights(drawn.labels)
        tick = partial(progress, f"Tuning, epoch {epoch}")
        tick(0, len(plan))
        for done, rows in enumerate(plan):
            batch, pace = drawn.take(rows), 1 - (epoch - 1 + done / len(plan)) / options.epochs
            gaps.observe(batch, trainer.step(batch, weights[rows], pace, gaps.handicaps(batch)))
            tick(done + 1, len(plan))
        tick = partial(progress, f"Validating epoch {epoch}")
        logit = engine.read(validation.prompts, trainer.edits, shortcut=trainer.shortcut, tick=tick).logit
        loss = calibrated_loss(logit, labels)
        if all(loss < step.loss for step in steps):
            snapshots.append(Snapshot(f"epoch {epoch}", trainer.snapshot(), epoch, logit))
        steps.append(Step(epoch=epoch, loss=loss, bias=bias(logit, labels), kept=True, note=""))
        journal.save(snapshots, steps, trainer=trainer.state(), recent=gaps.recent)
    best, cancelled = snapshots[-1].steps, {"kept": False, "note": "cancelled: the loss was no lower"}
    return snapshots, [*steps[:best], *(step.model_copy(update=cancelled) for step in steps[best:])]
