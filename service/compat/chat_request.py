"""The request of `POST /v1/chat/completions`, and the one question that its messages ask."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import Field, JsonValue, ValidationError

from nasa.core.errors import explain
from nasa.core.template import Template
from nasa.delta.manifest import Question
from nasa.schemas.decisions import DecisionRequest, LenientModel, Turn, Turns, input_text, invalid_field
from nasa.schemas.jobs import Name
from service.compat.response_format import AnswerField, ResponseFormat, Value, answer_field

_EXAMPLE: JsonValue = {"model": "verifier@production", "messages": [{"role": "user", "content": "Is ice cold?"}]}
_YES_NO = (("yes", "no"), ("true", "false"))
_SYSTEM = ("system", "developer")


class StreamOptions(LenientModel):
    include_usage: bool | None = None


class Translation(NamedTuple):
    request: DecisionRequest
    field: str | None
    """The name of the reply's JSON field, or None for plain text."""
    values: list[Value]
    """What the reply says for Yes and for No, or for each of the question's options."""


class ChatRequest(LenientModel, json_schema_extra={"examples": [_EXAMPLE]}):
    """Sampling settings and limits on length are accepted and not used, since nothing is generated."""

    model: Name
    messages: Turns = Field(min_length=1)
    """The last message is the question and the others are its context. If it is not the user's, the system message is
    the question."""
    response_format: ResponseFormat | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=255)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = Field(None, ge=1, le=1)
    tools: list[JsonValue] | None = None
    """Refused, unless `tool_choice` is none. So are `functions` and `audio`."""
    tool_choice: JsonValue = None
    functions: list[JsonValue] | None = None
    audio: dict[str, JsonValue] | None = None

    def translate(self, template: Template, fitted: Question) -> Translation:
        """Return the decision that this asks of a model with that template, whose delta was fitted to that question."""
        for name in ("functions", "audio", "tools"):
            if getattr(self, name) and (name, self.tool_choice) != ("tools", "none"):
                raise invalid_field(
                    name,
                    f"This service decides and writes no free text, so it cannot use {name}. For JSON, send a "
                    "response_format with one boolean or enum field.",
                )

        field = answer_field(self.response_format)
        question, values = _question(field, template, fitted)
        given, instructions = self._texts(template)
        if instructions and field:
            instructions += f"\n{field.description}"
        try:
            request = DecisionRequest(
                model=self.model, input=given, questions=[dict(question, instructions=instructions)]
            )
        except ValidationError as error:
            raise invalid_field("response_format", f"Its enum {explain(error).partition(': ')[2]}.") from None
        return Translation(request, field.name if field else None, values)

    def _texts(self, template: Template) -> tuple[str | dict[str, Any], str | None]:
        """Return the decision's input and its instructions."""
        *earlier, last = self.messages
        if layout := template.fields:
            with suppress(ValueError, RecursionError):
                if isinstance(given := json.loads(_plain([last])), dict) and given.keys() >= set(layout):
                    json.dumps(given, ensure_ascii=False, allow_nan=False).encode()
                    return given, None
            if len(layout) == 1:
                return {layout[0]: input_text(self.messages)}, None
            if set(layout) != {"question", "context"} or not earlier:
                raise invalid_field(
                    "messages",
                    "The model's template has a layout. Make the last message a JSON object with the keys "
                    f"{', '.join(layout)}.",
                )

        if last.role == "user":
            question = _plain([last])
            context = earlier
        else:
            question = _plain([one for one in self.messages if one.role in _SYSTEM])
            context = [one for one in self.messages if one.role not in _SYSTEM]
        if not question:
            raise invalid_field(
                "messages", "They hold no question. End them with a user's message, or put it in a system message."
            )
        return _plain(context) if all(one.role in _SYSTEM for one in context) else input_text(context), question


def _plain(turns: list[Turn]) -> str:
    return "\n".join(text for turn in turns for _, text in turn.lines()).strip()


def _question(field: AnswerField | None, template: Template, fitted: Question) -> tuple[dict[str, Any], list[Value]]:
    """Return the question's type and options, with the reply for each. Without a field, they are the delta's own."""
    words = template.label_words
    values = field.values if field else fitted.values or words
    texts = [json.dumps(one) if isinstance(one, bool) else str(one).strip() for one in values]
    by_text = dict(zip(texts, values, strict=True))
    by_word = {text.casefold(): value for text, value in by_text.items()}

    if sorted(texts) == sorted(fitted.values):
        kind = fitted.type
        texts = list(fitted.values)
    else:
        for pair in (list(map(str.casefold, words)), *_YES_NO):
            if len(values) == 2 and by_word.keys() == set(pair):
                return {"type": "predicate"}, [by_word[word] for word in pair]
        kind = "score" if all(type(one) in (int, float) for one in values) else "choice"
        if kind == "score":
            texts.sort(key=float)
    key, name = ("levels", "label") if kind == "score" else ("choices", "value")
    return {"type": kind, key: [{name: text} for text in texts]}, [by_text[text] for text in texts]
