"""The result of `evaluate`: did tuning do more than moving the threshold would?"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.backends.base import Floats, Readings
from nasa.core.items import Item, domain_rows
from nasa.core.values import Value
from nasa.data.splits import group_keys
from nasa.delta.file import Delta
from nasa.delta.harm import Harm
from nasa.reports.flips import Flips, flips
from nasa.reports.formatting import TREATMENTS
from nasa.reports.warnings import mass_warnings
from nasa.stats import bootstrap
from nasa.stats.bootstrap import Intervals
from nasa.stats.calibration import Calibration, Calls
from nasa.stats.curves import Curves, curves
from nasa.stats.metrics import Metrics, labels_of, measure

Verdict = Literal["beat", "tied", "lost", "unmeasured"]
_OTHER_SHARE = 0.15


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


class HeadNas(Value):
    """Each head's mean NAS, by layer."""

    base: list[list[float]]
    aligned: list[list[float]]


class Evaluation(Comparison):
    model: str
    delta: str
    domains: dict[str, Comparison]
    repeats: int
    """Test items that were left out because they repeat a training or validation question."""
    yes_share: float | None
    """The share of Yes that the calibrated probabilities assume."""
    verdict: Verdict
    """`unmeasured` only after recentring with no labelled test items."""
    summary: str
    head_nas: HeadNas
    curves: dict[str, Curves]
    """For `base`, `calibrated` and `aligned_calibrated`. Empty where the items have one label only."""
    flips: Flips
    """From `base` to `aligned_calibrated`."""
    harm: Harm | None
    """As measured when the delta was made."""
    warnings: tuple[str, ...]


def evaluation(
    items: Sequence[Item],
    base: Readings,
    aligned: Readings,
    delta: Delta,
    *,
    repeats: int,
    seed: int,
    warnings: Sequence[str] = (),
) -> Evaluation:
    """Compare on items that hold both labels, or none."""
    manifest, labels = delta.manifest, labels_of(items)
    calls = [
        Calibration().call(base.logit),
        manifest.base_calibration.call(base.logit),
        Calibration().call(aligned.logit),
        manifest.calibration.call(aligned.logit),
    ]
    nas = np.stack([base.item_nas, base.item_nas, aligned.item_nas, aligned.item_nas])
    overall = _compare(items, calls, nas, seed)
    verdict, summary = _judge(overall.gain, len(items), tuned=bool(manifest.heads))
    left_out = [f"{repeats} test items repeat questions that the delta was made from, and are left out."]
    share = manifest.calibration.yes_share
    return Evaluation(
        **dict(overall),
        model=manifest.base.model,
        delta=delta.id,
        domains={
            name: _compare([items[row] for row in own], [one.take(own) for one in calls], nas[:, own], seed)
            for name, own in domain_rows(items).items()
        },
        repeats=repeats,
        yes_share=share,
        verdict=verdict,
        summary=summary,
        head_nas=HeadNas(base=base.head_nas.tolist(), aligned=aligned.head_nas.tolist()),
        curves={list(TREATMENTS)[row]: curves(calls[row].log_odds, labels) for row in (0, 1, 3) if overall.gain},
        flips=flips(items, calls[0], calls[3]),
        harm=manifest.harm,
        warnings=(
            *warnings,
            *(left_out if repeats else []),
            *_share_warnings(items, share),
            *mass_warnings(aligned.label_mass),
        ),
    )


def _compare(items: Sequence[Item], calls: Sequence[Calls], nas: Floats, seed: int) -> Comparison:
    """`calls` and `nas` have an entry for each treatment."""
    metrics = {name: measure(items, calls[row], nas[row]) for row, name in enumerate(TREATMENTS)}
    labels = labels_of(items)
    if labels.all() or not labels.any():
        return Comparison(items=len(items), **metrics, intervals={}, gain=None)
    drawn = dict(zip(TREATMENTS, bootstrap.draw(calls, labels, group_keys(items), seed), strict=True))
    gain = {figure: values - drawn["calibrated"][figure] for figure, values in drawn["aligned_calibrated"].items()}
    intervals = {name: bootstrap.intervals(values) for name, values in drawn.items()}
    return Comparison(items=len(items), **metrics, intervals=intervals, gain=bootstrap.intervals(gain))


def _share_warnings(items: Sequence[Item], assumed: float | None) -> list[str]:
    found = labels_of(items).mean()
    if assumed is None or not found or abs(found - assumed) <= _OTHER_SHARE:
        return []
    return [
        f"The probabilities assume {assumed:.0%} Yes, and these items have {found:.0%}. If that is the rate in use, "
        f"align with --yes-share {found:.2g}: probabilities then fit it, and decisions favour the commoner side."
    ]


def _judge(gain: Intervals | None, count: int, *, tuned: bool) -> tuple[Verdict, str]:
    if gain is None:
        return "unmeasured", "No labels were used, so only the Yes rate is measured. Give test items to compare."
    if not tuned:
        return "tied", "No head was tuned, so the delta is a fitted threshold and ties with one."
    change = gain.balanced_accuracy
    verdict: Verdict = "beat" if change.low > 0 else "lost" if change.high < 0 else "tied"
    verb = {"beat": "beat", "tied": "tied with", "lost": "lost to"}[verdict]
    return verdict, (
        f"Tuning {verb} a fitted threshold: balanced accuracy {change.value:+.3f} "
        f"(95% interval {change.low:+.3f} to {change.high:+.3f}) on {count} held-out items."
    )
