"""The result of `score`. Saved as JSON, it is a baseline for later checkpoints."""

from collections.abc import Sequence

import numpy as np

from nasa.backends.base import Predictions
from nasa.core.arrays import Floats
from nasa.core.items import data_hash, domain_rows
from nasa.core.template import Template, template_hash
from nasa.core.values import FrozenModel
from nasa.data.dataset import Dataset
from nasa.reports.warnings import label_warnings, mass_warnings
from nasa.stats import bootstrap
from nasa.stats.bootstrap import Intervals
from nasa.stats.calibration import Calibration, DecisionArrays
from nasa.stats.consistency import consistency, consistent_heads
from nasa.stats.metrics import Metrics, measure

FORMAT_VERSION = 1
_MAX_HEADS = 30


class Subject(FrozenModel):
    """The model that a report is about."""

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
    """The share of items on which the head is in the top fifth of heads for its side."""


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
    """The 95% intervals of the metrics. They are null unless the items have both labels."""
    domains: dict[str, Metrics]
    heads: tuple[ScoredHead, ...]
    """Query-agnostic heads that favour the No word."""
    positive_heads: tuple[ScoredHead, ...]
    """Query-agnostic heads that favour the Yes word."""
    head_nas: list[list[float]]
    calibration: Calibration
    """The calibration that was applied to the logits in `per_item` to compute `metrics`."""
    per_item: tuple[ScoredItem, ...]
    warnings: tuple[str, ...]

    def decisions(self) -> DecisionArrays:
        return self.calibration.decide(np.array([item.logit for item in self.per_item]))


class ScoreAccumulator:
    """The running totals of a score. Predictions arrive a chunk at a time, and no item's NAS is kept head by head."""

    def __init__(self, items: int) -> None:
        self.logit, self.label_mass, self.nas = np.zeros((3, items))
        self.head_nas: Floats = np.zeros(())  # [layers, heads] once a chunk has been added
        self.top: dict[int, Floats] = dict.fromkeys((1, -1), self.head_nas)
        """The number of items on which each head ranks high, for the No side (1) and for the Yes side (-1)."""
        self.tokens = 0
        """The number of tokens that NAS was summed over."""

    def add(self, rows: list[int], chunk: Predictions, tokens: int) -> None:
        self.logit[rows], self.label_mass[rows], self.nas[rows] = chunk.logit, chunk.label_mass, chunk.item_nas
        self.head_nas = self.head_nas + chunk.head_nas * (len(rows) / len(self.logit))
        self.top = {sign: top + (consistency(sign * chunk.nas) * len(rows)).round() for sign, top in self.top.items()}
        self.tokens += tokens


def score_report(
    subject: Subject,
    data: Dataset,
    totals: ScoreAccumulator,
    swapped: ScoreAccumulator | None,
    *,
    calibration: Calibration,
    seed: int,
    warnings: Sequence[str],
) -> ScoreReport:
    decisions, nas = calibration.decide(totals.logit), totals.nas
    samples = bootstrap.draw_labelled(data.items, [decisions], seed)
    return ScoreReport(
        **dict(subject),
        data=data.name,
        data_hash=data_hash(data.items),
        template_hash=template_hash(subject.template),
        items=len(data.items),
        nas=nas.mean(),
        nas_per_token=nas.sum() / totals.tokens,
        order_balanced_nas=(nas.mean() + swapped.nas.mean()) / 2 if swapped else None,
        label_mass=totals.label_mass.mean(),
        metrics=measure(data.items, decisions, nas),
        intervals=bootstrap.intervals(samples[0]) if samples else None,
        domains={
            name: measure([data.items[row] for row in rows], decisions.take(rows), nas[rows])
            for name, rows in domain_rows(data.items).items()
        },
        heads=_heads(totals, 1),
        positive_heads=_heads(totals, -1),
        head_nas=totals.head_nas.tolist(),
        calibration=calibration,
        per_item=tuple(
            ScoredItem(id=item.id, label=item.label, logit=totals.logit[row], nas=nas[row])
            for row, item in enumerate(data.items)
        ),
        warnings=(*warnings, *label_warnings(data), *mass_warnings(totals.label_mass)),
    )


def _heads(totals: ScoreAccumulator, sign: int) -> tuple[ScoredHead, ...]:
    share = totals.top[sign] / len(totals.logit)
    return tuple(
        ScoredHead(layer=head.layer, head=head.head, nas=totals.head_nas[head], consistency=share[head])
        for head in consistent_heads(sign * totals.head_nas, share)[:_MAX_HEADS]
    )
