"""Thresholds that keep false accepts or false rejects within a budget, by an exact binomial bound.

If a threshold lets `k` of `n` held-out wrong items through, its true rate is over the budget only when a
Binomial(n, budget) count could be as low as `k`. Taking the largest `k` for which that has a chance of at most
5% gives the promise, whatever the distribution of the logits, for items drawn like the held-out ones.
"""

import math

import numpy as np

from nasa.core.arrays import Bools, Floats
from nasa.core.values import FrozenModel

_DOUBT = 0.05


class Budget(FrozenModel):
    """Thresholds on the logit before calibration. Between them the decision is `abstain`."""

    max_false_accept: float | None
    max_false_reject: float | None
    accept_above: float
    reject_up_to: float
    no_items: int
    yes_items: int
    """With `no_items`, the held-out items that the thresholds were set on."""


def items_needed(budget: float) -> int:
    """The fewest items that can promise a budget, which they do only by letting none through."""
    return math.ceil(math.log(_DOUBT) / math.log1p(-budget))


def fit_budget(
    logit: Floats, labels: Bools, even: float, false_accept: float | None, false_reject: float | None
) -> Budget:
    """`even` is the logit at which Yes and No are equally likely. It stays the threshold if the budgets allow."""
    lowest = _bound(logit[~labels], false_accept) if false_accept else -math.inf
    highest = math.nextafter(-_bound(-logit[labels], false_reject), -math.inf) if false_reject else math.inf
    accept, reject = (lowest, highest) if lowest > highest else (min(max(even, lowest), highest),) * 2
    return Budget(
        max_false_accept=false_accept,
        max_false_reject=false_reject,
        accept_above=accept,
        reject_up_to=reject,
        no_items=int((~labels).sum()),
        yes_items=int(labels.sum()),
    )


def _bound(wrong: Floats, budget: float) -> float:
    """The lowest of the scores above which at most `budget` of their kind lie, at 95% confidence."""
    from scipy.stats import binom

    allowed = np.flatnonzero(binom.cdf(np.arange(len(wrong)), len(wrong), budget) <= _DOUBT)[-1]
    return float(np.sort(wrong)[::-1][allowed])
