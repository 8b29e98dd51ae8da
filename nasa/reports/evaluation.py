"""The result of `evaluate`: did tuning do more than moving the threshold would?"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.backends.base import Predictions
from nasa.core.arrays import Floats
from nasa.core.groups import group_keys
from nasa.core.items import Item, domain_rows
from nasa.core.values import FrozenModel
from nasa.delta.file import Delta
from nasa.delta.harm import Harm
from nasa.reports.flips import Flips, flips
from nasa.reports.formatting import TREATMENTS
from nasa.reports.warnings import mass_warnings
from nasa.stats import bootstrap
from nasa.stats.bootstrap import Intervals
from nasa.stats.calibration import Calibration, DecisionArrays
from nasa.stats.curves import Curves, curves
from nasa.stats.metrics import Metrics, labels_of, measure

Verdict = Literal["beat", "tied", "lost", "unmeasured"]
_OTHER_SHARE = 0.15


class Comparison(FrozenModel):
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


class HeadNas(FrozenModel):
    """Each head's mean NAS, by layer. Empty where the back end cannot measure it."""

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
    base: Predictions,
    aligned: Predictions,
    delta: Delta,
    *,
    repeats: int,
    seed: int,
    warnings: Sequence[str] = (),
) -> Evaluation:
    """Compare on items that hold both labels, or none."""
    manifest, labels = delta.manifest, labels_of(items)
    calls = [
        Calibration().decide(base.logit),
        manifest.base_calibration.decide(base.logit),
        Calibration().decide(aligned.logit),
        manifest.calibration.decide(aligned.logit),
    ]
    nas = np.stack([base.item_nas, base.item_nas, aligned.item_nas, aligned.item_nas]) if base.nas.size else None
    overall = _compare(items, calls, nas, seed, list(range(len(items))))
    verdict, summary = _judge(overall.gain, len(items), tuned=bool(manifest.heads))
    left_out = [f"{repeats} test items repeat questions that the delta was made from, and are left out."]
    share = manifest.calibration.yes_share
    return Evaluation(
        **dict(overall),
        model=manifest.base.model,
        delta=delta.id,
        domains={name: _compare(items, calls, nas, seed, rows) for name, rows in domain_rows(items).items()},
        repeats=repeats,
        yes_share=share,
        verdict=verdict,
        summary=summary,
        head_nas=HeadNas(base=[], aligned=[])
        if nas is None
        else HeadNas(base=base.head_nas.tolist(), aligned=aligned.head_nas.tolist()),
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


def _compare(
    items: Sequence[Item], calls: Sequence[DecisionArrays], nas: Floats | None, seed: int, rows: list[int]
) -> Comparison:
    """Measure each treatment on the given rows. `calls` and `nas` have an entry for each treatment."""
    items, calls = [items[row] for row in rows], [treatment.take(rows) for treatment in calls]
    metrics = {
        name: measure(items, calls[n], None if nas is None else nas[n, rows]) for n, name in enumerate(TREATMENTS)
    }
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
