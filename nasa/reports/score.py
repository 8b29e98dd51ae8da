"""The result of `score`. Saved as JSON, it is a baseline for later checkpoints."""

from collections.abc import Sequence

import numpy as np

from nasa.core.items import Orders, TaskName
from nasa.core.options import OutOfDomain
from nasa.core.template import Template
from nasa.core.values import FrozenModel, omitted
from nasa.reports.formatting import FIGURES, describe_bias, with_interval
from nasa.reports.warnings import ModelResult
from nasa.stats.bootstrap import Interval, Intervals
from nasa.stats.calibration import Calibration, ChoiceArrays, DecisionArrays, apply_policy
from nasa.stats.choice_metrics import ChoiceMetrics, PositionBias
from nasa.stats.metrics import Metrics

FORMAT_VERSION = 2
NO_NAS = "NAS is left out:"


class Subject(ModelResult):
    """A result that says exactly how its model ran."""

    fingerprint: str
    dtype: str
    template: Template


class ScoredHead(FrozenModel):
    layer: int
    head: int
    nas: float
    consistency: float
    """The share of items on which the head is in the top fifth of heads for its side."""


class _Scored(FrozenModel):
    id: str | int | None
    out_of_domain: bool | None = None
    """The flag of the delta's guard. An item that was handed to the base has the base's figures."""
    bounded: bool = omitted(False)
    """Whether an endpoint left a label word out, so that the true logit lies further from zero."""
    repeat: bool = omitted(False)
    """Whether the delta was made from this item. Its label then counts in no figure."""
    unmeasured: bool = omitted(False)
    """Whether the model gave no answer to read. Its label then counts in no figure."""
    by_fallback: bool = omitted(False)
    """Whether the model abstained, and the figures are those of its fallback's answer."""


class ScoredItem(_Scored):
    label: bool | None
    logit: float
    nas: float | None
    fallback_yes: bool | None = omitted(None)
    """The fallback's decision. `logit` is then its log-odds, which take no more calibration."""


def served_decisions(per_item: Sequence[ScoredItem], calibration: Calibration, policy: OutOfDomain) -> DecisionArrays:
    logit = np.array([item.logit for item in per_item])
    flags = np.array([item.out_of_domain for item in per_item], bool)
    decisions = apply_policy(calibration.decide(logit), flags, policy, logit, calibration.budget)
    for row, item in enumerate(per_item):
        if item.by_fallback:
            decisions.overwrite(row, item.logit, bool(item.fallback_yes))
        elif item.unmeasured:
            decisions.decided[row] = False
    return decisions


class _Score(Subject):
    format_version: int = FORMAT_VERSION
    data: str
    data_hash: str
    template_hash: str
    items: int


class ScoreReport(_Score):
    nas: float | None
    """The mean NAS. Where it cannot be measured it is null, there are no heads, and a note says why."""
    nas_per_token: float | None
    order_balanced_nas: float | None
    """The mean of NAS with the label words in both orders. Null if only one order was run."""
    label_mass: float | None
    reason: int | None = omitted(None)
    """The most tokens that the model reasoned for."""
    has_probabilities: bool = omitted(True)
    """If false, only the sign of an item's `logit` has a meaning, and the figures that need more are null."""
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
    out_of_domain: OutOfDomain = "answer"
    """What the delta did with the flagged items."""
    per_item: tuple[ScoredItem, ...]

    def decisions(self) -> DecisionArrays:
        return served_decisions(self.per_item, self.calibration, self.out_of_domain)

    @property
    def type(self) -> str:
        return "predicate"

    @property
    def summary(self) -> str:
        return describe_bias(self.metrics, self.intervals)


class ScoredChoice(_Scored):
    label: str | None
    probabilities: tuple[float, ...]
    """The probability of each level, or of each choice in sorted order."""
    abstained: bool


class ChoiceScoreReport(_Score):
    type: TaskName
    orders: Orders
    metrics: ChoiceMetrics
    intervals: dict[str, Interval]
    """The 95% intervals of `accuracy` and, for a score, of `mae`. There are none without labels."""
    domains: dict[str, ChoiceMetrics]
    position_bias: PositionBias | None
    """What the model does when the options are lettered and shown in one order. It is null if that was not run."""
    per_item: tuple[ScoredChoice, ...]

    def decisions(self) -> ChoiceArrays:
        probabilities = np.zeros((self.items, max(len(item.probabilities) for item in self.per_item)))
        for row, item in enumerate(self.per_item):
            probabilities[row, : len(item.probabilities)] = item.probabilities
        return ChoiceArrays(probabilities, np.array([not item.abstained for item in self.per_item]))

    @property
    def head_nas(self) -> list[list[float]]:
        return []

    @property
    def summary(self) -> str:
        if not self.intervals:
            return "No label counts, so only the position bias is measured."
        name = "mae" if "mae" in self.intervals else "accuracy"
        return f"{FIGURES[name].capitalize()} {with_interval(self.intervals[name], name)}."
