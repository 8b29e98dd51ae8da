"""The request of `POST /v1/decisions`, in OpenAI's Decisions shape, and the items that it holds."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Discriminator,
    FailFast,
    Field,
    JsonValue,
    StrictBool,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails

from nasa.core.errors import InvalidRequestError
from nasa.core.items import EMPTY_REPLY, MAX_OPTIONS, Item, Orders, QuestionType, check_options
from nasa.core.options import Chunk, ReasonTokens
from nasa.core.template import ITEM_FIELDS, Template, field_text
from nasa.core.text import tool_speaker
from nasa.core.values import FrozenModel
from nasa.data.columns import Columns
from nasa.data.mapping import format_columns
from nasa.schemas.jobs import Name

MAX_QUESTIONS = 400
MAX_MODELS = 32
_PARAMS = {"question": "instructions", "context": "input", "candidate": "candidate"}
"""The request's name for each of an item's own fields."""
_QUESTION_FIELDS = ("question", "candidate")
_EXAMPLE: JsonValue = {
    "model": "verifier@production",
    "input": "The ferry left at noon. Mara stayed on the quay.",
    "questions": [{"type": "predicate", "name": "aboard", "instructions": "Is Mara on the ferry?"}],
}
# These map each type of part, and each type of turn, to the field that holds its content.
_PART_FIELDS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal", "input_json": "data"}
_TURN_FIELDS = {
    "message": "content",
    "function_call": "arguments",
    "custom_tool_call": "input",
    "function_call_output": "output",
    "custom_tool_call_output": "output",
}

# A union picks its member by a tag before it validates, so that a fault gives one error and not one for each member.
# The brackets keep a tag out of the error's `param`.
Text = Annotated[str, Tag("<text>")]
Fields = dict[str, JsonValue]
OPTION_COUNT = Field(min_length=2, max_length=MAX_OPTIONS)


def _union_tag(value: Any) -> str:
    return "<text>" if isinstance(value, str) else "<list>"


def require_type(kinds: Sequence[str], hint: str, default: str | None = None) -> BeforeValidator:
    """Return a validator that refuses an object of another `type` with one error, and not one for each field."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and (kind := value.get("type", default)) not in kinds:
            found = "no type" if kind is None else f"the type {str(kind)[:40]!r}"
            cause = ValueError(f"found {found}, where only {', '.join(map(repr, kinds))} can be taken. {hint}")
            fault = InitErrorDetails(type="value_error", loc=("type",), input=kind, ctx={"error": cause})
            raise ValidationError.from_exception_data("type", [fault])
        return value

    return BeforeValidator(check)


def distinct(texts_of: Callable[[Any], Sequence[str]]) -> AfterValidator:
    """Return a validator that refuses options whose texts cannot be told apart."""

    def check(options: Any) -> Any:
        check_options(texts_of(options))
        return options

    return AfterValidator(check)


def invalid_field(param: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"{param}: {cause}", param)


class LenientModel(FrozenModel, extra="ignore"):
    """A part of a request in which clients also send fields that play no part here."""


class Part(LenientModel):
    type: Literal["text", "input_text", "output_text", "refusal", "input_json"]
    text: str | None = None
    refusal: str | None = None
    data: JsonValue = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if getattr(self, field := _PART_FIELDS[self.type]) is None:
            raise ValueError(f"a part of type {self.type} needs {field}")
        return self

    def __str__(self) -> str:
        content = getattr(self, _PART_FIELDS[self.type])
        return json.dumps(content, ensure_ascii=False) if self.type == "input_json" else str(content)


_IS_TEXT_PART = require_type(tuple(_PART_FIELDS), "The models here read text, and no images or files")
_Parts = Annotated[list[Annotated[Part, _IS_TEXT_PART]], Field(fail_fast=True), Tag("<list>")]
Content = Annotated[Text | _Parts, Discriminator(_union_tag)]


def content_text(content: Content) -> str:
    return (content if isinstance(content, str) else "\n".join(map(str, content))).strip()


class Function(LenientModel):
    name: str
    arguments: Text | dict[str, JsonValue] = Field("", validation_alias=AliasChoices("arguments", "input"))
    """A custom tool's are its `input`."""


class ToolCall(LenientModel):
    """A call of a tool, within a message of the Chat Completions shape."""

    id: str | None = None
    function: Function = Field(validation_alias=AliasChoices("function", "custom"))
    """A call of a custom tool has `custom` in its place."""


