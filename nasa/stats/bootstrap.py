"""Resampling by group: paired bootstrap intervals, and folds for cross-validation."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.items import Item, group_keys, labelled_places
from nasa.core.values import FrozenModel
from nasa.stats.calibration import DecisionArrays
from nasa.stats.metrics import figures, labels_of, ranking_figures

_RESAMPLE_RANGE = (200, 2000)
_MIN_GROUPS = 8
_MAX_CELLS = 10_000_000
_BLOCK_CELLS = 500_000
FOLDS = 5
ALPHA = 0.05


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
    auroc: Interval | None
    """It is null, as the next one is, for a judge that gives no probabilities."""
    recall_at_5pct_false_accept: Interval | None


def draw(
    treatments: Sequence[DecisionArrays], labels: Bools, groups: Sequence[str], seed: int
) -> list[dict[str, Floats]]:
    """Return each treatment's metrics on the data itself, then on each resample. Both labels must be present."""
    blocks = [[figures(one, labels, weights) for one in treatments] for weights in resample(groups, labels, seed)]
    by_treatment = zip(*blocks, strict=True)
    return [{name: np.concatenate([block[name] for block in chunks]) for name in chunks[0]} for chunks in by_treatment]


def interval(values: Floats, alpha: float = ALPHA) -> Interval:
    """Return a figure from its value on the rows, which comes first, and on each resample."""
    low, high = np.quantile(values, [alpha / 2, 1 - alpha / 2])
    return Interval(value=values[0], low=low, high=high)


def intervals(samples: Mapping[str, Floats], unknown: Collection[str] = ()) -> Intervals:
    return Intervals(**{name: None if name in unknown else interval(samples[name]) for name in Intervals.model_fields})


def resample(groups: Sequence[str], labels: Bools | None, seed: int) -> Iterator[Floats]:  # [resamples, items]
    """Yield how often each item is drawn, a block of resamples at a time. A group's items are drawn together.

    With `labels`, a resample that lacks Yes or No is left out.
    """
    names, member = np.unique(groups, return_inverse=True)
    if len(names) < _MIN_GROUPS:  # resampling so few would show almost no uncertainty
        names = member = np.arange(len(groups))
    count = int(np.clip(_MAX_CELLS // len(groups), *_RESAMPLE_RANGE))
    step = max(1, _BLOCK_CELLS // len(groups))
    rng = np.random.default_rng(seed)
    uniform = np.full(len(names), 1 / len(names))
    yield np.ones((1, len(groups)))
    for start in range(0, count, step):
        weights = rng.multinomial(len(names), uniform, min(step, count - start))[:, member].astype(float)
        yield weights if labels is None else weights[(weights @ labels > 0) & (weights @ ~labels > 0)]


def draw_labelled(items: Sequence[Item], treatments: Sequence[DecisionArrays], seed: int) -> list[dict[str, Floats]]:
    """Bootstrap over the items that have a label. Return an empty list unless both labels are among them."""
    rows, labelled = labelled_places(items)
    if len({item.label for item in labelled}) < 2:
        return []
    return draw([decisions.take(rows) for decisions in treatments], labels_of(labelled), group_keys(labelled), seed)


def draw_aurocs(scores: Sequence[Floats], items: Sequence[Item], seed: int) -> Floats:  # [scores, 1 + resamples]
    labels = labels_of(items)
    blocks = resample(group_keys(items), labels, seed)
    return np.hstack([[ranking_figures(one, labels, weights)["auroc"] for one in scores] for weights in blocks])


def assign_folds(groups: Sequence[str], labels: Bools | Ints, seed: int, count: int = FOLDS) -> Ints:  # [items]
    """Number each item's fold. Groups are dealt in order of their mean label, so that folds have a like mix."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.lexsort([np.random.default_rng(seed).random(len(sizes)), np.bincount(group_of, labels) / sizes])
    return order.argsort()[group_of] % count
