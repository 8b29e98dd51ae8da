"""The result of `evaluate`: did the delta do more than calibrating the base would?"""

from typing import Any, Literal, Self

from nasa.core.items import Item, TaskName
from nasa.core.values import FrozenModel, omitted
from nasa.delta.manifest import Harm
from nasa.reports.warnings import ModelResult
from nasa.stats.bootstrap import Interval, Intervals
from nasa.stats.chance import Chance
from nasa.stats.choice_metrics import ChoiceMetrics
from nasa.stats.metrics import Curves, Metrics

_MAX_CHARACTERS = 300
Figure = Literal["accuracy", "mae"]
Verdict = Literal["beat", "tied", "lost", "unmeasured"]


class Quoted(FrozenModel):
    """An item as a report quotes it."""

    id: str | int | None
    question: str
    context: str | None
    candidate: str | None

    @classmethod
    def of(cls, item: Item, **fields: Any) -> Self:
        texts = {"question": item.question, "context": item.context, "candidate": item.candidate}
        for name, text in texts.items():
            fields[name] = f"{text[:_MAX_CHARACTERS]}…" if text and len(text) > _MAX_CHARACTERS else text
        return cls(id=item.id, **fields)

    @property
    def text(self) -> str:
        return " · ".join(filter(None, (self.context, self.question, self.candidate)))


class Flip(Quoted):
    """An item that changed sides, with long texts shortened. `before` and `after` are its probabilities of Yes."""

    label: bool | None
    yes: bool
    """Whether the item is now answered Yes."""
    before: float
    after: float

    @property
    def right(self) -> bool | None:
        return None if self.label is None else self.label == self.yes


class Flips(FrozenModel):
    count: int
    fixed: int
    broken: int
    """The number of labelled items that changed sides and are now wrong. `fixed` counts those now right."""
    items: tuple[Flip, ...]
    """The 25 broken items that moved furthest, then the 25 such fixed ones, then the 25 such unlabelled ones."""


class Comparison(FrozenModel):
    """Four treatments of the same items."""

    items: int
    base: Metrics
    calibrated: Metrics
    """The metrics of the base with a fitted threshold, which is the baseline that tuning has to beat."""
    aligned: Metrics
    aligned_calibrated: Metrics
    """The metrics of the tuned and calibrated model, which is what the delta serves, with its out-of-domain policy."""
    intervals: dict[str, Intervals]
    """The 95% intervals of each treatment. There are none where the items have one label only."""
    gain: Intervals | None
    """The gain from tuning: `aligned_calibrated` minus `calibrated`."""


class HeadNas(FrozenModel):
    """Each head's mean NAS, by layer. Empty where the back end cannot measure it."""

    base: list[list[float]]
    aligned: list[list[float]]


class CascadePoint(FrozenModel):
    share: float
    """The share of the items that is sent on to the fallback."""
    accuracy: Interval
    """An item that both models abstain on counts as the first one's likelier side."""


class Cascade(FrozenModel):
    """The delta together with its fallback."""

    fallback: str
    items: int
    now: CascadePoint
    """What they give with the delta's own abstentions sent on."""
    curve: tuple[CascadePoint, ...]
    """What they would give for other shares. Flagged items go first, and then the least sure."""

    @property
    def summary(self) -> str:
        return (
            f"With {self.now.share:.0%} of the items sent on to {self.fallback}, accuracy is "
            f"{self.now.accuracy.value:.3f}. The delta alone gets {self.curve[0].accuracy.value:.3f}, and the fallback "
            f"alone {self.curve[-1].accuracy.value:.3f}."
        )


class _Judgement(ModelResult):
    """What an evaluation concludes, for any type of question."""

    delta: str
    repeats: int
    """The number of test items that were left out because they repeat a row which the delta was made from."""
    verdict: Verdict
    """How the delta did against its calibrated base. It is `unmeasured` after a revision with no labelled test, and
    for an export behind an endpoint."""
    rows_needed: int | None = None
    """Where the items are too few to tell the result from chance or from that rival, about how many more would."""
    usable: bool | None = None
    """False where the result cannot be told from chance. It is null where no labels measured it."""
    chance: Chance | None = None
    """The test that decides `usable`."""
    cross_validated: bool = False
    """Whether each item was scored by a fit that left out its fold, and not by the delta itself."""
    out_of_domain: int | None = None
    """The number of items that the delta's guard flagged. It is null for a delta with no guard."""
    cascade: Cascade | None = omitted(None)
    """The figures with a fallback, if one was named. All the others are the delta's alone."""
    summary: str


class Evaluation(Comparison, _Judgement):
    domains: dict[str, Comparison]
    yes_share: float | None
    """The share of Yes that the calibrated probabilities assume."""
    head_nas: HeadNas
    curves: dict[str, Curves]
    """The curves of `base`, `calibrated` and `aligned_calibrated`. There are none where the items have one label."""
    flips: Flips
    """The items that changed sides from `base` to `aligned_calibrated`."""
    harm: Harm | None
    """The result of the harm check, as measured when the delta was made."""


class ChoiceComparison(FrozenModel):
    """Three treatments of the same items."""

    items: int
    base: ChoiceMetrics
    calibrated: ChoiceMetrics
    """The metrics of the base with a fitted calibration, which is the baseline that a read-out has to beat."""
    aligned_calibrated: ChoiceMetrics
    """The metrics of what the delta serves, with its out-of-domain policy."""


class ChoiceEvaluation(ChoiceComparison, _Judgement):
    type: TaskName
    figure: Figure
    """The metric that `intervals`, `gain` and `constant` are of."""
    intervals: dict[str, Interval]
    """The 95% interval of each treatment."""
    base_items: int | None = omitted(None)
    """The number of items that `base`, `calibrated` and `gain` are from, where they are only a sample of all."""
    gain: Interval
    """How much better `aligned_calibrated` is than `calibrated`. A fall in the error counts as a gain."""
    constant: float
    """What the best constant answer gets on these items. Where choices differ from row to row, it is a guess."""
    domains: dict[str, ChoiceComparison]
