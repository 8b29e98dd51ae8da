"""The template: a model's whole prompt and its two label words, and where a run's template comes from."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import Field, JsonValue, ValidationError, model_validator

from nasa.core.errors import OptionError, PromptError, explain
from nasa.core.files import FilePath
from nasa.core.items import Item
from nasa.core.values import FrozenModel, omitted

OPTIONS_TEXT = "nasa options"
"""The field that is added to the end of a layout for the options of a choice or a score. It is never cut."""
CONTEXT = "Context: {context}\n"
QUESTION = "Question: {question}"
CANDIDATE = " Is the answer {candidate}?"
ITEM_FIELDS = ("question", "context", "candidate")
_INSTRUCTION = "You are given a question and you MUST answer with {yes} or {no}."
_LABEL_SLOT = re.compile(r"(\{yes\}|\{no\})")
_PART = re.compile(r"\{(?P<escaped>\{[^{}]*\})\}|\{(?P<name>\w(?:[\w ./-]*\w)?)\}|[^{]+|\{")
"""A field, or a stretch of text. `{{x}}` is the text `{x}`, and any other brace stands for itself."""
_RESERVED_ARGUMENTS = frozenset(
    {"messages", "conversation", "chat_template", "tokenize", "add_generation_prompt", "continue_final_message"}
)


class Piece(NamedTuple):
    """A stretch of a prompt, and where it came from."""

    text: str
    kind: Literal["template", "item", "yes", "no", "markup"] = "template"
    """Markup is the text around messages, which alone may hold the model's control tokens."""


class Message(NamedTuple):
    role: str
    pieces: list[Piece]

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


class Turn(FrozenModel):
    role: str = Field(pattern=r"^[\w-]{1,40}$")
    content: str


