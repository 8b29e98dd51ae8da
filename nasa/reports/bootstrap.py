"""Paired bootstrap intervals: every treatment is measured on the same resamples."""

from collections.abc import Mapping, Sequence

import numpy as np

from nasa.alignment.calibration import Calls
from nasa.engine.readings import Bools, Floats
from nasa.reports.metrics import auroc, recall_at_fixed_false_accepts
from nasa.values import Value

_RESAMPLES = (200, 2000)
_LEAST_GROUPS = 8
_MOST_CELLS = 10_000_000


class Interval(Value):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Intervals(Value):
    accuracy: Interval
    balanced_accuracy: Interval
    """The mean of the accuracies on gold-Yes and gold-No items."""
    precision: Interval
    recall: Interval
    bias: Interval
    auroc: Interval
    recall_at_5pct_false_accept: Interval


def resample(groups: Sequence[str], labels: Bools, seed: int) -> Floats:  # [1 + resamples, items]
    """How often each item is drawn. Items of one question are drawn together, and row 0 is the data itself."""
    names, member = np.unique(groups, return_inverse=True)
    if len(names) < _LEAST_GROUPS:  # resampling so few would show almost no doubt
        names = member = np.arange(len(groups))
    count = int(np.clip(_MOST_CELLS // len(labels), *_RESAMPLES))
    drawn = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), count)
    weights = np.vstack([np.ones(len(labels)), drawn[:, member]])
    usable: Floats = weights[(weights @ labels > 0) & (weights @ ~labels > 0)]
    return usable


def figures(calls: Calls, labels: Bools, weights: Floats) -> dict[str, Floats]:
    right = calls.yes == labels
    on_yes, on_no = (weights @ (right & side) / (weights @ side) for side in (labels, ~labels))
    return {
        "accuracy": weights @ right / weights.sum(axis=1),
        "balanced_accuracy": (on_yes + on_no) / 2,
        "bias": on_no - on_yes,
        "precision": weights @ (right & labels) / np.maximum(weights @ calls.yes, 1),
        "recall": on_yes,
        "auroc": auroc(calls.log_odds, labels, weights),
        "recall_at_5pct_false_accept": recall_at_fixed_false_accepts(calls.log_odds, labels, weights),
    }


def intervals(drawn: Mapping[str, Floats]) -> Intervals:
    def interval(values: Floats) -> Interval:
        low, high = np.quantile(values, [0.025, 0.975])
        return Interval(value=values[0], low=low, high=high)

    return Intervals(**{name: interval(values) for name, values in drawn.items()})