class Turn(LenientModel):
    """A message, a call of a tool, or a tool's output."""

    type: Literal["message", "function_call", "custom_tool_call", "function_call_output", "custom_tool_call_output"] = (
        "message"
    )
    role: Literal["user", "assistant", "system", "developer", "tool", "function"] | None = None
    content: Content | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: Content | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None
    call_id: str | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        field = _TURN_FIELDS[self.type]
        may_be_empty = self.tool_calls or self.function_call or self.refusal or self.role in ("tool", "function")
        if getattr(self, field) is None and not (field == "content" and may_be_empty):
            raise ValueError(f"an entry of type {self.type} needs {field}")
        if self.type == "message" and not self.role:
            raise ValueError("an entry of type message needs role")
        return self

    def lines(self) -> list[tuple[str, str]]:
        """Return each speaker and text of this turn. A call and its output show the id that ties them together."""
        content = getattr(self, _TURN_FIELDS[self.type])
        text = content_text(self.refusal or "" if content is None else content)
        id_ = self.call_id or self.tool_call_id
        if self.type.endswith("output") or self.role in ("tool", "function"):
            return [(tool_speaker(None, id_ or self.name), text)]
        if self.type != "message":
            return [(tool_speaker(self.name or "a tool", id_), text)]
        called = [*((call.function, call.id) for call in self.tool_calls or ()), (self.function_call, None)]
        calls = [(tool_speaker(one.name, call_id), input_text(one.arguments)) for one, call_id in called if one]
        return calls if calls and not text else [(str(self.role).capitalize(), text), *calls]


_IS_TURN = require_type(tuple(_TURN_FIELDS), "The input is a string, an object, or a list of text messages", "message")
Turns = Annotated[list[Annotated[Turn, _IS_TURN]], Field(fail_fast=True), Tag("<list>")]
Input = Annotated[
    Text | Turns | Annotated[Fields, Tag("<object>")],
    Discriminator(lambda value: "<object>" if isinstance(value, dict) else _union_tag(value)),
]


def input_text(given: Input) -> str:
    """Return an input as text. A transcript of messages names the speakers, unless the user is the only one."""
    if isinstance(given, str):
        return given.strip()
    if isinstance(given, dict):
        return json.dumps(given, ensure_ascii=False) if given else ""
    lines = [line for turn in given for line in turn.lines()]
    name_speakers = any(speaker != "User" for speaker, _ in lines)
    return "\n".join(f"{speaker}: {text}" if name_speakers else text for speaker, text in lines).strip()


class Choice(FrozenModel):
    value: Text | StrictBool
    description: str | None = None


class Level(FrozenModel):
    label: str
    description: str | None = None


def _choice_texts(choices: Sequence[Choice]) -> tuple[str, ...]:
    """Return each value as the model is shown it. The text "true" is put in quotes beside the boolean."""
    values = [one.value.strip() if isinstance(one.value, str) else one.value for one in choices]
    booleans = {json.dumps(value) for value in values if isinstance(value, bool)}
    return tuple(json.dumps(value) if isinstance(value, bool) or value in booleans else value for value in values)


def _level_texts(levels: Sequence[Level]) -> tuple[str, ...]:
    return tuple(level.label.strip() for level in levels)


def _descriptions(options: Sequence[Choice | Level]) -> tuple[str, ...]:
    texts = tuple((one.description or "").strip() for one in options)
    return texts if any(texts) else ()


def _not_blank(instructions: Content) -> Content:
    if not content_text(instructions):
        raise ValueError("the question is empty")
    return instructions


class _Question(FrozenModel):
    name: str | None = None
    model: Name | None = None
    """The served name that answers this question. By default it is the request's `model`."""
    instructions: Annotated[Content, AfterValidator(_not_blank)] | None = None
    """The question, or a statement to verify. It may be left out if the template's layout shows none."""
    candidate: Text | int | float | None = None
    """A proposed answer to the question, to be judged."""

    def texts(self) -> dict[str, str]:
        """Return the item's fields that this question gives."""
        texts = {"question": content_text(self.instructions)} if self.instructions else {}
        if self.candidate is not None:
            texts["candidate"] = field_text(self.candidate)
        return texts

    def options(self) -> dict[str, Any]:
        """Return the item's choices or levels, and their descriptions."""
        return {}


class Question(_Question):
    type: Literal["predicate"]


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: Annotated[list[Choice], OPTION_COUNT, FailFast(), distinct(_choice_texts)]
    """The options. Their order does not change the answer."""

    def options(self) -> dict[str, Any]:
        return {"choices": _choice_texts(self.choices), "descriptions": _descriptions(self.choices)}


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: Annotated[list[Level], OPTION_COUNT, FailFast(), distinct(_level_texts)]
    """The levels, from the lowest up."""

    def options(self) -> dict[str, Any]:
        return {"levels": _level_texts(self.levels), "descriptions": _descriptions(self.levels)}


def _reject_str(question: Any) -> Any:
    if isinstance(question, str):
        raise ValueError('found a string, where a question is {"type": "predicate", "instructions": "Is it so?"}')
    return question


AnyQuestion = Annotated[
    Question | ChoiceQuestion | ScoreQuestion,
    Field(discriminator="type"),
    require_type(get_args(QuestionType), "A yes/no question is a predicate"),
    BeforeValidator(_reject_str),
]


