"""The joint tuner: all chosen heads at once, on both labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nasa.alignment.calibration import balanced_loss, balancing_weights, fit_calibration
from nasa.alignment.examples import Examples
from nasa.alignment.trainer import Trainer, batches
from nasa.delta.parts import Head
from nasa.engine.edits import BASE, Edits
from nasa.engine.engine import Engine
from nasa.engine.readings import Floats
from nasa.options import AlignOptions
from nasa.progress import Progress
from nasa.reports.alignment import Step
from nasa.reports.metrics import bias

_BATCH = 16
_PATIENCE = 2


@dataclass(frozen=True)
class Tuned:
    edits: Edits
    validation_logit: Floats
    steps: Sequence[Step]


def tune_jointly(
    engine: Engine,
    heads: Sequence[Head],
    train: Examples,
    validation: Examples,
    options: AlignOptions,
    random: np.random.Generator,
    progress: Progress,
) -> Tuned:
    """Keep the epoch with the lowest validation loss after calibration, since that is what will be served."""
    trainer = Trainer(engine, heads, BASE, options.learning_rate)
    weights, labels = balancing_weights(train.labels), validation.labels
    steps: list[Step] = []
    for epoch in range(1, options.epochs + 1):
        plan, tick = batches(len(train), _BATCH, random), partial(progress, f"Tuning, epoch {epoch}")
        tick(0, len(plan))
        for done, rows in enumerate(plan):
            trainer.step(train.take(rows), weights[rows], pace=1 - (epoch - 1 + done / len(plan)) / options.epochs)
            tick(done + 1, len(plan))
        tick = partial(progress, f"Validating epoch {epoch}")
        logit = engine.read(validation.prompts, trainer.edits, shortcut=trainer.shortcut, tick=tick).logit
        loss = balanced_loss(fit_calibration(logit, labels).apply(logit), labels)
        if all(loss < step.loss for step in steps):
            best_epoch, best_edits, best_logit = epoch, trainer.snapshot(), logit
        steps.append(Step(epoch=epoch, loss=loss, bias=bias(logit, labels), kept=False, note=""))
        if epoch - best_epoch >= _PATIENCE:
            break
    steps[best_epoch - 1] = steps[best_epoch - 1].model_copy(update={"kept": True, "note": "the lowest loss"})
    return Tuned(best_edits, best_logit, steps)
