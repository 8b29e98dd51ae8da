"""The request and the response of `POST /v1/systemone`, as the `typesafe-sdk` client sends and reads them."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from nasa.core.template import Template, field_text
from nasa.core.values import FrozenModel, omitted
from nasa.reports.answers import AbstainReason
from nasa.schemas.decisions import (
    MAX_QUESTIONS,
    OPTION_COUNT,
    DecisionRequest,
    LenientModel,
    distinct,
    invalid_field,
    require_type,
)
from nasa.schemas.jobs import Name
from nasa.schemas.responses import DecisionResponse, NamedAnswer, PredicateAnswer
from service.compat.probability import option_probabilities, probability_on_its_side

DEFAULT_MODEL = "jev-latest"
"""What the clients send if they are given no model."""
_EXAMPLE: JsonValue = {
    "model": "verifier@production",
    "state": "I was charged twice.",
    "questions": {"billing": {"type": "noul", "instructions": "Is this message about billing?"}},
}


class _Question(FrozenModel):
    instructions: JsonValue = None

    def text(self) -> str:
        return field_text(self.instructions)


class NoulCriteria(FrozenModel):
    true: JsonValue = None
    false: JsonValue = None


class NoulQuestion(_Question):
    type: Literal["noul"]
    criteria: NoulCriteria | None = None

    def text(self) -> str:
        criteria = (f"\nIt is {side} if: {text}" for side, given in self.criteria or () if (text := field_text(given)))
        return (super().text() + "".join(criteria)).strip()

    def translate(self) -> dict[str, Any]:
        return {"type": "predicate"}


class CriteriaChoiceQuestion(_Question):
    type: Literal["choice"]
    criteria: Annotated[dict[str, JsonValue], OPTION_COUNT, distinct(list)]
    """The choices, each with its description or null."""

    def translate(self) -> dict[str, Any]:
        choices = [{"value": value, "description": field_text(given)} for value, given in self.criteria.items()]
        return {"type": "choice", "choices": choices}


class CriteriaScoreQuestion(_Question):
    type: Literal["score"]
    criteria: Annotated[list[JsonValue], OPTION_COUNT, distinct(lambda levels: list(map(field_text, levels)))]
    """The levels, from the lowest up."""

    def translate(self) -> dict[str, Any]:
        return {"type": "score", "levels": [{"label": field_text(given)} for given in self.criteria]}


SystemOneQuestion = Annotated[
    NoulQuestion | CriteriaChoiceQuestion | CriteriaScoreQuestion,
    Field(discriminator="type"),
    require_type(("noul", "choice", "score"), "The models here read text, and no images"),
]


class SystemOneRequest(LenientModel, json_schema_extra={"examples": [_EXAMPLE]}):
    model: Name
    state: JsonValue
    """The context of every question. An object's keys fill the fields of the template's layout."""
    questions: dict[str, SystemOneQuestion] = Field(min_length=1, max_length=MAX_QUESTIONS)

    def translate(self, model: str, template: Template) -> DecisionRequest:
        state = self.state if isinstance(self.state, dict) else field_text(self.state)
        given = state if isinstance(state, dict) else {"context"} if state else ()
        unfilled = [name for name in template.fields if name not in given]
        if missing := [name for name in unfilled if name != "question"]:
            raise invalid_field("state", f"Send an object that has the keys {', '.join(missing)}.")

        questions = []
        for name, question in self.questions.items():
            text = question.text() or None
            if not text and (unfilled or not template.has_layout):
                if question.type == "noul":
                    raise invalid_field(f"questions.{name}", "needs instructions or criteria")
                text = "Which fits?"
            questions.append({"name": name, "instructions": text, **question.translate()})
        return DecisionRequest(model=model, input=state, questions=questions)


class _Answer(FrozenModel):
    abstained: bool
    """Whether the model holds its answer back. The client has no field for this, so the figures then favour nothing."""
    abstain_reason: AbstainReason | None
    out_of_domain: bool | None
    decision_id: str | None = omitted(None)


class NoulAnswer(_Answer):
    type: Literal["noul"] = "noul"
    noul: float
    """The probability of Yes, kept on the side of one half that the decision is on. An abstention is just below."""
    probability: float | None
    """The calibrated probability of Yes. It is null for a judge that gives none."""


class CriteriaChoiceAnswer(_Answer):
    type: Literal["choice"] = "choice"
    choice: str
    confidence: float
    probabilities: dict[str, float]


class CriteriaScoreAnswer(_Answer):
    type: Literal["score"] = "score"
    score: float
    confidence: float
    legend: dict[str, JsonValue]
    probabilities: dict[str, float]


SystemOneAnswer = NoulAnswer | CriteriaChoiceAnswer | CriteriaScoreAnswer


class SystemOneUsage(FrozenModel):
    input_tokens: int
    output_tokens: int = 0


class SystemOneResponse(FrozenModel):
    model: str
    delta: str | None
    answers: dict[str, SystemOneAnswer]
    usage: SystemOneUsage
    warnings: tuple[str, ...]


def system_one_response(request: SystemOneRequest, response: DecisionResponse) -> SystemOneResponse:
    pairs = zip(request.questions.items(), response.answers, strict=True)
    return SystemOneResponse(
        model=response.model,
        delta=response.delta,
        answers={name: _answer(question, answer) for (name, question), answer in pairs},
        usage=SystemOneUsage(input_tokens=response.usage.input_tokens),
        warnings=response.warnings,
    )


def error_detail(status: int, kind: str, message: str, param: str | None) -> object:
    """Return an error as TypeSafe's API gives it: a list of faults for an invalid request, and else one object."""
    if status == 422:
        return [{"loc": ["body", *(param.split(".") if param else ())], "msg": message, "type": kind}]
    return {"error_type": kind, "message": message}


def _answer(question: SystemOneQuestion, answer: NamedAnswer) -> SystemOneAnswer:
    shared = answer.model_dump(include=set(_Answer.model_fields))
    if isinstance(answer, PredicateAnswer):
        noul = probability_on_its_side(answer)
        return NoulAnswer(noul=noul, probability=answer.probability, abstained=answer.decision == "abstain", **shared)

    shares = option_probabilities(answer)
    keys = answer.by_label if answer.type == "choice" else range(len(shares))
    probabilities = dict(zip(map(str, keys), shares, strict=True))
    shared.update(probabilities=probabilities)
    if answer.type == "choice":
        return CriteriaChoiceAnswer(choice=answer.choice, confidence=_choice_confidence(shares), **shared)
    legend = dict(zip(probabilities, question.criteria or (), strict=True))
    score = sum(level * share for level, share in enumerate(shares))
    return CriteriaScoreAnswer(score=score, legend=legend, confidence=_score_confidence(shares), **shared)


def _choice_confidence(shares: list[float]) -> float:
    """Return TypeSafe's confidence in a choice: how far the top probability has come from an even share towards 1."""
    return max((len(shares) * max(shares) - 1) / (len(shares) - 1), 0)


def _score_confidence(shares: list[float]) -> float:
    """Return TypeSafe's confidence in a score. It is 1 less the mean distance from the likeliest level, in units of the
    mean distance of even shares from the middle."""
    levels = np.arange(len(shares))
    return max(1 - float(abs(levels - np.argmax(shares)) @ shares / abs(levels - levels.mean()).mean()), 0)
