"""Paired bootstrap intervals: every treatment is measured on the same resamples."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nasa.core.arrays import Bools, Floats
from nasa.core.groups import group_keys
from nasa.core.items import Item
from nasa.core.values import FrozenModel
from nasa.stats.calibration import DecisionArrays
from nasa.stats.metrics import auroc, labels_of, recall_at_fixed_false_accepts

_RESAMPLES = (200, 2000)
_MIN_GROUPS = 8
_MAX_CELLS = 10_000_000
_BLOCK_CELLS = 500_000


class Interval(FrozenModel):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Intervals(FrozenModel):
    accuracy: Interval
    balanced_accuracy: Interval
    """The mean of the accuracies on gold-Yes and gold-No items."""
    precision: Interval
    recall: Interval
    bias: Interval
    auroc: Interval
    recall_at_5pct_false_accept: Interval


def draw(
    treatments: Sequence[DecisionArrays], labels: Bools, groups: Sequence[str], seed: int
) -> list[dict[str, Floats]]:
    """Each treatment's figures: first on the data itself, then on each resample. The labels must be of both kinds."""
    blocks = [[figures(calls, labels, weights) for calls in treatments] for weights in resample(groups, labels, seed)]
    return [
        {name: np.concatenate([block[name] for block in own]) for name in own[0]} for own in zip(*blocks, strict=True)
    ]


def interval(values: Floats) -> Interval:
    low, high = np.quantile(values, [0.025, 0.975])
    return Interval(value=values[0], low=low, high=high)


def intervals(drawn: Mapping[str, Floats]) -> Intervals:
    return Intervals(**{name: interval(values) for name, values in drawn.items()})


def resample(groups: Sequence[str], labels: Bools, seed: int) -> Iterator[Floats]:  # [resamples, items]
    """How often each item is drawn, a block at a time. Items of one question are drawn together."""
    names, member = np.unique(groups, return_inverse=True)
    if len(names) < _MIN_GROUPS:  # resampling so few would show almost no doubt
        names = member = np.arange(len(groups))
    count, step = int(np.clip(_MAX_CELLS // len(labels), *_RESAMPLES)), max(1, _BLOCK_CELLS // len(labels))
    random, even = np.random.default_rng(seed), np.full(len(names), 1 / len(names))
    yield np.ones((1, len(labels)))
    for start in range(0, count, step):
        weights = random.multinomial(len(names), even, min(step, count - start))[:, member].astype(float)
        yield weights[(weights @ labels > 0) & (weights @ ~labels > 0)]


def figures(calls: DecisionArrays, labels: Bools, weights: Floats) -> dict[str, Floats]:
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


def draw_labelled(items: Sequence[Item], treatments: Sequence[DecisionArrays], seed: int) -> list[dict[str, Floats]]:
    """The bootstrap over the items that have a label. Empty unless both labels are among them."""
    rows = [row for row, item in enumerate(items) if item.label is not None]
    own = [items[row] for row in rows]
    if len({item.label for item in own}) < 2:
        return []
    return draw([calls.take(rows) for calls in treatments], labels_of(own), group_keys(own), seed)
