"""The result of `score`. Saved as JSON, it is a baseline for later checkpoints."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from nasa.calibration.curve import Calibration, Calls
from nasa.data.dataset import Dataset
from nasa.data.items import Item, data_hash
from nasa.data.splits import group_keys
from nasa.engine.readings import Floats, Readings
from nasa.reports import bootstrap
from nasa.reports.bootstrap import Intervals
from nasa.reports.consistency import consistency, consistent_heads
from nasa.reports.metrics import Metrics, labels_of, measure
from nasa.template import Template
from nasa.values import Value

FORMAT_VERSION = 1
_MOST_HEADS = 30
_LOW_MASS = 0.2


class Subject(Value):
    """What was measured."""

    model: str
    fingerprint: str
    delta: str | None
    dtype: str
    template: Template


class ScoredHead(Value):
    layer: int
    head: int
    nas: float
    consistency: float
    """The share of items on which it is in the top fifth of heads for its side."""


class ScoredItem(Value):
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

    def calls(self) -> Calls:
        return self.calibration.call(np.array([item.logit for item in self.per_item]))


class Tally:
    """What a score keeps of its readings, which come a chunk at a time: no item's NAS is kept head by head."""

    def __init__(self, items: int, layers: int, heads: int) -> None:
        self.logit, self.label_mass, self.nas = np.zeros((3, items))
        self.head_nas = np.zeros((layers, heads))
        self.top = {sign: np.zeros((layers, heads)) for sign in (1, -1)}
        """For each side, the items on which each head ranks high."""
        self.tokens = 0
        """Those that NAS was summed over."""

    def add(self, rows: list[int], readings: Readings, tokens: int) -> None:
        self.logit[rows], self.label_mass[rows], self.nas[rows] = readings.logit, readings.label_mass, readings.item_nas
        self.head_nas += readings.head_nas * (len(rows) / len(self.logit))
        for sign, count in self.top.items():
            count += (consistency(sign * readings.nas) * len(rows)).round()
        self.tokens += tokens

    def heads(self, sign: int) -> tuple[ScoredHead, ...]:
        share = self.top[sign] / len(self.logit)
        return tuple(
            ScoredHead(layer=head.layer, head=head.head, nas=self.head_nas[head], consistency=share[head])
            for head in consistent_heads(sign * self.head_nas, share)[:_MOST_HEADS]
        )


def score_report(
    subject: Subject,
    data: Dataset,
    tally: Tally,
    swapped: Tally | None,
    *,
    calibration: Calibration,
    seed: int,
    warnings: Sequence[str],
) -> ScoreReport:
    calls, nas = calibration.call(tally.logit), tally.nas
    drawn = draw_labelled(data.items, [calls], seed)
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
        heads=tally.heads(1),
        positive_heads=tally.heads(-1),
        head_nas=tally.head_nas.tolist(),
        calibration=calibration,
        per_item=tuple(
            ScoredItem(id=item.id, label=item.label, logit=tally.logit[row], nas=nas[row])
            for row, item in enumerate(data.items)
        ),
        warnings=(*warnings, *_label_warnings(data), *mass_warnings(tally.label_mass)),
    )


def template_hash(template: Template) -> str:
    return hashlib.sha256(json.dumps(template.model_dump(), sort_keys=True).encode()).hexdigest()


def draw_labelled(items: Sequence[Item], treatments: Sequence[Calls], seed: int) -> list[dict[str, Floats]]:
    """The bootstrap over the items that have a label. Empty unless both labels are among them."""
    rows = [row for row, item in enumerate(items) if item.label is not None]
    own = [items[row] for row in rows]
    if len({item.label for item in own}) < 2:
        return []
    return bootstrap.draw([calls.take(rows) for calls in treatments], labels_of(own), group_keys(own), seed)


def domain_rows(items: Sequence[Item]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, item in enumerate(items):
        if item.domain:
            rows.setdefault(item.domain, []).append(row)
    return dict(sorted(rows.items()))


def mass_warnings(label_mass: Floats) -> list[str]:
    mass = label_mass.mean()
    if mass >= _LOW_MASS:
        return []
    return [
        f"The model puts only {mass:.1%} of its probability on the two label words (label_mass), "
        "so its answers may mean little. Try another template."
    ]


def _label_warnings(data: Dataset) -> list[str]:
    labels = [item.label for item in data.items if item.label is not None]
    warnings = []
    if not labels:
        warnings.append("No item has a label, so only NAS and the Yes rate are measured.")
    elif len(labels) < len(data.items):
        warnings.append(f"Only the {len(labels)} labelled items count for accuracy, bias and the like.")
    if len(set(labels)) == 1:
        warnings.append(f"Every label is {'Yes' if labels[0] else 'No'}. Bias and AUROC need both labels.")
    return warnings
