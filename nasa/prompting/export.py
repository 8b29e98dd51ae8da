"""The chat side of a folded read-out: the message that it takes, its chat templates, and the words that it replies."""

import hashlib
import json
import re
import string
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from jinja2 import Environment, PackageLoader

from nasa.core.errors import OptionError
from nasa.core.items import Item
from nasa.core.template import Message, Template
from nasa.delta.file import Delta
from nasa.delta.manifest import Question, Shape
from nasa.prompting.chat import WHOLE_MESSAGE
from nasa.prompting.choices import summary_item, with_room_for_options
from nasa.prompting.prompter import Prompter

GGUF_FILE = "model.gguf"
_CHARACTERS = string.ascii_uppercase + string.ascii_lowercase + string.digits + re.sub("[:>]", "", string.punctuation)
"""The replies for options. A prompt often ends in one of the two marks that are left out."""
_MARK = uuid.uuid4().hex
_LABEL = re.compile(r"(?<=\n)[\w ]+: \Z")
_TEMPLATES = Environment("<%", "%>", "<<", ">>", "<#", "#>", loader=PackageLoader("nasa.prompting"), trim_blocks=True)
"""The templates of other servers' templates, with other marks than theirs."""
_TEMPLATES.filters["quoted"] = partial(json.dumps, ensure_ascii=False)


def reply_words(question: Question) -> dict[str, str]:
    """Return the one token that an export replies for each answer. These are tokens in every vocabulary."""
    if not question.values:
        return {"yes": "Yes", "no": "No"}
    if len(question.values) > len(_CHARACTERS):
        raise OptionError(f"An export takes {len(_CHARACTERS)} options at most. Serve this delta with `nasa serve`.")
    are_characters = set(question.values) <= set(_CHARACTERS)
    return dict(zip(question.values, question.values if are_characters else _CHARACTERS, strict=False))


def fold_key(delta: Delta) -> str:
    """Return the system message after which this delta's export takes a whole message, and any other gives no reply.

    It names what is folded into the weights, so it outlasts a new error budget or out-of-domain policy.
    """
    assert delta.readout
    calibration = (delta.manifest.question.fit or delta.manifest).calibration.model_dump_json(
        exclude={"budget", "min_confidence"}
    )
    return f"{WHOLE_MESSAGE} {hashlib.sha256(calibration.encode() + delta.readout.weight.tobytes()).hexdigest()[:16]}"


def read_template(template: Template, question: Question) -> Template:
    """Return the template of the one prompt that a read-out reads for an item."""
    return with_room_for_options(template) if question.values else template


def read_item(item: Item) -> Item:
    return summary_item(item) if item.options else item


def item_message(template: Template, item: Item) -> Message:
    messages = template.messages(template.values(item))
    first, *others = (message for message in messages if any(piece.kind == "item" for piece in message.pieces))
    if others and not template.examples:
        raise OptionError(
            "The template puts an item's fields into several turns, and an export takes one message. Serve the delta "
            "with `nasa serve`."
        )
    return others[-1] if others else first


def with_marks(template: Template, item: Item, fields: Collection[str]) -> Item:
    """Return the item as it is read, with each of these fields' names between marks in place of its text."""
    changes: dict[str, Any] = {name: _MARK + name + _MARK for name in fields}
    if template.has_layout:
        changes = {"fields": (*item.fields, *changes.items())}
    return read_item(replace(item, **changes))


def prompt_pieces(prompter: Prompter, marked: Item, delta: Delta) -> list[str]:
    """Return the prompt of an item with marks: fixed text, then the name of a field, and so on in turn."""
    return prompter.text(marked, delta.manifest.at_turn_end).split(_MARK)


@dataclass(frozen=True)
class ChatForm:
    """How an export turns the last message of a chat into its prompt."""

    pieces: tuple[str, ...]
    """The message to send: fixed text, then the name of a field whose text goes there, and so on in turn."""
    around: tuple[str, str]
    """The prompt around a message that begins with one of `starts`, and so is laid out already."""
    around_bare: tuple[str, str] | None
    """The prompt around any other message, which is one field's text. Without this, such a message gets no reply."""
    around_whole: tuple[str, str]
    """The prompt around a message that holds the instruction too. It follows the system message `key`."""
    key: str
    control_tokens: Collection[str]
    reply: str
    """Any one of the replies. A prompt that ends with it gets no other."""
    starts: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    """The fixed texts before the fields that every item has. A laid-out message that lacks one gets no reply."""

    @classmethod
    def of(cls, prompter: Prompter, item: Item, fields: Collection[str], delta: Delta) -> Self:
        """Return the form in which a message gives these fields. The item's other texts become part of the prompt."""
        template = prompter.template
        marked = with_marks(template, item, fields)
        first, *middle, last = whole = prompt_pieces(prompter, marked, delta)
        if not last:
            raise OptionError("The template ends with a field, and an export's prompt must end in fixed text.")
        head, _, tail = _MARK.join(whole).rpartition(item_message(template, marked).text)
        reply, *_ = reply_words(delta.manifest.question).values()
        form = cls(
            pieces=("", *middle, ""),
            around=(first, last),
            around_bare=(first, last),
            around_whole=(head, tail),
            key=fold_key(delta),
            control_tokens=prompter.chat.control.values(),
            reply=reply,
        )
        if len(middle) == 1:
            return form

        required = {*fields}
        if not template.has_layout:  # an item may then lack its context or its candidate
            required = {"question", *(delta.manifest.shape or Shape()).filled}
            marked = with_marks(template, replace(item, context=None, candidate=None), ["question"])
        least_first, *_, after = prompt_pieces(prompter, marked, delta)
        before = _LABEL.sub("", least_first)
        start = first.removeprefix(before)
        leads = zip((f"\n{start}", *middle[1::2]), middle[::2], strict=True)
        return replace(
            form,
            pieces=(start, *middle, last.removesuffix(after)),
            around=(before, after),
            around_bare=(least_first, after) if len(required) == 1 and not template.has_layout else None,
            starts=tuple(dict.fromkeys((start, least_first.removeprefix(before)))),
            marks=tuple(lead for lead, name in leads if name in required),
        )

    def message(self, values: Mapping[str, str]) -> str:
        return "".join(values[piece] if index % 2 else piece for index, piece in enumerate(self.pieces))

    def jinja(self) -> str:
        """Return the chat template. It puts a zero-width space into the control tokens of a message."""
        broken = sorted({"<|" if token.startswith("<|") else token for token in self.control_tokens})
        return self._render("chat_template", breaks=[[token, f"{token[0]}\u200b{token[1:]}"] for token in broken])

    def modelfile(self, window: int) -> str:
        """Return Ollama's settings. It would cut a long prompt silently, so one that may be too long is an error."""
        room = window - len("".join(self.around_bare or self.around).encode()) - 8
        return self._render("Modelfile", window=window, room=room)

    def _render(self, name: str, **values: object) -> str:
        template = _TEMPLATES.get_template(name)
        return template.render(form=self, whole=WHOLE_MESSAGE, no_reply=f"{self.around[0]}\n{self.reply}", **values)
