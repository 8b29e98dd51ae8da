"""The figures that every report is made of. Yes is the positive class."""

from collections.abc import Sequence

import numpy as np

from nasa.alignment.calibration import sigmoid
from nasa.data.items import Item
from nasa.engine.readings import Bools, Floats
from nasa.values import Value


class Metrics(Value):
    """A figure is null where the labels do not define it."""

    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    bias: float | None = None
    """Accuracy on gold-No items minus accuracy on gold-Yes items. Above zero the model leans No."""
    yes_rate: float
    auroc: float | None = None
    ece: float | None = None
    brier: float | None = None
    nas: float
    coverage: float


def labels_of(items: Sequence[Item]) -> Bools:
    return np.array([item.label is True for item in items])


def says_yes(logit: Floats) -> Bools:
    return logit > 0


def bias(logit: Floats, labels: Bools) -> float:
    right = says_yes(logit) == labels
    return float(right[~labels].mean() - right[labels].mean())


def auroc(logit: Floats, labels: Bools, weights: Floats) -> Floats:
    """The chance that a Yes item ranks above a No item, for each row of `weights`. A tie counts half."""
    order = np.argsort(logit, kind="stable")
    starts = np.unique(logit[order], return_index=True)[1]
    yes, no = (np.add.reduceat((weights * side)[:, order], starts, axis=1) for side in (labels, ~labels))
    area: Floats = (yes * (no.cumsum(axis=1) - no / 2)).sum(axis=1) / (yes.sum(axis=1) * no.sum(axis=1))
    return area


def measure(items: Sequence[Item], logit: Floats, item_nas: Floats) -> Metrics:
    """Measure calibrated logits. Unlabelled items count only for the Yes rate, NAS and coverage."""
    labelled = np.array([item.label is not None for item in items])
    figures = _against_labels(logit[labelled], labels_of(items)[labelled]) if labelled.any() else {}
    return Metrics(yes_rate=says_yes(logit).mean(), nas=item_nas.mean(), coverage=1.0, **figures)


def _against_labels(logit: Floats, labels: Bools) -> dict[str, float]:
    yes, confidence = says_yes(logit), sigmoid(np.abs(logit))
    right, hits = yes == labels, (yes & labels).sum()
    bins = np.minimum((confidence * 10).astype(int), 9)
    figures = {
        "accuracy": right.mean(),
        "ece": np.abs(np.bincount(bins, confidence - right)).sum() / len(labels),
        "brier": np.mean((sigmoid(logit) - labels) ** 2),
    }
    if labels.any():
        figures["precision"] = hits / max(yes.sum(), 1)
        figures["recall"] = hits / labels.sum()
        figures["f1"] = 2 * hits / (yes.sum() + labels.sum())
    if labels.any() and not labels.all():
        figures["bias"] = bias(logit, labels)
        figures["auroc"] = auroc(logit, labels, np.ones((1, len(labels))))[0]
    return figures