class DecisionRequest(FrozenModel, json_schema_extra={"examples": [_EXAMPLE]}):
    model: Name
    """A name from GET /v1/models."""
    input: Input = ""
    """The context of every question. It may be empty. An object's keys fill the fields of the template's layout."""
    questions: list[AnyQuestion] = Field(min_length=1, max_length=MAX_QUESTIONS)
    orders: Orders | None = None
    """The orders in which options are shown, whose scores are averaged. By default both, or the delta's own."""
    chunk: Chunk | None = None
    """Split an input that does not fit the model's window, and answer Yes if any part, or if all parts, say so."""
    reason: ReasonTokens = None
    """Let a base reason for up to this many tokens before each answer. A delta brings its own."""
    prompt_cache_key: str | None = None
    """Accepted for OpenAI's clients, and not used."""
    prompt_cache_options: dict[str, JsonValue] | None = None
    """Accepted for OpenAI's clients, and not used."""
    safety_identifier: str | None = None
    """Accepted for OpenAI's clients, and not used."""

    def by_model(self) -> dict[str, list[int]]:
        """Return the numbers of the questions that each name is to answer."""
        numbers = defaultdict(list)
        for number, question in enumerate(self.questions):
            numbers[question.model or self.model].append(number)
        if len(numbers) > MAX_MODELS:
            raise invalid_field("questions", f"They name {len(numbers)} models, and a request may ask {MAX_MODELS}.")
        return numbers

    def input_fields(self, template: Template, columns: Mapping[str, str]) -> Fields | None:
        """Return the input as fields, with a delta's columns renamed to those. It is None if the input is one text.

        Without a layout, an object stays one text unless it holds the texts that the delta's rows had.
        """
        if not isinstance(self.input, dict):
            return None
        layout = template.fields
        if not columns:
            return self.input if layout else None
        texts = {field: name for field, name in columns.items() if field in (layout or ITEM_FIELDS)}
        try:
            given = Columns(format_columns(texts), fields=layout).evaluated(self.input)
        except ValueError as error:
            raise invalid_field("input", f"{error}.") from error
        found = {field: given[name] for field, name in texts.items() if given.get(name) is not None}
        if layout or found.keys() >= texts.keys() - {"question"} > set():
            return {key: value for key, value in given.items() if key not in texts.values()} | found
        return None

    def items(self, template: Template, numbers: Sequence[int], fields: Fields | None = None) -> list[Item]:
        """Return the items of one model's questions. Without `fields`, the input is their context."""
        layout = template.fields
        shared = {}
        if fields is not None:
            shared = {name: field_text(fields[name]) for name in layout or ITEM_FIELDS if name in fields}
        elif context := input_text(self.input):
            if layout and "context" not in layout:
                raise invalid_field(
                    "input",
                    "The model's template does not show a text input. Send an object with the keys "
                    f"{', '.join(layout)}.",
                )
            shared["context"] = context

        first = next(filter(None, (self.questions[number].texts().get("question") for number in numbers)), None)
        items = []
        for number in numbers:
            question = self.questions[number]
            texts = shared | self._own_texts(number, shared, layout, first)
            for name in layout or ("question",):
                if name not in texts:
                    raise _missing(name, number, layout)
            candidate = texts.get("candidate")
            items.append(
                Item(
                    texts.get("question", ""),
                    texts.get("context") or None,
                    EMPTY_REPLY if candidate == "" and not layout else candidate,
                    id=question.name or number + 1,
                    fields=tuple((name, texts[name]) for name in layout),
                    **question.options(),
                )
            )
        return items

    def unused(self, template: Template, numbers: Sequence[int], fields: Fields | None) -> list[str]:
        """Return what the input's fields and one model's questions hold, and the template does not show."""
        given = dict(fields or {})
        for number in numbers:
            given |= self.questions[number].texts()
        shown = template.fields or ITEM_FIELDS
        return [_PARAMS.get(name, f"input.{name[:60]}") for name in given if name not in shown]

    def _own_texts(
        self, number: int, shared: Mapping[str, str], layout: Sequence[str], first: str | None
    ) -> dict[str, str]:
        """Return a question's texts. One that would be dropped is refused, since another question would be answered.

        Some clients must send instructions. So a layout with no question takes those that equal the `first`.
        """
        texts = self.questions[number].texts()
        if texts.get("candidate") == "" and ("candidate" in shared or (layout and "candidate" not in layout)):
            del texts["candidate"]
        for name, text in texts.items():
            if shared.get(name) not in (None, "", text):
                cause = f"It is given twice, here and as input.{name}. Send one of them."
            elif not layout or name in layout:
                continue
            elif name == "candidate":
                cause = "The model's template does not show a candidate, so it would play no part."
            elif text != first:
                cause = "The model's template holds its own question, so it cannot answer two. Leave instructions out."
            else:
                continue
            raise invalid_field(f"questions[{number}].{_PARAMS[name]}", cause)
        return texts


def _missing(field: str, number: int, layout: Sequence[str]) -> InvalidRequestError:
    if field in _QUESTION_FIELDS:
        return invalid_field(f"questions[{number}].{_PARAMS[field]}", "Field required.")
    keys = ", ".join(name for name in layout if name not in _QUESTION_FIELDS)
    return invalid_field("input", f"The model's template shows {{{field}}}. Send an object with the keys {keys}.")
