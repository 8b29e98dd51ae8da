"""The auto method: try the other methods from the cheapest up, and keep the simplest that none beats beyond noise."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from nasa.backends.base import Capability
from nasa.core.arrays import Ints
from nasa.core.errors import HarmError, ModelError, OptionError, PromptError
from nasa.core.options import FitOptions
from nasa.core.text import option
from nasa.methods.base import Calibrate, FitInput, Method, fit_threshold
from nasa.methods.head_tuning import Joint
from nasa.methods.readout import PoolReadout, ReadoutMethod, fit_in_shards
from nasa.stats.bootstrap import interval
from nasa.stats.chance import LEVEL
from nasa.tasks.base import Fitted, Pool, Trial

TUNED_READOUT = f"{Joint.name}+{ReadoutMethod.name}"
_DEFAULT_SECONDS = 1800
_MIN_VALIDATION_PER_LABEL = 45
"""With fewer validation rows, only a gain of over 0.1 in AUROC could be told from luck, and tuning seldom gains that
over a read-out. About 500 balanced rows give this many."""
_TUNED_MARGIN = 1.645
"""The standard errors by which a tuned candidate must win. It is judged on few rows, and costs the most to serve."""
_MIN_TUNING_PASSES = 3
"""Tuning takes at least as long as this many plain passes over the training rows."""


class _OutOfTime(Exception):
    """Raised from the progress callback to stop a candidate at the time limit."""


class _Attempt(NamedTuple):
    fitted: Fitted | None = None
    seconds: float = 0
    note: str = ""
    """Why there is no fit."""


class Auto(Method):
    name = "auto"
    summary = "tries a threshold, readout, joint and both, and keeps the simplest that is as good as any"
    reads = "heads"

    def check(self, options: FitOptions) -> None:
        """Accept the options, since every one applies to some candidate."""

    def fit(self, inputs: FitInput) -> Fitted:
        pool = inputs.pool
        rows = np.arange(len(pool.items))
        start = time.monotonic()
        threshold = fit_threshold(pool, rows)
        if pool.features:
            fitter = PoolReadout(pool, or_threshold=True)
            ridge = fitter.fit(rows)
            seconds = time.monotonic() - start
            threshold = fitter.tested(threshold)
            readout = _Attempt(fitter.tested(ridge), seconds)
        else:
            readout = _attempt(ReadoutMethod().fit, ReadoutMethod.needs, inputs, math.inf)
        attempts = {Calibrate.name: _Attempt(threshold, pool.seconds), ReadoutMethod.name: readout}
        if inputs.train:
            attempts |= _tuned(inputs, start - pool.seconds + (inputs.options.time_limit or _DEFAULT_SECONDS))

        fits = {name: one.fitted for name, one in attempts.items() if one.fitted}
        if any(fit.tensors for fit in fits.values()):  # it is tested on the held-out rows, so those play no part here
            rows = rows[: len(inputs.validation) + len(inputs.train)]
        kept, notes = _choose(pool, fits, rows)

        trials = []
        for name, (fitted, seconds, note) in attempts.items():
            own = rows[: len(fitted.scores) if fitted else 0]
            figure = interval(abs(pool.draws([fitted], own)[0])) if fitted else None
            tie = "It is the simplest that no other beats." if name == kept else f"It is within noise of {kept}."
            trials.append(Trial(name, name == kept, figure, len(own), seconds, note or notes.get(name, tie)))
        refit = fits[kept].refit if pool.can_shuffle else partial(_choose_again, pool, fits)
        return replace(fits[kept], method=kept, trials=trials, refit=refit)


def _choose(pool: Pool, fits: Mapping[str, Fitted], rows: Ints) -> tuple[str, dict[str, str]]:
    """Return the first fit that no other beats beyond noise, and why each loser lost.

    One that chance explains is passed over if another is left. A pair is compared on the rows that both score.
    """
    losses: dict[str, tuple[float, str]] = {}
    for name, other in permutations(fits, 2):
        shared = rows[rows < min(len(fits[name].scores), len(fits[other].scores))]
        gains = np.subtract(*pool.draws([fits[other], fits[name]], shared))
        margin = _TUNED_MARGIN if fits[other].tensors else 1
        if gains[0] > max(margin * gains.std(), losses.get(name, (0.0, ""))[0]):
            losses[name] = gains[0], f"{other} beats it by {gains[0]:.3f} ± {gains.std():.3f} on {len(shared)} rows."
    p_values = {name: fit.p_value for name, fit in fits.items() if fit.p_value}
    if passed := [name for name, p_value in p_values.items() if p_value <= LEVEL]:
        for name in p_values.keys() - passed:
            losses.setdefault(name, (1.0, f"It cannot be told from chance, and {passed[0]} can."))
    kept = next((name for name in fits if name not in losses), None) or min(losses, key=losses.__getitem__)
    return kept, {name: note for name, (_, note) in losses.items()}


def _choose_again(pool: Pool, fits: Mapping[str, Fitted], rows: Ints) -> Fitted:
    refits = {name: fit.refit(rows) for name, fit in fits.items() if fit.refit}
    return refits[_choose(pool, refits, rows)[0]]


def _tuned(inputs: FitInput, deadline: float) -> dict[str, _Attempt]:
    least_seconds = _MIN_TUNING_PASSES * len(inputs.train) * inputs.pool.seconds / len(inputs.pool.items)
    rarer = min(inputs.validation.labels.sum(), (~inputs.validation.labels).sum())
    if reason := inputs.backend.lacks(Joint.needs):
        joint = _Attempt(note=reason)
    elif rarer < _MIN_VALIDATION_PER_LABEL:
        joint = _Attempt(
            note=f"Not tried, since too few rows could show that tuning wins: {_MIN_VALIDATION_PER_LABEL} validation "
            f"rows of each label are needed, and there are {rarer}. The method {Joint.name} tunes all the same."
        )
    elif time.monotonic() + least_seconds > deadline:
        joint = _Attempt(note=f"It needs over {least_seconds:.0f} s, which {option('time_limit')} does not leave.")
    else:
        joint = _attempt(_tune, Joint.needs, inputs, deadline)

    both = _Attempt(note=reason or "It needs tuned heads.")
    if joint.fitted:
        both = _attempt(partial(_read_out_tuned, joint.fitted), ReadoutMethod.needs, inputs, deadline)
    return {Joint.name: joint, TUNED_READOUT: both}


def _tune(inputs: FitInput) -> Fitted:
    """Tune exactly as the joint method would, so that either can resume the other's journal."""
    options = inputs.training.options | {"method": Joint.name}
    training = inputs.training.model_copy(update={"method": Joint.name, "options": options})
    return Joint().fit(replace(inputs, training=training))


def _read_out_tuned(tuned: Fitted, inputs: FitInput) -> Fitted:
    fitted = fit_in_shards(inputs, inputs.backend.with_tensors(tuned.tensors), tuned.scores)
    return replace(tuned, calibration=fitted.calibration, scores=fitted.scores, readout=fitted.readout)


def _attempt(
    fit: Callable[[FitInput], Fitted], needs: Collection[Capability], inputs: FitInput, deadline: float
) -> _Attempt:
    """Run one candidate. One that the model cannot run, that does harm or that runs out of time is only noted."""

    def progress(stage: str, done: int, total: int) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime
        inputs.progress(stage, done, total)

    start = time.monotonic()
    try:
        inputs.backend.require(needs)
        return _Attempt(fit(replace(inputs, progress=progress)), time.monotonic() - start)
    except _OutOfTime:
        note = f"It was stopped at {option('time_limit')}."
    except (HarmError, ModelError, OptionError, PromptError) as error:
        if error.retryable:
            raise
        note = str(error)
    return _Attempt(None, time.monotonic() - start, note)
