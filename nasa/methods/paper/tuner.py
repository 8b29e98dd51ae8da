"""The paper's tuner: one head at a time, for as long as NAS falls and the bias has not tipped over."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nasa.backends.base import Bools, Floats, Readings
from nasa.backends.local.activation_cache import Shortcut
from nasa.backends.local.edits import BASE, Edits
from nasa.backends.local.engine import Engine
from nasa.backends.local.training import Trainer, batches
from nasa.core.heads import Head
from nasa.core.options import AlignOptions
from nasa.core.progress import Progress
from nasa.methods.tuning.backoff import Snapshot
from nasa.methods.tuning.checkpoint import Journal
from nasa.methods.tuning.probing import Probing
from nasa.prompting.examples import Examples
from nasa.reports.alignment import Step
from nasa.stats.calibration import balanced_loss
from nasa.stats.metrics import bias, says_yes

_BATCH = 8
_BOOST = 3
"""One head has to move further than each of many."""
_NEAR_ZERO = 0.05
"""Of the head's NAS before tuning."""
_HALVINGS = 3


@dataclass(frozen=True)
class Rules:
    """The study's ablations switch one of these off."""

    keys: bool = True
    cancelling: bool = True
    stopping: bool = True


@dataclass(frozen=True)
class _State:
    """Edits, measured on the validation rows. NAS and bias are positive on the side that the base leans to."""

    edits: Edits
    logit: Floats
    nas: Floats  # [layers, heads]
    bias: float


class PaperTuner:
    def __init__(
        self,
        engine: Engine,
        probing: Probing,
        validation: Examples,
        options: AlignOptions,
        random: np.random.Generator,
        progress: Progress,
        rules: Rules | None = None,
    ) -> None:
        self._rules = rules or Rules()
        self._engine, self._probing, self._validation = engine, probing, validation
        self._options, self._random, self._progress = options, random, progress
        self._steps: list[Step] = []

    def tune(self, heads: Sequence[Head], base: Readings, journal: Journal) -> tuple[list[Snapshot], list[Step]]:
        """`base` is the untuned model on the validation rows, with NAS. Each kept head gives a snapshot."""
        pool, record = self._probing.examples, journal.resume()
        state, snapshots, self._steps = self._state(BASE, base), record.snapshots, record.steps
        wrong = np.array(record.own.get("wrong", _wrong(pool, self._probing.readings)))
        if snapshots:
            state = _State(
                snapshots[-1].edits, np.array(record.own["logit"]), np.array(record.own["nas"]), record.own["bias"]
            )
        done = record.own.get("done", 0)
        while done < len(heads) and (state.bias > 0 or not self._rules.stopping) and wrong.any():
            head = heads[done]
            after, halt = self._tune_head(head, state, pool.where(wrong))
            if after is not state:
                state, name = after, f"the heads up to {head.layer}.{head.head}"
                snapshots.append(Snapshot(name, state.edits, len(self._steps), state.logit))
                if not halt:
                    left, tick = pool.where(wrong), partial(self._progress, f"Checking answers with {name}")
                    wrong[wrong] = _wrong(left, self._engine.read(left.prompts, state.edits, tick=tick))
            done = len(heads) if halt else done + 1
            journal.save(
                snapshots, self._steps, done=done, wrong=wrong, logit=state.logit, nas=state.nas, bias=state.bias
            )
        return snapshots, self._steps

    def _tune_head(self, head: Head, state: _State, wrong: Examples) -> tuple[_State, bool]:
        """The state to go on from, and whether the whole run must halt."""
        rules = self._rules
        trainer = Trainer(self._engine, [head], state.edits, self._options.learning_rate, _BOOST, rules.keys)
        near_zero = _NEAR_ZERO * abs(state.nas[head])
        for epoch in range(1, self._options.epochs + 1):
            plan = batches(wrong, _BATCH, self._random)
            tick = partial(self._progress, f"Tuning head {head.layer}.{head.head}, epoch {epoch}")
            for done, rows in enumerate(plan):
                tick(done, len(plan) + 1)
                trainer.step(wrong.take(rows), np.ones(len(rows)))
            after = self._measure(trainer.snapshot(), state, trainer.shortcut)
            tipped = rules.stopping and after.bias < 0 and not (rules.cancelling and _rose(head, state, after))
            if tipped:
                after = self._scale_back(state, after, trainer.shortcut)
            tick(len(plan) + 1, len(plan) + 1)
            if (rose := _rose(head, state, after)) and rules.cancelling:
                self._record(head, epoch, after, kept=False, note=f"cancelled: {rose}")
                return state, tipped
            halt = tipped or (rules.stopping and after.bias == 0)
            self._record(head, epoch, after, kept=True, note="halted before the bias tips over" if halt else "")
            state = after
            if halt or (rules.stopping and (rose or state.nas[head] <= near_zero)):
                return state, halt
        return state, False

    def _scale_back(self, before: _State, after: _State, shortcut: Shortcut) -> _State:
        """Find the largest part of an update that leaves the bias on its own side."""
        low, high, best = 0.0, 1.0, before
        for _ in range(_HALVINGS):
            share = (low + high) / 2
            tensors = {
                part: share * tensor + (1 - share) * before.edits.tensors.get(part, 0.0)
                for part, tensor in after.edits.tensors.items()
            }
            tried = self._measure(Edits(tensors), before, shortcut)
            low, high, best = (low, share, best) if tried.bias < 0 else (share, high, tried)
        return best

    def _measure(self, edits: Edits, before: _State, shortcut: Shortcut) -> _State:
        state = self._state(edits, self._engine.read(self._validation.prompts, edits, nas=True, shortcut=shortcut))
        return replace(state, nas=np.vstack([before.nas[: shortcut.layer], state.nas[shortcut.layer :]]))

    def _state(self, edits: Edits, readings: Readings) -> _State:
        sign = self._probing.sign
        nas = sign * readings.nas.mean(axis=0, dtype=np.float64)
        return _State(edits, readings.logit, nas, sign * bias(readings.logit, self._validation.labels))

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


def _wrong(examples: Examples, readings: Readings) -> Bools:
    wrong: Bools = says_yes(readings.logit) != examples.labels
    return wrong


def _rose(head: Head, before: _State, after: _State) -> str | None:
    if after.nas[head] >= before.nas[head]:
        return "the head's NAS did not improve"
    return "the model's NAS grew worse" if after.nas.sum() > before.nas.sum() else None
