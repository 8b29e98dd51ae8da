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


@dataclass(frozen=True)
class ChatForm:
    """How an export turns the last message of a chat into its prompt."""

    pieces: tuple[str, ...]
    """The message to send: fixed text, then the name of a field whose text goes there, and so on in turn."""
    starts: tuple[str, ...]
    marks: tuple[str, ...]
    """The fixed texts before the fields that every item has. A laid-out message that lacks one gets no reply."""
    around: tuple[str, str]
    """The prompt around a message that begins with one of `starts`, and so is laid out already."""
    around_bare: tuple[str, str] | None
    """The prompt around any other message, which is one field's text. Without this, such a message gets no reply."""
    around_whole: tuple[str, str]
    """The prompt around a message that holds the instruction too. It follows the system message `key`."""
    key: str
    control_tokens: tuple[str, ...]
    reply: str
    """Any one of the replies. A prompt that ends with it gets no other."""

    @classmethod
    def of(cls, prompter: Prompter, item: Item, fields: Collection[str], delta: Delta) -> Self:
        """Return the form in which a message gives these fields. The item's other texts become part of the prompt."""
        filled = (delta.manifest.shape or Shape()).filled
        template = prompter.template
        reply, *_ = reply_words(delta.manifest.question).values()
        shared = (fold_key(delta), tuple(prompter.chat.control.values()), reply)
        mark = uuid.uuid4().hex

        def asked(texts: Mapping[str, Any]) -> Item:
            changes: Mapping[str, Any] = (
                {"fields": tuple({**dict(item.fields), **texts}.items())} if template.has_layout else texts
            )
            return read_item(replace(item, **changes))

        def text_of(one: Item) -> str:
            return prompter.text(template.values(one), delta.manifest.at_turn_end)

        marks = {name: mark + name + mark for name in fields}
        head, _, tail = text_of(asked(marks)).rpartition(item_message(template, asked(marks)).text)
        first, *middle, last = text_of(asked(marks)).split(mark)
        if not last:
            raise OptionError("The template ends with a field, and an export's prompt must end in fixed text.")
        if len(middle) == 1:
            return cls(("", *middle, ""), (), (), (first, last), (first, last), (head, tail), *shared)

        # Without a layout, an item may lack its context or its candidate.
        least = marks if template.has_layout else {"question": mark, "context": None, "candidate": None}
        least_first, *_, after = text_of(asked(least)).split(mark)
        before = _LABEL.sub("", least_first)
        starts = tuple(dict.fromkeys(text.removeprefix(before) for text in (first, least_first)))
        bare = (least_first, after) if {*filled} <= {"question"} and not template.has_layout else None
        pieces = (starts[0], *middle, last.removesuffix(after))
        leads = zip((f"\n{starts[0]}", *middle[1::2]), middle[::2], strict=True)
        needed = tuple(lead for lead, name in leads if name in {*filled, "question"} or template.has_layout)
        return cls(pieces, starts, needed, (before, after), bare, (head, tail), *shared)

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
