"""The joint tuner: all chosen heads at once, on both labels."""

from functools import partial

from nasa.methods.base import Step
from nasa.methods.joint.domains import DomainGaps
from nasa.methods.tuning.backoff import Snapshot
from nasa.methods.tuning.checkpoint import TuningState
from nasa.methods.tuning.pipeline import TuningInput
from nasa.stats.calibration import balancing_weights, calibrated_loss
from nasa.stats.metrics import bias

_BATCH = 16
_PATIENCE = 2
_MAX_SKEW = 3
"""An epoch takes at most this many items of the commoner label for each of the rarer."""


def tune_jointly(given: TuningInput) -> TuningState:
    """Take a snapshot whenever the validation loss after calibration, which is what will be served, is the lowest."""
    train, validation, options, random = given.train, given.validation, given.options, given.random
    trainer, labels = given.backend.trainer(given.heads, options.learning_rate), validation.labels
    tuned, progress = given.backend.with_edits(trainer.edits), given.progress
    most = _MAX_SKEW * min(train.labels.sum(), (~train.labels).sum())
    record = given.checkpoint.resume()
    snapshots, steps, gaps = record.snapshots, record.steps, DomainGaps(record.extra.get("recent", ()))
    if steps:
        trainer.restore(record.extra["trainer"])
    trainer.fill_cache([*train.prompts, *validation.prompts], partial(progress, "Running the frozen layers"))
    while (epoch := len(steps) + 1) <= options.epochs and not (steps and len(steps) - snapshots[-1].steps >= _PATIENCE):
        drawn = train.take(train.sample(True, most, random) + train.sample(False, most, random))
        plan, weights = drawn.batches(_BATCH, random), balancing_weights(drawn.labels)
        tick = partial(progress, f"Tuning, epoch {epoch}")
        tick(0, len(plan))
        for done, rows in enumerate(plan):
            batch, pace = drawn.take(rows), 1 - (epoch - 1 + done / len(plan)) / options.epochs
            gaps.observe(batch, trainer.step(batch, weights[rows], pace, gaps.handicaps(batch)))
            tick(done + 1, len(plan))
        tick = partial(progress, f"Validating epoch {epoch}")
        logit = tuned.predict(validation.prompts, cache=trainer.activations, tick=tick).logit
        loss = calibrated_loss(logit, labels)
        if all(loss < step.loss for step in steps):
            snapshots.append(Snapshot(f"epoch {epoch}", trainer.snapshot(), epoch, logit))
        steps.append(Step(epoch=epoch, loss=loss, bias=bias(logit, labels), kept=True, note=""))
        given.checkpoint.save(snapshots, steps, trainer=trainer.state(), recent=gaps.recent)
    best, cancelled = snapshots[-1].steps, {"kept": False, "note": "cancelled: the loss was no lower"}
    return TuningState(snapshots, [*steps[:best], *(step.model_copy(update=cancelled) for step in steps[best:])])
