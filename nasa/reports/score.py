"""The result of `score`. Saved as JSON, it is a baseline for later checkpoints."""

from collections.abc import Sequence

import numpy as np

from nasa.core.items import data_hash, domain_rows
from nasa.core.template import Template, template_hash
from nasa.core.values import FrozenModel
from nasa.data.dataset import Dataset
from nasa.reports.accumulator import ScoreAccumulator
from nasa.reports.warnings import label_warnings, mass_warnings
from nasa.stats import bootstrap
from nasa.stats.bootstrap import Intervals
from nasa.stats.calibration import Calibration, DecisionArrays
from nasa.stats.consistency import consistent_heads
from nasa.stats.metrics import Metrics, measure

FORMAT_VERSION = 1
_MAX_HEADS = 30


class Subject(FrozenModel):
    """What was measured."""

    model: str
    fingerprint: str
    delta: str | None
    dtype: str
    template: Template


class ScoredHead(FrozenModel):
    layer: int
    head: int
    nas: float
    consistency: float
    """The share of items on which it is in the top fifth of heads for its side."""


class ScoredItem(FrozenModel):
    id: str | int | None
    label: bool | None
    logit: float
    nas: float


class ScoreReport(Subject):
    format_version: int = FORMAT_VERSION
    data: str
    data_hash: str
    template_hash: str
    items: int
    nas: float
    nas_per_token: float
    order_balanced_nas: float | None
    """The mean of NAS with the label words in both orders. Null if only one order was run."""
    label_mass: float
    metrics: Metrics
    intervals: Intervals | None = None
    """Null unless the items have both labels."""
    domains: dict[str, Metrics]
    heads: tuple[ScoredHead, ...]
    """Query-agnostic heads that favour the No word."""
    positive_heads: tuple[ScoredHead, ...]
    """Query-agnostic heads that favour the Yes word."""
    head_nas: list[list[float]]
    calibration: Calibration
    """What `metrics` applied to the logits in `per_item`."""
    per_item: tuple[ScoredItem, ...]
    warnings: tuple[str, ...]

    def calls(self) -> DecisionArrays:
        return self.calibration.decide(np.array([item.logit for item in self.per_item]))


def score_report(
    subject: Subject,
    data: Dataset,
    tally: ScoreAccumulator,
    swapped: ScoreAccumulator | None,
    *,
    calibration: Calibration,
    seed: int,
    warnings: Sequence[str],
) -> ScoreReport:
    calls, nas = calibration.decide(tally.logit), tally.nas
    drawn = bootstrap.draw_labelled(data.items, [calls], seed)
    return ScoreReport(
        **dict(subject),
        data=data.name,
        data_hash=data_hash(data.items),
        template_hash=template_hash(subject.template),
        items=len(data.items),
        nas=nas.mean(),
        nas_per_token=nas.sum() / tally.tokens,
        order_balanced_nas=(nas.mean() + swapped.nas.mean()) / 2 if swapped else None,
        label_mass=tally.label_mass.mean(),
        metrics=measure(data.items, calls, nas),
        intervals=bootstrap.intervals(drawn[0]) if drawn else None,
        domains={
            name: measure([data.items[row] for row in own], calls.take(own), nas[own])
            for name, own in domain_rows(data.items).items()
        },
        heads=_heads(tally, 1),
        positive_heads=_heads(tally, -1),
        head_nas=tally.head_nas.tolist(),
        calibration=calibration,
        per_item=tuple(
            ScoredItem(id=item.id, label=item.label, logit=tally.logit[row], nas=nas[row])
            for row, item in enumerate(data.items)
        ),
        warnings=(*warnings, *label_warnings(data), *mass_warnings(tally.label_mass)),
    )


def _heads(tally: ScoreAccumulator, sign: int) -> tuple[ScoredHead, ...]:
    share = tally.top[sign] / len(tally.logit)
    return tuple(
        ScoredHead(layer=head.layer, head=head.head, nas=tally.head_nas[head], consistency=share[head])
        for head in consistent_heads(sign * tally.head_nas, share)[:_MAX_HEADS]
    )
