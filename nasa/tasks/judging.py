"""Judging figures: a gain over a rival for an evaluation, and a figure against its limit for the gate."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nasa.core.arrays import Floats
from nasa.reports.evaluation import Verdict
from nasa.reports.formatting import number, span, with_interval
from nasa.reports.gate import Check
from nasa.stats.bootstrap import ALPHA, Interval, interval
from nasa.stats.uncertainty import Uncertain, from_interval

OTHER_HEADS = "The baseline has other layers or heads, so its NAS does not compare with this model's."
_TIE = 0.05
"""A difference in balanced accuracy that is known to be smaller than this is a tie."""
_POWER_MARGIN = 1.43
"""How much narrower than a difference its interval must be to show it four times in five."""

CHANGES = {
    "max_bias_increase": ("bias", "The bias", "growth in its size"),
    "max_auroc_drop": ("auroc", "AUROC", "drop"),
    "max_accuracy_drop": ("accuracy", "Accuracy", "drop"),
    "max_mae_increase": ("mae", "The mean absolute error", "rise"),
}
"""For each limit on a change: its figure, and the words for that figure and for its worsening."""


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
    items = "cross-validated" if cross_validated else "held-out"
    figures = f"{figure} {with_interval(gain, 'gain')} on {count} {items} items."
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
    asked: Collection[str]
    """The limits that the user set, and that are no defaults."""
    domain: str = ""
    """The domain that the figures are of, if they are not overall ones."""
    alpha: float = ALPHA

    def absolute(self, name: str, figure: Uncertain, title: str) -> Check:
        """Check a figure by its value. That of a domain, being one of many, fails only if its whole interval does."""
        limit = self.limits[name]
        message = f"{title} is {_beside(figure.value, limit, name.removeprefix('max_'))}, and"
        if name == "max_bias":
            figure = figure.size()
            message += " its size"
        if self.domain:
            low, high = figure.bounds(1)
            message += f" lies between {number(low)} and {number(high)}. The limit is {limit:g}."
            return self._check(name, figure, message, passed=low <= limit)
        is_max = name.startswith("max")
        value = round(figure.value, 12)
        message += f" must be at {'most' if is_max else 'least'} {limit:g}."
        return self._check(name, figure, message, passed=value <= limit if is_max else value >= limit)

    def change(self, name: str, new: Floats, old: Floats, groups: Sequence[str]) -> Check:
        """Check a change from the baseline. One that is past the limit fails if its interval leaves out zero.

        If it may be noise, the check is undecided. One of a domain then passes, since of many domains some will stray.
        """
        limit = self.limits[name]
        figure, title, words = CHANGES[name]
        worsening = old - new if words == "drop" else abs(new) - abs(old)
        change = interval(worsening, self.alpha)
        past = round(change.value, 12) > limit
        may_be_noise = past and change.low <= 0
        message = (
            f"{title} went from {number(old[0], figure)} to {number(new[0], figure)}. The {words} is "
            f"{_beside(change.value, limit, 'gain')} (95% interval {span(change, 'gain')}). "
            f"The limit is {limit:g}{', but the change may be noise' * may_be_noise}."
        )

        passed = not past or (may_be_noise and bool(self.domain))
        uncertain = from_interval(interval(worsening), groups)
        check = self._check(name, uncertain, message, passed=passed, may_be_noise=may_be_noise)
        undecided = may_be_noise and not (passed or self.strict)
        return check.model_copy(update={**dict(change), "undecided": undecided})

    def _check(self, name: str, figure: Uncertain, message: str, *, passed: bool, may_be_noise: bool = False) -> Check:
        limit = self.limits[name]
        factor = figure.factor_to_settle(limit)
        too_few_rows = factor > 1
        needed = math.ceil(factor * self.rows) if 1 < factor < math.inf else None
        if too_few_rows and not (passed or may_be_noise):
            message += " Other rows could put it within the limit, but a figure that is past its limit never passes."
        elif too_few_rows:
            more = f"about {needed:,} are needed" if needed else "none would be enough for a value that is at its limit"
            message += f" The {self.rows:,} rows are too few to tell: {more}."
        if self.domain:
            name += f":{self.domain}"
            message = f"In {self.domain} {message.replace('The', 'the', 1)}"
        low, high = figure.bounds(1)
        return Check(
            name=name,
            passed=passed and not (self.strict and too_few_rows),
            value=figure.value,
            limit=limit,
            low=low,
            high=high,
            too_few_rows=too_few_rows,
            rows_needed=needed,
            message=message,
        )


def _beside(value: float, limit: float, name: str) -> str:
    """Write a figure with more digits if rounding would put it on its limit, or across it."""
    text = number(value, name)
    low, high = sorted((abs(round(value, 12)), abs(float(text))))
    return f"{value:.9g}" if low < high and low <= abs(limit) <= high else text
