"""The result of `decide`: the answers to predicates, choices and scores."""

from typing import Literal, get_args

from nasa.core.items import Item
from nasa.core.options import TableFormat
from nasa.core.values import FrozenModel, omitted
from nasa.reports.warnings import ModelResult, Unmeasured

AbstainReason = Literal["out_of_domain", "other_question", Unmeasured, "bounded", "error_budget", "unsure"]
UNMEASURED = get_args(Unmeasured)
AnsweredBy = Literal["delta", "base", "fallback"]
ABSTAIN_REASONS: dict[AbstainReason, str] = {
    "out_of_domain": "the item is unlike the delta's training rows",
    "other_question": "the delta was fitted to another type of question, or to other options",
    "no_label_word": "the model puts next to no probability on either label word",
    "no_answer": "the judge's reply has no answer, or its reasoning ran out of tokens",
    "refused": "the server refused the item, as a content filter does",
    "bounded": "the server did not list a label word, which leaves the answer open",
    "error_budget": "it is not sure enough to keep its error budget",
    "unsure": "the item is among those that it is least sure of",
}


class ChoiceProbability(FrozenModel):
    value: str | bool
    probability: float


class LevelProbability(FrozenModel):
    value: int
    """The level's number, counted from 0."""
    label: str
    probability: float


class _OptionAnswer(FrozenModel):
    id: str | int | None
    confidence: float
    """The probability of the likeliest option."""
    abstained: bool
    """Whether the answer is held back. The figures are given all the same."""
    abstain_reason: AbstainReason | None = None
    """Why the model abstains. It is null where it answers, and in results that an earlier release stored."""
    label_mass: float | None
    """The mean probability of either label word, over the yes/no questions that were asked about the options. It is
    null where a read-out answered."""
    out_of_domain: bool | None
    """Whether the item is unlike the delta's training rows, or has other options. It is null for a base."""
    answered_by: AnsweredBy
    bounded: bool = omitted(False)
    """Present and true where an endpoint did not list a label word for some option, whose score is then a bound."""

    @property
    def outcome(self) -> str:
        return "abstain" if self.abstained else "answer"

    @property
    def is_open(self) -> bool:
        return self.abstained


class ChoiceAnswer(_OptionAnswer):
    type: Literal["choice"] = "choice"
    choice: str | bool
    probabilities: tuple[ChoiceProbability, ...]
    """The probability of each choice, in the order given."""

    @property
    def likeliest(self) -> bool | str:
        return self.choice

    @property
    def by_label(self) -> dict[bool | str, float]:
        return {one.value: one.probability for one in self.probabilities}

    def merit(self, item: Item) -> float:
        return self.choice == item.label


class ScoreAnswer(_OptionAnswer):
    type: Literal["score"] = "score"
    score: float
    """The expected level, counted from 0."""
    probabilities: tuple[LevelProbability, ...]

    @property
    def likeliest(self) -> bool | str:
        return max(self.probabilities, key=lambda level: level.probability).label

    @property
    def by_label(self) -> dict[bool | str, float]:
        return {one.label: one.probability for one in self.probabilities}

    def merit(self, item: Item) -> float:
        return -abs(self.score - item.levels.index(str(item.label)))


class ContextPart(FrozenModel):
    """The part of a split context that settled an answer."""

    index: int
    """The part's number, counted from 0."""
    count: int
    start: int
    end: int
    """The part is `context[start:end]`, in characters."""


class Answer(FrozenModel):
    type: Literal["predicate"] = "predicate"
    id: str | int | None
    decision: Literal["yes", "no", "abstain"]
    abstain_reason: AbstainReason | None = None
    """Why the model abstains. It is null where it answers, and in results that an earlier release stored."""
    probability: float | None
    """The probability of Yes, after calibration where there is one. It is null for a judge that gives none."""
    confidence: float | None
    """The probability of the side taken, or of the likelier side when abstaining."""
    logit: float | None
    """The log-odds of Yes against No, or a read-out's score, before calibration."""
    label_mass: float | None
    """The probability that the model gave to either label word, out of all tokens. It is null where a read-out stopped
    the pass early."""
    out_of_domain: bool | None = None
    """Whether the item is unlike the delta's training rows. It is null for a base, and for a delta with no guard."""
    answered_by: AnsweredBy | None = None
    """Whose answer this is. It is null only in results that an earlier release stored."""
    part: ContextPart | None = None
    """With `chunk`, the part of a long context that settled the answer. It is null for a context that fits."""
    bounded: bool = omitted(False)
    """Present and true where an endpoint did not list one of the label words. The true logit then lies further from
    zero, and the decision is `abstain` if that leaves it open."""
    reasoning: str | None = omitted(None)
    """What the model wrote on its way to the answer, if it was let reason and its server shows that."""
    reasoning_tokens: int = omitted(0)
    refusal: str | None = omitted(None)
    """The words with which a server refused the item."""

    @property
    def yes_probability(self) -> float:
        """The probability, or where there is none, 1 for a yes, 0 for a no and a half for neither."""
        return {"yes": 1, "no": 0, "abstain": 0.5}[self.decision] if self.probability is None else self.probability

    @property
    def outcome(self) -> str:
        return self.decision

    @property
    def is_open(self) -> bool:
        """Whether nothing tells the answer, if it is `bounded`."""
        return self.logit == 0

    @property
    def likeliest(self) -> bool | str:
        """The answer as a label. An abstention counts as its likelier side."""
        return self.yes_probability > 0.5 if self.decision == "abstain" else self.decision == "yes"

    @property
    def by_label(self) -> dict[bool | str, float]:
        return {True: self.yes_probability}

    def merit(self, item: Item) -> float:
        """Return what the answer is worth: 1 if it is right, and for a score minus its error."""
        return self.likeliest == item.label


AnyAnswer = Answer | ChoiceAnswer | ScoreAnswer


class DecidedFile(FrozenModel):
    """The user's rows with their answers added."""

    path: str
    """Where it was written, or for a job the route that downloads it."""
    format: TableFormat
    answers: dict[str, int]
    """How many answers are yes, no, abstain, or for choices and scores "answer"."""
    resumed: int
    """How many of them were taken over from a run that was cut off."""


class Decisions(ModelResult):
    answers: tuple[AnyAnswer, ...]
    """The answers in order. There are none where only a file was asked for."""
    file: DecidedFile | None = omitted(None)
