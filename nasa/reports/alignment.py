"""The results of `align` and of a refit."""

from typing import Literal

from pydantic import Field

from nasa.core.items import Orders, TaskName
from nasa.core.options import OutOfDomain, Select
from nasa.core.values import FrozenModel, omitted
from nasa.delta.manifest import Harm, ReadoutInfo, Recentred, TunedHead
from nasa.reports.evaluation import ChoiceEvaluation, Evaluation, Figure, Quoted, Verdict
from nasa.reports.formatting import describe_bias
from nasa.reports.score import Subject
from nasa.reports.warnings import ModelResult
from nasa.stats.bootstrap import Interval
from nasa.stats.calibration import Calibration, ChoiceCalibration

Side = Literal["no", "yes"]


class Step(FrozenModel):
    """One epoch, measured on the validation rows."""

    layer: int | None = None
    head: int | None = None
    """The head that this epoch tuned, with the paper method. It is null where all heads are tuned at once."""
    epoch: int
    loss: float
    bias: float
    nas: float | None = None
    kept: bool
    note: str


class Candidate(FrozenModel):
    """One method that `auto` tried or passed over."""

    method: str
    kept: bool
    auroc: Interval | None
    """Its AUROC. That of the kept method and of the threshold is the evaluation's. That of any other is from the rows
    that made the choice, and is null if it was not fitted."""
    rows: int
    seconds: float
    note: str
    """Why it was kept, lost or was not fitted."""


class ChoiceCandidate(FrozenModel):
    """One method that `auto` tried or passed over."""

    method: str
    kept: bool
    figure: Interval | None
    """Its accuracy, or for a score its mean absolute error, as the evaluation has it. For a read-out that lost, it is
    from the rows that made the choice."""
    rows: int
    note: str
    """Why it was kept, lost or was not fitted."""


class Rows(FrozenModel):
    train: int
    validation: int
    budget: int
    """The number of items that an error budget's thresholds were set on."""
    test: int
    probing: int


class ToLabel(Quoted):
    """An unlabelled item that the delta is unsure of, with long texts shortened."""

    probability: float


class ReadHead(FrozenModel):
    layer: int
    head: int
    share: float
    """Its share of the variance of the score that the read-out takes from the heads."""
    nas: float
    nas_rank: int
    """Its place among all the model's heads, from 1 for the highest NAS."""


class WordingRival(FrozenModel):
    """A rival with no model, which sees only the words of one field of an item."""

    field: str
    figure: Interval
    """Its AUROC, or for a choice its accuracy, or for a score its mean absolute error, on the delta's test items."""
    items: int
    is_close: bool
    """Whether it has two thirds of the delta's lead over guessing, so that the delta may have learnt the wording."""


class LeftOutDomain(FrozenModel):
    """The read-out on one domain's rows. Each figure is of the same kind as the wording rival's."""

    items: int
    with_it: Interval
    """The figure of fits that saw the domain's other rows."""
    without_it: Interval
    """The figure of a fit that saw none of them."""


class Rivals(FrozenModel):
    """The two models on the same rows, which neither was fitted on."""

    items: int
    current: float
    refitted: float
    gain: Interval
    """How much better the refitted model is. For a score, a fall in the error counts as a gain."""


class Predecessor(FrozenModel):
    """The comparison with the delta whose recipe was followed."""

    delta: str
    model: str
    rivals: Rivals | None = None
    """The accuracy, or a score's mean absolute error, of the old one (`current`) and of the new one. It is null where
    the old base could not be had."""
    refitted: bool = False
    """Whether the old delta was made from the test rows, so that its base was fitted again and tested in its place."""
    verdict: Verdict = "unmeasured"
    summary: str


class _NewDelta(ModelResult):
    delta: str
    """The new delta's id."""
    path: str | None
    """Where the delta was written. Null in a job's result: the service stores it under its id."""
    out_of_domain: OutOfDomain = "answer"
    """What the delta does with an item that is unlike its training rows."""


class _Alignment(_NewDelta, Subject):
    method: str
    """The method that fitted the delta. After `auto`, it is the candidate that was kept."""
    usable: bool | None = None
    """False where the result cannot be told from chance. It is null where no labels measured it."""
    rows: Rows
    readout: ReadoutInfo | None = None
    wording: WordingRival | None = None
    """It is null after a revision, with no labelled test, and where each row has its own options."""
    left_out: dict[str, LeftOutDomain] = Field(default_factory=dict)
    """For a read-out of up to 2,000 rows, its test on each of the ten largest domains."""
    like: Predecessor | None = omitted(None)


