"""What the service says of its decisions, its models and their traffic, and the feedback that it takes."""

import time
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool

from nasa.core.items import QuestionType
from nasa.core.template import Template
from nasa.core.values import FrozenModel, omitted
from nasa.delta.manifest import Rates
from nasa.reports.answers import Answer, AnyAnswer, ChoiceAnswer, ScoreAnswer
from nasa.schemas.decisions import AnyQuestion, ChoiceQuestion, Text
from nasa.schemas.jobs import Name
from nasa.schemas.stored import Alias
from nasa.stats.bootstrap import Interval
from nasa.workflows.refit import MIN_FEEDBACK


class _Named(FrozenModel):
    name: str | None
    model: str
    """The name that was asked."""
    delta: str | None
    """The delta that answered, or null for a base. Where a fallback answered, this and `fingerprint` are its own."""
    fingerprint: str
    decision_id: str | None = omitted(None)
    """The id for POST /v1/feedback. It is present only if the decision went into the decision log."""


class PredicateAnswer(_Named, Answer):
    pass


class NamedChoiceAnswer(_Named, ChoiceAnswer):
    pass


class NamedScoreAnswer(_Named, ScoreAnswer):
    pass


NamedAnswer = Annotated[PredicateAnswer | NamedChoiceAnswer | NamedScoreAnswer, Field(discriminator="type")]


def named_answer(question: AnyQuestion, answer: AnyAnswer, **named: str | None) -> dict[str, Any]:
    """Return the fields of a `NamedAnswer`. A choice has its values as the request typed them."""
    fields = dict(answer, name=question.name, **named)
    if isinstance(question, ChoiceQuestion):
        typed = {text: choice.value for text, choice in zip(answer.by_label, question.choices, strict=True)}
        fields["choice"] = typed[answer.likeliest]
        fields["probabilities"] = [{"value": typed[text], "probability": one} for text, one in answer.by_label.items()]
    return fields


class InputDetails(FrozenModel):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class OutputDetails(FrozenModel):
    reasoning_tokens: int = 0


class Usage(FrozenModel):
    """Token usage. Each question counts its input, though that runs only once. Only reasoning is generated."""

    input_tokens: int
    total_tokens: int
    output_tokens: int = 0
    input_tokens_details: InputDetails = InputDetails()
    output_tokens_details: OutputDetails = OutputDetails()


class DecisionResponse(FrozenModel):
    model: str
    """The request's `model`. A question may have named another, so each answer has these three fields too."""
    delta: str | None
    """The delta that this name stood for, or null for a base."""
    fingerprint: str
    """The fingerprint of its base."""
    answers: list[NamedAnswer]
    usage: Usage
    warnings: tuple[str, ...]


class ServedModel(FrozenModel):
    id: str
    object: Literal["model"] = "model"
    kind: Literal["base", "delta", "alias"]
    base: str
    source: str | None = None
    """The hub id or full path of a base."""
    delta: str | None = None
    fingerprint: str
    """The base's fingerprint."""
    fields: tuple[str, ...] = ()
    """The names in its template's layout, which an `input` object fills."""
    type: QuestionType = "predicate"
    """The type of question that a delta is fitted to."""
    values: tuple[str, ...] = ()
    """The choices or levels that a delta is fitted to."""
    created: int
    """When the model was loaded, stored or last moved, in seconds since 1970."""
    owned_by: str = "nasa-align"


class ModelMetadata(FrozenModel):
    name: str
    description: str
    release_date: str


class ModelList(FrozenModel):
    object: Literal["list"] = "list"
    data: list[ServedModel]
    models: tuple[ModelMetadata, ...] = ()
    """The same names, in the shape that the typesafe-sdk client reads."""

    @classmethod
    def of(cls, served: list[ServedModel]) -> Self:
        models = [
            ModelMetadata(
                name=model.id,
                description=f"{model.kind}: {model.base}",
                release_date=time.strftime("%Y-%m-%d", time.gmtime(model.created)),
            )
            for model in served
        ]
        return cls(data=served, models=models)


class ListedTemplate(FrozenModel):
    name: str
    fields: tuple[str, ...]
    """The names in its layout."""
    template: Template


class TemplateList(FrozenModel):
    data: list[ListedTemplate]


class AliasList(FrozenModel):
    data: list[Alias]


class Access(FrozenModel):
    keys: bool
    """Whether the service asks for API keys."""
    name: str | None = None
    """The name of the caller's key."""
    scopes: list[str]
    """The scopes whose routes the caller may use. An admin key has them all, as does everyone if there are no keys."""


Shortening = Literal["any", "all", "cut"]


class LoggedItem(FrozenModel):
    question: str
    context: str | None = None
    candidate: str | None = None
    fields: dict[str, str] = Field(default_factory=dict)
    """The text of each field of the template's layout."""
    choices: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    descriptions: tuple[str, ...] = ()


class LoggedDecision(FrozenModel):
    decision_id: str
    model: str
    """The alias that was asked, or else the delta or the base."""
    delta: str | None
    created_at: float
    item: LoggedItem
    answer: AnyAnswer = Field(discriminator="type")
    shortening: Shortening | None = None
    """How a context that was too long was read: split under the chunk any or all, or cut."""
    label: bool | str | None
    labelled_by: str | None = None
    """The name of the key that gave the label."""
    random: bool
    """Whether its label counts, or will count, for the random sample."""


class Review(LoggedDecision):
    reason: Literal["random", "abstained", "out_of_domain", "near_call"]


class ReviewList(FrozenModel):
    data: tuple[Review, ...]
    logging: bool
    """Whether this process has NASA_DECISION_LOG set."""


class Feedback(FrozenModel):
    decision_id: Name
    label: StrictBool | int | Text | None
    """The right answer: true, false, "yes" or "no", a choice, or a level or its number. Null removes a label."""
    replace: bool = False
    """Overwrite another label. Without it, that is a conflict."""


class FeedbackReceipt(FrozenModel):
    decision_id: str
    label: bool | str | None
    correct: bool | None
    """Whether the model's answer was the label. An abstention counts as its likelier side."""
    random: bool


class Period(Rates):
    """The traffic of some period. `accuracy` is on its `reviewed` decisions of the random sample."""

    start: float
    reviewed: int


class Drift(FrozenModel):
    model: str
    delta: str | None
    """The delta that answers under this name. All figures but `history` are of that one."""
    drifted: bool
    reasons: tuple[str, ...]
    """How the recent decisions differ from their own past or from those at fitting, beyond chance."""
    recent: Rates
    """The last 100 decisions. `yes` is of the yes/no questions among them. `accuracy` is of the whole period, and
    is null until ten random reviews speak for all of it."""
    shares: dict[str, dict[str, float]] = Field(default_factory=dict)
    """For each type of question among the last 100 decisions, the share of each answer."""
    past_shares: dict[str, dict[str, float]] = Field(default_factory=dict)
    """The same for the first decisions, with which those are compared."""
    at_fitting: Rates | None
    """Null for a base, and for a delta of an earlier release."""
    labelled: int
    labels_to_refit: int = MIN_FEEDBACK
    """The fewest labels that a refit takes."""
    reviewed: int
    """The number of labels that belong to the random sample."""
    sampled: int = 0
    """How many of those speak for the whole period. `recent.accuracy` and `true_yes_share` rest on them."""
    true_yes_share: Interval | None
    """The share of Yes in the whole period, corrected for the model's errors by the random sample. It is null
    until ten random reviews speak for all of that period."""
    history: tuple[Period, ...]


class DriftList(FrozenModel):
    data: tuple[Drift, ...]