class Template(FrozenModel):
    """How an item is put to the model. `{yes}` and `{no}` stand for the label words in each of its texts."""

    # The later fields are left out of the JSON at their defaults, so that a template without them keeps its hash.
    instruction: str = _INSTRUCTION
    """The text that starts the user's turn, and is the same for every item. It may be empty."""
    yes: str = Field("Yes", min_length=1)
    no: str = Field("No", min_length=1)
    opening: str = "Answer:"
    """The text that starts the model's turn. The label word is read right after it."""
    system: str | None = omitted(None)
    """The system message. For a model that takes none, it starts the user's turn."""
    layout: str | None = omitted(None)
    """The item's text, in place of the Context: and Question: lines. Each `{name}` is a column of the file, or a key
    of an `input` object."""
    examples: tuple[dict[str, JsonValue], ...] = omitted(())
    """Worked examples: items with a `label`, which are shown as earlier turns of the conversation."""
    turns: tuple[Turn, ...] = omitted(())
    """The whole conversation, in place of `instruction` and `layout`, for a model with roles of its own."""
    chat_arguments: dict[str, JsonValue] = omitted({})
    """Further arguments of the model's chat template."""
    chat_template: bool = omitted(True)
    """If false, the model's chat template is skipped, and the template's own text may hold control tokens."""

    def __hash__(self) -> int:
        return hash(template_hash(self))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sorted(_LABEL_SLOT.findall(self.instruction)) not in ([], ["{no}", "{yes}"]):
            raise ValueError("the instruction must hold {yes} and {no} once each, where the label words go, or neither")
        yes, no = self.label_words
        if not (yes and no):
            raise ValueError("a label word must not be blank")
        if yes.casefold() == no.casefold():
            raise ValueError("the two label words must differ")
        self._check_structure()
        for number, example in enumerate(self.examples, 1):
            try:
                self._example(example)
            except ValueError as error:
                raise ValueError(f"example {number} {error}") from None
        return self

    def _check_structure(self) -> None:
        if self.turns and (self.layout is not None or self.examples or self.instruction not in ("", _INSTRUCTION)):
            raise ValueError("turns are the whole conversation, so there can be no instruction, layout or examples")
        if not self.chat_template and (self.turns or self.system or self.examples or self.chat_arguments):
            raise ValueError("without the chat template, the instruction and the layout are the whole prompt")
        if self.has_layout and not self.fields:
            raise ValueError("the layout holds no field, such as {context}, so every item would get the same prompt")
        if not self.has_layout and self.fields:
            raise ValueError(f"the system message holds the field {{{self.fields[0]}}}, which needs a layout too")
        if self.examples and (names := _field_names(self.system or "")):
            raise ValueError(f"the system message is shared with the examples, so it cannot hold {{{names[0]}}}")
        if reserved := _RESERVED_ARGUMENTS.intersection(self.chat_arguments):
            raise ValueError(f"chat_arguments cannot set {min(reserved)}")

    def require_known_fields(self) -> Self:
        """Refuse a field that would be sent unfilled. A stored delta's template is exempt, and works as it did."""
        for name, text in {"instruction": _LABEL_SLOT.sub(" ", self.instruction), "opening": self.opening}.items():
            if field := re.search(r"(?<!\{)\{[^\W\d]\w*\}", text):
                raise ValueError(f"the {name} holds {field[0]}, but an item's fields are filled in only in the layout")
        return self

    @property
    def label_words(self) -> tuple[str, str]:
        return self.yes.strip(), self.no.strip()

    @property
    def has_layout(self) -> bool:
        return self.layout is not None or bool(self.turns)

    @property
    def fields(self) -> tuple[str, ...]:
        """Return the names of the columns, or of an `input` object's keys, that this template shows."""
        texts = (self.system or "", self.layout or "", *(turn.content for turn in self.turns))
        return tuple(dict.fromkeys(name for text in texts for name in _field_names(text)))

    @property
    def escaped(self) -> tuple[str, ...]:
        """The names that stand in double braces, as other tools write a field. Here they are left unfilled."""
        texts = (self.instruction, self.opening, self.system, self.layout, *(turn.content for turn in self.turns))
        return tuple(re.findall(r"\{\{\s*([^{}]*?)\s*\}\}", "\n".join(filter(None, texts))))

    def filled(self, item: Item) -> Item:
        """Return an item of our own that this template takes. Its question stands in for each field that it lacks."""
        own = {name: getattr(item, name) for name in ITEM_FIELDS}
        return replace(item, fields=tuple((name, own.get(name) or item.question) for name in self.fields))

    def values(self, item: Item) -> dict[str, str]:
        """Return the text of each field that this template shows of an item."""
        known = {name: getattr(item, name) or "" for name in ITEM_FIELDS}
        if not self.has_layout:
            return known
        known.update(item.fields)
        if missing := [name for name in self.fields if name not in known]:
            owner = "the item" if item.id is None else f"item {item.id}"
            raise PromptError(f"The template's layout holds {{{missing[0]}}}, and {owner} has no such field.")
        return {name: known[name] for name in self.fields}

    def messages(self, values: Mapping[str, str]) -> list[Message]:
        """Return the conversation that shows the `values` of an item."""
        messages = [Message("system", self._fill(self.system.strip(), values))] if self.system else []
        if self.turns:
            return messages + [Message(turn.role, self._fill(turn.content.strip(), values)) for turn in self.turns]

        lead = [*self.instruction_pieces(), Piece("\n")] if self.instruction.strip() else []
        for shown, word in map(self._example, self.examples):
            reply = f"{self.opening} {word}" if self.opening[-1:].strip() else self.opening + word
            messages += [Message("user", lead + self._body(shown)), Message("assistant", [Piece(reply)])]
            lead = []
        return [*messages, Message("user", lead + self._body(values))]

    def instruction_pieces(self) -> list[Piece]:
        words = self._word_pieces()
        return [words.get(part, Piece(part)) for part in _LABEL_SLOT.split(self.instruction.strip())]

    def render(self) -> tuple[str, range, range]:
        """Return the instruction's text, and the character spans of the Yes word and the No word in it."""
        text = ""
        spans = {"yes": range(0), "no": range(0)}
        for piece in self.instruction_pieces():
            spans[piece.kind] = range(len(text), len(text) + len(piece.text))
            text += piece.text
        return text, spans["yes"], spans["no"]

    def swapped(self) -> Self:
        """Return this template with the instruction's label words in each other's place."""
        other = {"{yes}": "{no}", "{no}": "{yes}"}
        return self.model_copy(update={"instruction": _LABEL_SLOT.sub(lambda slot: other[slot[0]], self.instruction)})

    def _word_pieces(self) -> dict[str, Piece]:
        yes, no = self.label_words
        return {"{yes}": Piece(yes, "yes"), "{no}": Piece(no, "no")}

    def _fill(self, text: str, values: Mapping[str, str]) -> list[Piece]:
        slots = {f"{{{name}}}": Piece(value, "item") for name, value in values.items()} | self._word_pieces()
        return [slots[part[0]] if part["name"] else Piece(part["escaped"] or part[0]) for part in _PART.finditer(text)]

    def _body(self, values: Mapping[str, str]) -> list[Piece]:
        if self.layout is None:
            return self._fill(
                CONTEXT * bool(values["context"]) + QUESTION + CANDIDATE * bool(values["candidate"]), values
            )
        return self._fill(self.layout.strip() if self.chat_template else self.layout, values)

    def _example(self, example: Mapping[str, JsonValue]) -> tuple[dict[str, str], str]:
        """Return the text of a worked example's fields, and its label word."""
        yes, no = self.label_words
        words = {
            "yes": yes,
            "true": yes,
            "1": yes,
            "no": no,
            "false": no,
            "0": no,
            yes.casefold(): yes,
            no.casefold(): no,
        }
        if not (word := words.get(str(example.get("label")).strip().casefold())):
            raise ValueError(f"needs a label: true, false, {yes} or {no}")
        if missing := [name for name in self.fields or ("question",) if example.get(name) is None]:
            raise ValueError(f"has no {missing[0]}")
        return {name: field_text(example.get(name)) for name in self.fields or ITEM_FIELDS}, word


