"""The result of `evaluate`: did tuning do more than moving the threshold would?"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.data.items import Item
from nasa.data.splits import group_keys
from nasa.delta.manifest import Manifest
from nasa.engine.readings import Floats, Readings
from nasa.reports import bootstrap
from nasa.reports.bootstrap import Intervals
from nasa.reports.metrics import Metrics, labels_of, measure
from nasa.reports.score import domain_rows, mass_warnings
from nasa.values import Value

Verdict = Literal["beat", "tied", "lost"]
TREATMENTS = ("base", "calibrated", "aligned", "aligned_calibrated")


class Comparison(Value):
    """Four treatments of the same items."""

    items: int
    base: Metrics
    calibrated: Metrics
    """The base with a fitted threshold: the rival."""
    aligned: Metrics
    aligned_calibrated: Metrics
    """What the delta serves."""
    intervals: dict[str, Intervals]
    """By treatment. Empty where the items have one label only."""
    gain: Intervals | None
    """`aligned_calibrated` minus `calibrated`."""


class Evaluation(Comparison):
    domains: dict[str, Comparison]
    repeats: int
    """Test items that were left out because they repeat a training or validation question."""
    yes_share: float | None
    """The share of Yes that the calibrated probabilities assume."""
    verdict: Verdict
    summary: str
    warnings: tuple[str, ...]


def evaluation(
    items: Sequence[Item],
    base: Readings,
    aligned: Readings,
    manifest: Manifest,
    *,
    repeats: int,
    seed: int,
    warnings: Sequence[str] = (),
) -> Evaluation:
    """Compare on items that hold both labels."""
    logits = np.stack(
        [
            base.logit,
            manifest.base_calibration.apply(base.logit),
            aligned.logit,
            manifest.calibration.apply(aligned.logit),
        ]
    )
    nas = np.stack([base.item_nas, base.item_nas, aligned.item_nas, aligned.item_nas])
    overall = _compare(items, logits, nas, seed)
    assert overall.gain is not None
    verdict, summary = _judge(overall.gain, len(items), tuned=bool(manifest.heads))
    left_out = [f"{repeats} test items repeat questions that the delta was made from, and are left out."]
    return Evaluation(
        **dict(overall),
        domains={
            name: _compare([items[row] for row in own], logits[:, own], nas[:, own], seed)
            for name, own in domain_rows(items).items()
        },
        repeats=repeats,
        yes_share=manifest.calibration.yes_share,
        verdict=verdict,
        summary=summary,
        warnings=(*warnings, *(left_out if repeats else []), *mass_warnings(aligned)),
    )


def _compare(items: Sequence[Item], logits: Floats, nas: Floats, seed: int) -> Comparison:  # [4, items] each
    metrics = {name: measure(items, logits[row], nas[row]) for row, name in enumerate(TREATMENTS)}
    labels = labels_of(items)
    if labels.all() or not labels.any():
        return Comparison(items=len(items), **metrics, intervals={}, gain=None)
    weights = bootstrap.resample(group_keys(items), labels, seed)
    drawn = {name: bootstrap.figures(logits[row], labels, weights) for row, name in enumerate(TREATMENTS)}
    gain = {figure: values - drawn["calibrated"][figure] for figure, values in drawn["aligned_calibrated"].items()}
    intervals = {name: bootstrap.intervals(values) for name, values in drawn.items()}
    return Comparison(items=len(items), **metrics, intervals=intervals, gain=bootstrap.intervals(gain))


def _judge(gain: Intervals, count: int, *, tuned: bool) -> tuple[Verdict, str]:
    if not tuned:
        return "tied", "No head was tuned, so the delta is a fitted threshold and ties with one."
    change = gain.balanced_accuracy
    verdict: Verdict = "beat" if change.low > 0 else "lost" if change.high < 0 else "tied"
    verb = {"beat": "beat", "tied": "tied with", "lost": "lost to"}[verdict]
    return verdict, (
        f"Tuning {verb} a fitted threshold: balanced accuracy {change.value:+.3f} "
        f"(95% interval {change.low:+.3f} to {change.high:+.3f}) on {count} held-out items."
    )