class AlignReport(_Alignment):
    candidates: tuple[Candidate, ...] = ()
    """What `auto` tried, from the cheapest up. It is empty for the other methods."""
    select: Select | None
    lean: Side
    """The side that the base favours on the validation rows. After recentring, the side that was corrected.
    It is set even where the bias is too small to tell from zero."""
    heads: tuple[TunedHead, ...]
    read_heads: tuple[ReadHead, ...] = ()
    """For a read-out of up to 2,000 rows, the five heads that it relies on most, and the five with the highest NAS."""
    steps: tuple[Step, ...]
    parent: str | None = None
    """The delta that this one is a revision of."""
    to_label: tuple[ToLabel, ...] = ()
    """The unlabelled items that are most worth labelling next."""
    calibration: Calibration
    recentred: Recentred | None
    harm: Harm | None
    """The result of the harm check. It is null where no head was tuned."""
    evaluation: Evaluation
    """The comparison with a threshold. No row in it was scored by a fit or a calibration that had seen it."""

    @property
    def fit_summary(self) -> str:
        """A few sentences on what was fitted, and to which rows."""
        rows = self.rows
        readout = self.readout
        if (new := self.recentred) and self.parent in (None, new.parent):
            return f"{new.parent or self.model} is recentred on {new.items} items of {new.data}. Nothing was tuned."
        if self.parent:
            return f"{self.parent} is revised. Its scores and its calibration are as they were."
        fitted_on = (
            f"{rows.train} training and {rows.validation} validation" if rows.validation else f"all {rows.train}"
        )
        summary = f"The method is {self.method}, with {fitted_on} items."
        if readout:
            rest = "and the model's own logit" if readout.logit_weight else "and deciding stops there"
            token = " at the end of the user's turn" * readout.at_turn_end
            summary += f" It reads the heads of layers {readout.first_layer} to {readout.last_layer}{token}, {rest}."
        return summary

    @property
    def bias_summary(self) -> str:
        return describe_bias(self.evaluation.base, self.evaluation.intervals.get("base"), "The base")


class PolicyReport(_NewDelta):
    """The result of changing only which items a delta answers, where that takes no rows."""

    parent: str
    summary: str


class ChoiceAlignReport(_Alignment):
    type: TaskName
    candidates: tuple[ChoiceCandidate, ...]
    values: tuple[str, ...]
    """The options that the delta is fitted to. There are none where each row had its own."""
    orders: Orders
    calibration: ChoiceCalibration
    evaluation: ChoiceEvaluation
    """The comparison with the base. No row in it was scored by a fit or a calibration that had seen it."""

    @property
    def fit_summary(self) -> str:
        """A few sentences on what was fitted, and to which rows."""
        sentences = [f"The method is {self.method}, with {self.rows.train} items."]
        if self.values:
            sentences.append(
                f"The delta is for these {len(self.values)} options, and any others are out of its domain."
            )
        elif self.readout:
            sentences.append("The rows have their own options, so the read-out judges each option by itself.")
        else:
            sentences.append(
                "The rows have their own options, so only the confidence is fitted, and no answer changes."
            )
        if self.readout:
            sentences.append(f"It reads the heads of layers {self.readout.first_layer} to {self.readout.last_layer}.")
        if budget := self.calibration.budget:
            sentences.append(
                f"At most {100 * budget.max_error:g}% of its answers to such items are wrong, at 95% confidence. "
                f"It abstains up to a confidence of {budget.answer_above:.3f}, and answers about {budget.coverage:.0%}."
            )
        return " ".join(sentences)


class RefitReport(ModelResult):
    delta: str
    """The id of the new delta. No alias is moved to it."""
    current: str | None
    """The delta that it is compared with, or null for a base."""
    figure: Figure
    feedback: Rivals
    """The comparison on held-out feedback."""
    original: Rivals | None
    """The comparison on rows of the original task, if there were any that the current delta was not fitted on."""
    verdict: Verdict
    summary: str
    alignment: AlignReport | ChoiceAlignReport
