"""Judging figures: a gain over a rival for an evaluation, and a figure against its limit for the gate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nasa.core.arrays import Floats
from nasa.reports.evaluation import Verdict
from nasa.reports.gate import Check
from nasa.stats.bootstrap import Interval
from nasa.stats.uncertainty import ALPHA, Uncertain, from_draws

OTHER_HEADS = "The baseline has other layers or heads, so its NAS does not compare with this model's."
_TIE = 0.05
"""A difference in balanced accuracy that is known to be smaller than this is a tie."""
_POWER_MARGIN = 1.43
"""How much narrower than a difference its interval must be to show it four times in five."""


class Judgement(NamedTuple):
    verdict: Verdict
    summary: str
    rows_needed: int | None = None


def judge(
    gain: Interval | None,
    count: int,
    subject: str | None,
    *,
    cross_validated: bool,
    figure: str = "balanced accuracy",
    rival: str = "a fitted threshold",
) -> Judgement:
    """Judge the gain in a figure over a rival. `subject` names what was fitted beyond that, if anything."""
    if gain is None:
        return Judgement(
            "unmeasured", "No labels were used, so only the Yes rate is measured. Give test items to compare."
        )
    if subject is None:
        return Judgement("tied", "No head was tuned, so the delta is a fitted threshold and ties with one.")
    figures = (
        f"{figure} {gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f}) "
        f"on {count} {'cross-validated' if cross_validated else 'held-out'} items."
    )
    if gain.low > 0:
        return Judgement("beat", f"{subject} beat {rival}: {figures}")
    if gain.high < 0:
        return Judgement("lost", f"{subject} lost to {rival}: {figures}")
    # Two treatments that agree on a handful of items show an interval of no width, which proves no tie.
    half_width = max((gain.high - gain.low) / 2, 3 / count)
    if max(-gain.low, gain.high, half_width) <= _TIE:
        return Judgement("tied", f"{subject} tied with {rival}: {figures}")
    # The interval narrows with the root of the count, until it leaves out either zero or a difference that matters.
    target = max(abs(gain.value), _TIE - abs(gain.value)) / _POWER_MARGIN
    more = 10 * max(1, math.ceil(count * ((half_width / target) ** 2 - 1) / 10))
    advice = f"About {more} more {'labelled' if cross_validated else 'test'} items should tell."
    return Judgement("tied", f"Too few rows to tell {subject.lower()} from {rival}: {figures} {advice}", more)


@dataclass(frozen=True)
class Judge:
    """Holds figures to their limits, and says whether the rows were enough to tell."""

    limits: Mapping[str, float]
    rows: int
    strict: bool
    seed: int
    asked: frozenset[str] = frozenset()
    """The limits that the user set, and that are no defaults."""

    def absolute(self, name: str, figure: Uncertain, subject: str) -> Check:
        """Check a figure by its value. `subject` is the start of a sentence that states it."""
        limit = self.limits[name]
        is_max = name.startswith("max")
        value = round(figure.value, 12)
        message = f"{subject} must be at {'most' if is_max else 'least'} {limit:g}."
        return self._check(name, value <= limit if is_max else value >= limit, figure, limit, message)

    def by_interval(self, name: str, figure: Uncertain, subject: str) -> Check:
        """Check one of many figures. It fails only if its whole interval lies above the limit."""
        limit = self.limits[name.partition(":")[0]]
        low, high = figure.bounds(1)
        message = f"{subject} lies between {low:.3f} and {high:.3f}. The limit is {limit:g}."
        return self._check(name, low <= limit, figure, limit, message)

    def change(self, name: str, worsening: Floats, groups: list[str], subject: str, alpha: float = ALPHA) -> Check:
        """Check a change from the baseline. One that is past the limit fails if its interval leaves out zero.

        If it may be noise, the check is undecided. One of a domain then passes, since of many domains some will stray.
        """
        limit = self.limits[name.partition(":")[0]]
        low, high = np.quantile(worsening, [alpha / 2, 1 - alpha / 2])
        past = round(worsening[0], 12) > limit
        may_be_noise = bool(past and low <= 0)
        message = f"{subject} is {worsening[0]:+.3f} (95% interval {low:+.3f} to {high:+.3f}). "
        message += f"The limit is {limit:g}{', but the change may be noise' if may_be_noise else ''}."

        is_overall = ":" not in name
        passed = not past or (may_be_noise and not is_overall)
        check = self._check(name, passed, from_draws(worsening, groups), limit, message)
        undecided = may_be_noise and is_overall and not self.strict
        return check.model_copy(update={"low": float(low), "high": float(high), "undecided": undecided})

    def _check(self, name: str, passed: bool, figure: Uncertain, limit: float, message: str) -> Check:
        factor = figure.factor_to_settle(limit)
        low, high = figure.bounds(1)
        needed = math.ceil(factor * self.rows) if 1 < factor < math.inf else None
        if factor > 1:
            more = f"about {needed:,} are needed" if needed else "none would be enough for a value that is at its limit"
            message += f" The {self.rows:,} rows are too few to tell: {more}."
        return Check(
            name=name,
            passed=passed and not (self.strict and factor > 1),
            value=figure.value,
            limit=limit,
            low=low,
            high=high,
            too_few_rows=factor > 1,
            rows_needed=needed,
            message=message,
        )