@lru_cache(256)
def _field_names(text: str) -> list[str]:
    """Return the names of the item's fields that a text holds, in order."""
    return [name for _, name in _PART.findall(text) if name not in ("", "yes", "no")]


def field_text(value: JsonValue) -> str:
    """Return a JSON value as a field shows it: a list of texts as lines, and any other structure as JSON."""
    entries = value if isinstance(value, list) else [value]
    if any(isinstance(entry, bool | list | dict) for entry in entries):
        return json.dumps(value, ensure_ascii=False)
    return "\n".join(text for entry in entries if entry is not None and (text := str(entry).strip()))


def template_hash(template: Template) -> str:
    return hashlib.sha256(json.dumps(template.model_dump(), sort_keys=True).encode()).hexdigest()


BUILTIN_TEMPLATES = {
    "yes-no": Template(),
    "no-yes": Template().swapped(),
    "true-false": Template(yes="True", no="False"),
    "grounding": Template(
        instruction="Check a response against its source. Answer {yes} or {no}.",
        layout="Source: {context}\nResponse: {candidate}\nIs everything in the response stated in the source?",
    ),
    "correctness": Template(
        instruction="Grade a response against the reference answer. Answer {yes} or {no}.",
        layout="Question: {question}\nResponse: {candidate}\nReference answer: {context}\n"
        "Does the response contain the reference answer?",
    ),
    "relevance": Template(
        instruction="Judge a search result. Answer {yes} or {no}.",
        layout="Query: {question}\nDocument: {context}\nDoes the document help to answer the query?",
    ),
}


def find_template(source: Template | FilePath) -> Template:
    """Look a template up by name, or read it from a JSON file or from its JSON text."""
    if isinstance(source, Template):
        return source
    if isinstance(source, str) and source in BUILTIN_TEMPLATES:
        return BUILTIN_TEMPLATES[source]
    try:
        is_json = isinstance(source, str) and source.lstrip().startswith("{")
        return Template.model_validate_json(str(source) if is_json else Path(source).read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise PromptError(f"The template {source} is not valid: {explain(error)}.") from error
    except (OSError, ValueError) as error:
        names = ", ".join(BUILTIN_TEMPLATES)
        raise PromptError(
            f"The template {source} is neither a built-in name ({names}) nor a readable UTF-8 JSON file."
        ) from error


def choose_template(requested: Template | FilePath | None, delta_template: Template | None) -> Template:
    """Return the requested template, else the delta's, else the default. A delta allows no template but its own."""
    chosen = find_template(requested) if requested is not None else delta_template or Template()
    if delta_template is None:
        try:
            return chosen.require_known_fields()
        except ValueError as error:
            raise PromptError(f"The template is not valid: {error}.") from None
    if chosen != delta_template:
        differing = next(name for name, value in chosen if value != getattr(delta_template, name))
        raise OptionError(
            f"The delta was tuned and calibrated for its own template, whose {differing} is "
            f"{getattr(delta_template, differing)!r:.200}, and this run has another. Use the delta's, or align again "
            "under the new one."
        )
    return chosen
