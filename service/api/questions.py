"""The request of `POST /v1/decisions`, in OpenAI's Decisions shape, and the items that it holds."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, JsonValue, Tag, field_validator

from nasa.data.items import Item
from nasa.values import Value
from worker.specs import Name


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


class TextPart(Value):
    model_config = ConfigDict(extra="ignore")

    type: Literal["input_text", "output_text"]
    text: Text


Content = Annotated[Annotated[Text, Tag("<text>")] | Annotated[list[TextPart], Tag("<list>")], Discriminator(_shape)]


def _joined(content: Content) -> str:
    return (content if isinstance(content, str) else "\n".join(part.text for part in content)).strip()


class Message(Value):
    model_config = ConfigDict(extra="ignore")

    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Content


class Question(Value):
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


class DecisionRequest(Value):
    model: Name
    """A name from GET /v1/models."""
    input: Annotated[
        Annotated[Text, Tag("<text>")] | Annotated[list[Message], Tag("<list>")], Discriminator(_shape)
    ] = ""
    """The context of every question. It may be empty."""
    questions: list[Question] = Field(min_length=1, max_length=400)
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
        named = any(message.role != "user" for message in self.input)
        lines = [(f"{turn.role.capitalize()}: " if named else "") + _joined(turn.content) for turn in self.input]
        return "\n".join(lines).strip()
