"""The result of `evaluate`: did tuning do more than moving the threshold would?"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.backends.base import Predictions
from nasa.core.arrays import Floats
from nasa.core.items import Item, domain_rows
from nasa.core.values import FrozenModel
from nasa.delta.file import Delta
from nasa.delta.manifest import Harm
from nasa.reports.flips import Flips, flips
from nasa.reports.formatting import TREATMENTS
from nasa.reports.warnings import mass_warnings
from nasa.stats import bootstrap
from nasa.stats.bootstrap import Intervals
from nasa.stats.calibration import Calibration, DecisionArrays
from nasa.stats.curves import Curves, curves
from nasa.stats.metrics import Metrics, labels_of, measure

Verdict = Literal["beat", "tied", "lost", "unmeasured"]
_MAX_SHARE_GAP = 0.15


class Comparison(FrozenModel):
    """Four treatments of the same items."""

    items: int
    base: Metrics
    calibrated: Metrics
    """The metrics of the base with a fitted threshold, which is the baseline that tuning has to beat."""
    aligned: Metrics
    aligned_calibrated: Metrics
    """The metrics of the tuned and calibrated model, which is what the delta serves."""
    intervals: dict[str, Intervals]
    """The 95% intervals of each treatment. There are none where the items have one label only."""
    gain: Intervals | None
    """The gain from tuning: `aligned_calibrated` minus `calibrated`."""


class HeadNas(FrozenModel):
    """Each head's mean NAS, by layer. Empty where the back end cannot measure it."""

    base: list[list[float]]
    aligned: list[list[float]]


class Evaluation(Comparison):
    model: str
    delta: str
    domains: dict[str, Comparison]
    repeats: int
    """The number of test items that were left out because they repeat a training or validation question."""
    yes_share: float | None
    """The share of Yes that the calibrated probabilities assume."""
    verdict: Verdict
    """How tuning did against a fitted threshold. It is `unmeasured` only after recentring with no labelled test."""
    summary: str
    head_nas: HeadNas
    curves: dict[str, Curves]
    """The curves of `base`, `calibrated` and `aligned_calibrated`. There are none where the items have one label."""
    flips: Flips
    """The items that changed sides from `base` to `aligned_calibrated`."""
    harm: Harm | None
    """The result of the harm check, as measured when the delta was made."""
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
    """Compare a delta with its base, on items that hold both labels or none."""
    manifest, labels = delta.manifest, labels_of(items)
    decisions = [
        Calibration().decide(base.logit),
        manifest.base_calibration.decide(base.logit),
        Calibration().decide(aligned.logit),
        manifest.calibration.decide(aligned.logit),
    ]
    nas = np.stack([base.item_nas, base.item_nas, aligned.item_nas, aligned.item_nas]) if base.nas.size else None
    overall = _compare(items, decisions, nas, seed, list(range(len(items))))
    verdict, summary = _verdict(overall.gain, len(items), tuned=bool(manifest.heads))
    left_out = [f"{repeats} test items repeat questions that the delta was made from, and are left out."]
    share = manifest.calibration.yes_share
    base_nas, aligned_nas = ([], []) if nas is None else (base.head_nas.tolist(), aligned.head_nas.tolist())
    return Evaluation(
        **dict(overall),
        model=manifest.base.model,
        delta=delta.id,
        domains={name: _compare(items, decisions, nas, seed, rows) for name, rows in domain_rows(items).items()},
        repeats=repeats,
        yes_share=share,
        verdict=verdict,
        summary=summary,
        head_nas=HeadNas(base=base_nas, aligned=aligned_nas),
        curves={list(TREATMENTS)[row]: curves(decisions[row].log_odds, labels) for row in (0, 1, 3) if overall.gain},
        flips=flips(items, decisions[0], decisions[3]),
        harm=manifest.harm,
        warnings=(
            *warnings,
            *(left_out if repeats else []),
            *_share_warnings(items, share),
            *mass_warnings(aligned.label_mass),
        ),
    )


def _compare(
    items: Sequence[Item], decisions: Sequence[DecisionArrays], nas: Floats | None, seed: int, rows: list[int]
) -> Comparison:
    """Measure each treatment on the given rows. `decisions` and `nas` have an entry for each treatment."""
    items, decisions = [items[row] for row in rows], [treatment.take(rows) for treatment in decisions]
    metrics = {
        name: measure(items, decisions[n], None if nas is None else nas[n, rows]) for n, name in enumerate(TREATMENTS)
    }
    samples = dict(zip(TREATMENTS, bootstrap.draw_labelled(items, decisions, seed), strict=False))
    if not samples:
        return Comparison(items=len(items), **metrics, intervals={}, gain=None)
    gain = {figure: values - samples["calibrated"][figure] for figure, values in samples["aligned_calibrated"].items()}
    intervals = {name: bootstrap.intervals(values) for name, values in samples.items()}
    return Comparison(items=len(items), **metrics, intervals=intervals, gain=bootstrap.intervals(gain))


def _share_warnings(items: Sequence[Item], assumed: float | None) -> list[str]:
    observed = labels_of(items).mean()
    if assumed is None or not observed or abs(observed - assumed) <= _MAX_SHARE_GAP:
        return []
    return [
        f"The probabilities assume {assumed:.0%} Yes, and these items have {observed:.0%}. If that is the rate in use, "
        f"align with --yes-share {observed:.2g}: probabilities then fit it, and decisions favour the commoner side."
    ]


def _verdict(gain: Intervals | None, count: int, *, tuned: bool) -> tuple[Verdict, str]:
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
