"""The result of `score`. Saved as JSON, it is a baseline for later checkpoints."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from nasa.alignment.calibration import Calibration
from nasa.alignment.consistency import agnostic_heads, consistency
from nasa.data.dataset import Dataset
from nasa.data.items import Item, data_hash
from nasa.engine.readings import Floats, Readings
from nasa.reports.metrics import Metrics, measure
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
    order_balanced_nas: float
    """The mean of NAS with the label words in both orders."""
    label_mass: float
    metrics: Metrics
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


def score_report(
    subject: Subject,
    data: Dataset,
    readings: Readings,
    swapped: Readings,
    *,
    rows: int,
    calibration: Calibration,
    warnings: Sequence[str],
) -> ScoreReport:
    """`rows` counts the tokens that NAS was summed over."""
    calls, nas = calibration.call(readings.logit), readings.item_nas
    template = json.dumps(subject.template.model_dump(), sort_keys=True)
    return ScoreReport(
        **dict(subject),
        data=data.name,
        data_hash=data_hash(data.items),
        template_hash=hashlib.sha256(template.encode()).hexdigest(),
        items=len(data.items),
        nas=nas.mean(),
        nas_per_token=nas.sum() / rows,
        order_balanced_nas=(nas.mean() + swapped.item_nas.mean()) / 2,
        label_mass=readings.label_mass.mean(),
        metrics=measure(data.items, calls, nas),
        domains={
            name: measure([data.items[row] for row in own], calls.take(own), nas[own])
            for name, own in domain_rows(data.items).items()
        },
        heads=_heads(readings.nas, 1),
        positive_heads=_heads(readings.nas, -1),
        head_nas=readings.nas.mean(axis=0, dtype=np.float64).tolist(),
        calibration=calibration,
        per_item=tuple(
            ScoredItem(id=item.id, label=item.label, logit=readings.logit[row], nas=nas[row])
            for row, item in enumerate(data.items)
        ),
        warnings=(*warnings, *_label_warnings(data), *mass_warnings(readings)),
    )


def domain_rows(items: Sequence[Item]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, item in enumerate(items):
        if item.domain:
            rows.setdefault(item.domain, []).append(row)
    return dict(sorted(rows.items()))


def mass_warnings(readings: Readings) -> list[str]:
    mass = readings.label_mass.mean()
    if mass >= _LOW_MASS:
        return []
    return [
        f"The model puts only {mass:.1%} of its probability on the two label words (label_mass), "
        "so its answers may mean little. Try another template."
    ]


def _heads(nas: Floats, sign: int) -> tuple[ScoredHead, ...]:
    share, mean = consistency(sign * nas), nas.mean(axis=0, dtype=np.float64)
    return tuple(
        ScoredHead(layer=head.layer, head=head.head, nas=mean[head], consistency=share[head])
        for head in agnostic_heads(sign * nas)[:_MOST_HEADS]
    )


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
