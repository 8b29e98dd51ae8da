"""The paper's tuner: one head at a time, for as long as NAS falls and the bias has not tipped over."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nasa.backends.base import Predictions
from nasa.backends.local import BASE, ActivationCache, Edits
from nasa.core.arrays import Bools, Floats
from nasa.core.heads import Head
from nasa.methods.base import Step
from nasa.methods.tuning.backoff import Snapshot
from nasa.methods.tuning.checkpoint import TuningState
from nasa.methods.tuning.pipeline import TuningInput
from nasa.prompting.examples import Examples
from nasa.stats.calibration import balanced_loss
from nasa.stats.metrics import bias, says_yes

_BATCH = 8
_BOOST = 3
"""One head has to move further than each of many."""
_NEAR_ZERO = 0.05
"""Of the head's NAS before tuning."""
_HALVINGS = 3


@dataclass(frozen=True)
class _State:
    """Edits, measured on the validation rows. NAS and bias are positive on the side that the base leans to."""

    edits: Edits
    logit: Floats
    nas: Floats  # [layers, heads]
    bias: float


class PaperTuner:
    """With `keys` off only queries are tuned. `cancelling` undoes updates that raise NAS, and `stopping` ends early."""

    def __init__(self, given: TuningInput, *, keys: bool, cancelling: bool, stopping: bool) -> None:
        self._given, self._keys, self._cancelling, self._stopping = given, keys, cancelling, stopping
        self._backend, self._probing, self._validation = given.backend, given.probing, given.validation
        self._steps: list[Step] = []

    def tune(self) -> TuningState:
        """Tune the heads in turn. Each head whose update is kept gives a snapshot."""
        heads, checkpoint = self._given.heads, self._given.checkpoint
        pool, record = self._probing.examples, checkpoint.resume()
        state, snapshots, self._steps = self._state(BASE, self._given.base), record.snapshots, record.steps
        wrong = np.array(record.extra.get("wrong", _wrong(pool, self._probing.predictions)))
        if snapshots:
            state = _State(
                snapshots[-1].edits,
                np.array(record.extra["logit"]),
                np.array(record.extra["nas"]),
                record.extra["bias"],
            )
        done = record.extra.get("done", 0)
        while done < len(heads) and (state.bias > 0 or not self._stopping) and wrong.any():
            head = heads[done]
            after, halt = self._tune_head(head, state, pool.where(wrong))
            if after is not state:
                state, name = after, f"the heads up to {head.layer}.{head.head}"
                snapshots.append(Snapshot(name, state.edits, len(self._steps), state.logit))
                if not halt:
                    left, tick = pool.where(wrong), partial(self._given.progress, f"Checking answers with {name}")
                    wrong[wrong] = _wrong(left, self._backend.with_edits(state.edits).predict(left.prompts, tick=tick))
            done = len(heads) if halt else done + 1
            checkpoint.save(
                snapshots, self._steps, done=done, wrong=wrong, logit=state.logit, nas=state.nas, bias=state.bias
            )
        return TuningState(snapshots, self._steps)

    def _tune_head(self, head: Head, state: _State, wrong: Examples) -> tuple[_State, bool]:
        """The state to go on from, and whether the whole run must halt."""
        trainer = self._backend.with_edits(state.edits).trainer(
            [head], self._given.options.learning_rate, _BOOST, self._keys
        )
        near_zero = _NEAR_ZERO * abs(state.nas[head])
        for epoch in range(1, self._given.options.epochs + 1):
            plan = wrong.batches(_BATCH, self._given.random)
            tick = partial(self._given.progress, f"Tuning head {head.layer}.{head.head}, epoch {epoch}")
            for done, rows in enumerate(plan):
                tick(done, len(plan) + 1)
                trainer.step(wrong.take(rows), np.ones(len(rows)))
            after = self._measure(trainer.snapshot(), state, trainer.activations)
            tipped = self._stopping and after.bias < 0 and not (self._cancelling and _rose(head, state, after))
            if tipped:
                after = self._scale_back(state, after, trainer.activations)
            tick(len(plan) + 1, len(plan) + 1)
            if (rose := _rose(head, state, after)) and self._cancelling:
                self._record(head, epoch, after, kept=False, note=f"cancelled: {rose}")
                return state, tipped
            halt = tipped or (self._stopping and after.bias == 0)
            self._record(head, epoch, after, kept=True, note="halted before the bias tips over" if halt else "")
            state = after
            if halt or (self._stopping and (rose or state.nas[head] <= near_zero)):
                return state, halt
        return state, False

    def _scale_back(self, before: _State, after: _State, activations: ActivationCache) -> _State:
        """Find the largest part of an update that leaves the bias on its own side."""
        low, high, best = 0.0, 1.0, before
        for _ in range(_HALVINGS):
            share = (low + high) / 2
            tensors = {
                part: share * tensor + (1 - share) * before.edits.tensors.get(part, 0.0)
                for part, tensor in after.edits.tensors.items()
            }
            tried = self._measure(Edits(tensors), before, activations)
            low, high, best = (low, share, best) if tried.bias < 0 else (share, high, tried)
        return best

    def _measure(self, edits: Edits, before: _State, activations: ActivationCache) -> _State:
        tuned = self._backend.with_edits(edits)
        state = self._state(edits, tuned.predict(self._validation.prompts, nas=True, cache=activations))
        return replace(state, nas=np.vstack([before.nas[: activations.layer], state.nas[activations.layer :]]))

    def _state(self, edits: Edits, predictions: Predictions) -> _State:
        sign = self._probing.sign
        nas = sign * predictions.nas.mean(axis=0, dtype=np.float64)
        return _State(edits, predictions.logit, nas, sign * bias(predictions.logit, self._validation.labels))

    def _record(self, head: Head, epoch: int, state: _State, *, kept: bool, note: str) -> None:
        sign, loss = self._probing.sign, balanced_loss(state.logit, self._validation.labels)
        self._steps.append(
            Step(
                layer=head.layer,
                head=head.head,
                epoch=epoch,
                loss=loss,
                bias=sign * state.bias,
                nas=sign * state.nas.sum(),
                kept=kept,
                note=note,
            )
        )


def _wrong(examples: Examples, predictions: Predictions) -> Bools:
    wrong: Bools = says_yes(predictions.logit) != examples.labels
    return wrong


def _rose(head: Head, before: _State, after: _State) -> str | None:
    if after.nas[head] >= before.nas[head]:
        return "the head's NAS did not improve"
    return "the model's NAS grew worse" if after.nas.sum() > before.nas.sum() else None
