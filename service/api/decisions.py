"""The routes that answer questions, and list the models that can."""

from typing import Literal

from fastapi import APIRouter

from nasa.reports.answers import Answer
from nasa.values import Value
from service.api.context import Service
from service.api.errors import documented
from service.api.questions import DecisionRequest
from service.inference.catalogue import ServedModel

router = APIRouter(prefix="/v1", tags=["decisions"])


class PredicateAnswer(Answer):
    type: Literal["predicate"] = "predicate"
    name: str | None


class InputDetails(Value):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class OutputDetails(Value):
    reasoning_tokens: int = 0


class Usage(Value):
    """Counts every question's whole prompt, though shared tokens are computed once. Nothing is generated."""

    input_tokens: int
    total_tokens: int
    output_tokens: int = 0
    input_tokens_details: InputDetails = InputDetails()
    output_tokens_details: OutputDetails = OutputDetails()


class DecisionResponse(Value):
    model: str
    """The name that was asked for."""
    delta: str | None
    """The delta that answered, or null for a base."""
    answers: list[PredicateAnswer]
    usage: Usage
    warnings: tuple[str, ...]


class ModelList(Value):
    object: Literal["list"] = "list"
    data: list[ServedModel]


@router.post("/decisions", responses=documented(404, 413, 429))
async def decide(asked: DecisionRequest, service: Service) -> DecisionResponse:
    """Answer yes/no questions about one input, in the order asked."""
    decided = await service.decider.decide(asked.model, asked.items())
    pairs = zip(asked.questions, decided.decisions.answers, strict=True)
    return DecisionResponse(
        model=asked.model,
        delta=decided.decisions.delta,
        answers=[PredicateAnswer(name=question.name, **dict(answer)) for question, answer in pairs],
        usage=Usage(input_tokens=decided.tokens, total_tokens=decided.tokens),
        warnings=decided.decisions.warnings,
    )


@router.get("/models")
def list_models(service: Service) -> ModelList:
    """The loaded bases, and the stored deltas that belong to them."""
    return ModelList(data=service.catalogue.served())
