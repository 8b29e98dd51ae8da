"""The request of `POST /v1/decisions`, in OpenAI's Decisions shape, and the items that it holds."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from nasa.core.items import Item
from nasa.core.values import FrozenModel
from nasa.schemas.job_requests import Name


def _whole(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair, which is not text") from None
    return text


def _shape(value: Any) -> str:
    """Choosing the union's member first gives one error for a fault, not one for each member."""
    return "<text>" if isinstance(value, str) else "<list>"


Text = Annotated[str, AfterValidator(_whole)]


def _only(kinds: tuple[str, ...], hint: str, default: str | None = None) -> BeforeValidator:
    """Refuse another `type` as a whole, and not by each field that it has or lacks."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and (kind := value.get("type", default)) not in kinds:
            found = "no type" if kind is None else f"the type {str(kind)[:40]!r}"
            cause = ValueError(f"found {found}, where only {', '.join(map(repr, kinds))} can be taken. {hint}")
            fault = InitErrorDetails(type="value_error", loc=("type",), input=kind, ctx={"error": cause})
            raise ValidationError.from_exception_data("type", [fault])
        return value

    return BeforeValidator(check)


_PARTS = {"input_text": "text", "output_text": "text", "refusal": "refusal", "input_json": "data"}
_TURNS = {
    "message": "content",
    "function_call": "arguments",
    "custom_tool_call": "input",
    "function_call_output": "output",
    "custom_tool_call_output": "output",
}
"""With `_PARTS`, the field that holds each type's content."""


class Part(FrozenModel):
    model_config = ConfigDict(extra="ignore")

    type: Literal["input_text", "output_text", "refusal", "input_json"]
    text: Text | None = None
    refusal: Text | None = None
    data: JsonValue = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if getattr(self, _PARTS[self.type]) is None:
            raise ValueError(f"a part of type {self.type} needs {_PARTS[self.type]}")
        _whole(str(self))
        return self

    def __str__(self) -> str:
        content = getattr(self, _PARTS[self.type])
        return json.dumps(content, ensure_ascii=False) if self.type == "input_json" else str(content)


_Parts = list[Annotated[Part, _only(tuple(_PARTS), "The models here read text, and no images or files")]]
Content = Annotated[Annotated[Text, Tag("<text>")] | Annotated[_Parts, Tag("<list>")], Discriminator(_shape)]


def _joined(content: Content) -> str:
    return (content if isinstance(content, str) else "\n".join(map(str, content))).strip()


class Turn(FrozenModel):
    """A message, a call of a tool, or a tool's output."""

    model_config = ConfigDict(extra="ignore")

    type: Literal["message", "function_call", "custom_tool_call", "function_call_output", "custom_tool_call_output"] = (
        "message"
    )
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: Content | None = None
    name: Text | None = None
    arguments: Text | None = None
    input: Text | None = None
    output: Content | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for needed in (_TURNS[self.type], *(["role"] if self.type == "message" else [])):
            if getattr(self, needed) is None:
                raise ValueError(f"an entry of type {self.type} needs {needed}")
        return self

    @property
    def speaker(self) -> str:
        if self.type == "message":
            return str(self.role).capitalize()
        return "Tool output" if self.type.endswith("output") else f"Call of {self.name or 'a tool'}"

    @property
    def text(self) -> str:
        return _joined(getattr(self, _TURNS[self.type]))


_Turns = list[Annotated[Turn, _only(tuple(_TURNS), "The input is a string, or a list of text messages", "message")]]


class Question(FrozenModel):
    type: Literal["predicate"]
    name: Text | None = None
    instructions: Content
    """The yes/no question."""
    candidate: Text | int | float | None = None
    """A proposed answer to the question, to be verified."""

    @field_validator("instructions")
    @classmethod
    def _not_blank(cls, instructions: Content) -> Content:
        if not _joined(instructions):
            raise ValueError("the question is empty")
        return instructions


def _not_bare(question: Any) -> Any:
    if isinstance(question, str):
        raise ValueError('found a string, where a question is {"type": "predicate", "instructions": "Is it so?"}')
    return question


_PREDICATES = _only(("predicate",), "Ask each choice or level as a yes/no question")


class DecisionRequest(FrozenModel):
    model: Name
    """A name from GET /v1/models."""
    input: Annotated[Annotated[Text, Tag("<text>")] | Annotated[_Turns, Tag("<list>")], Discriminator(_shape)] = ""
    """The context of every question. It may be empty."""
    questions: list[Annotated[Question, _PREDICATES, BeforeValidator(_not_bare)]] = Field(min_length=1, max_length=400)
    prompt_cache_key: str | None = None
    """Accepted for OpenAI's clients, and not used."""
    prompt_cache_options: dict[str, JsonValue] | None = None
    """Accepted for OpenAI's clients, and not used."""
    safety_identifier: str | None = None
    """Accepted for OpenAI's clients, and not used."""

    def items(self) -> list[Item]:
        context = self._context() or None
        return [
            Item(
                question=_joined(question.instructions),
                context=context,
                candidate=None if question.candidate is None else str(question.candidate).strip() or None,
                id=question.name or number,
            )
            for number, question in enumerate(self.questions, start=1)
        ]

    def _context(self) -> str:
        """Messages become a transcript, which names the speakers unless the user is the only one."""
        if isinstance(self.input, str):
            return self.input.strip()
        named = any(turn.speaker != "User" for turn in self.input)
        return "\n".join(f"{turn.speaker}: {turn.text}" if named else turn.text for turn in self.input).strip()
