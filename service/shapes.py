"""What the decision routes answer with. The API and the client share these."""

from typing import Literal

from nasa.reports.answers import Answer
from nasa.values import Value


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


class ServedModel(Value):
    id: str
    object: Literal["model"] = "model"
    kind: Literal["base", "delta"]
    base: str
    fingerprint: str
    """The base's fingerprint."""


class ModelList(Value):
    object: Literal["list"] = "list"
    data: list[ServedModel]
