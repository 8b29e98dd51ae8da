"""Figures with their doubt. A drawn figure is an array: its value on the items, then on each resample of them.

Resamples depend only on the items, so differences between treatments are paired.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nasa.core.arrays import Floats
from nasa.core.groups import group_keys
from nasa.core.items import Item, data_hash
from nasa.reports.study import Claim, Row, Verdict
from nasa.stats import bootstrap
from nasa.stats.calibration import Calibration
from nasa.stats.metrics import ece, labels_of

Drawn = dict[str, Floats]
MIN_LEAN = 0.1
"""A smaller bias is no lean to cure."""
_RESAMPLES = 1000


def resamples(items: Sequence[Item]) -> Floats:  # [1 + resamples, items]
    seed = int(data_hash(items)[:8], 16)
    first, *rest = bootstrap.resample(group_keys(items), labels_of(items), seed)
    return np.vstack([first, np.resize(np.vstack(rest), (_RESAMPLES, len(items)))])


def mean_of(values: Floats, weights: Floats) -> Floats:
    mean: Floats = weights @ values / weights.sum(axis=1)
    return mean


def measure(items: Sequence[Item], log_odds: Floats, item_nas: Floats) -> Drawn:
    """In accuracy, both labels weigh the same."""
    weights, labels = resamples(items), labels_of(items)
    own = bootstrap.figures(Calibration().decide(log_odds), labels, weights)
    error = ece(log_odds, labels, weights)
    error[1:] += error[0] - error[1:].mean()  # resampling adds noise, which a sum of sizes counts as error
    return {
        "precision": own["precision"],
        "recall": own["recall"],
        "f1": 2 * own["precision"] * own["recall"] / np.maximum(own["precision"] + own["recall"], 1e-12),
        "accuracy": own["balanced_accuracy"],
        "bias": own["bias"],
        "auroc": own["auroc"],
        "ece": error,
        "nas": mean_of(item_nas, weights),
    }


def averaged(parts: Iterable[Drawn]) -> Drawn:
    """Over datasets. Leans to opposite sides would cancel in the bias, so its size is averaged too."""
    found = [
        own | ({"size of bias": own["bias"] * (1 if own["bias"][0] >= 0 else -1)} if "bias" in own else {})
        for own in parts
    ]
    return {name: np.mean([own[name] for own in found], axis=0) for name in found[0]}


def row(drawn: Mapping[str, Floats], **labels: str) -> Row:
    shown = {name: values.clip(min=0) if name in ("ece", "size of bias") else values for name, values in drawn.items()}
    return Row(labels=labels, figures={name: bootstrap.interval(values) for name, values in shown.items()})


def gain(claim: str, figure: str, drawn: Floats, least: float) -> Claim:
    """`least` is the smallest gain that matters. The claim holds if the figure reaches it and the whole interval is
    above zero, and does not if the whole interval is below it."""
    found = bootstrap.interval(drawn)
    verdict = _verdict(found.low > 0 and found.value >= least, found.high < least)
    return Claim(claim=claim, figure=figure, value=found, margin=least, verdict=verdict)


def no_loss(claim: str, figure: str, drawn: Floats, most: float, *, telling: bool) -> Claim:
    """It holds if no loss beyond `most` is in the interval, and does not if all of the interval is a loss."""
    found = bootstrap.interval(drawn)
    verdict = _verdict(telling and found.low >= -most, telling and found.high < 0)
    return Claim(claim=claim, figure=figure, value=found, margin=-most, verdict=verdict)


def narrowed(before: Drawn, after: Drawn) -> tuple[str, Floats, float]:
    """The figure of a claim that a treatment cuts the bias, for `gain`."""
    return "fall in the size of the bias", before["size of bias"] - after["size of bias"], 0.05


def _verdict(holds: bool, fails: bool) -> Verdict:
    return "holds" if holds else "does not hold" if fails else "too noisy to say"
