"""A model's chat template, and tokenising a conversation so that nothing in users' text becomes a control token.

It is rendered once, around placeholders, so users' text never passes through Jinja.
"""

import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from tokenizers import AddedToken, Tokenizer

from nasa.core.errors import PromptError
from nasa.core.replies import THINK_END, is_thinking
from nasa.core.template import Message, Piece, Template
from nasa.prompting.prompts import Span

WHOLE_MESSAGE = "nasa:whole-message"
"""The system message after which any folded read-out takes the user's as it is. With a key, only one does."""
_Token = tuple[int, Span]
_SLOT = re.compile(r"nasa0turn(\d+)slot")
_DATE = datetime(2025, 1, 1)
"""The date given to chat templates that print one, so that an input scores the same tomorrow."""
_DATE_FIELDS = {f"%{code}": _DATE.strftime(f"%{code}") for code in (*"aAbBcdeFHIjmMpSTxXyYzZ", "-d", "-m")}
# transformers hands a template only plain data, so its clock is replaced by a macro and not by a function.
_PINNED_CLOCK = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, value in pinned_date.items() %}{% set date.text = date.text.replace(code, value) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
_ANCHOR = uuid.uuid4().hex
_CHARACTERS_PER_TOKEN = 5
_UNSTABLE_TOKENS = 64
"""How many tokens before a cut in a text may differ from those of the whole text."""
_MARKUP = re.compile(r"<.+>|\[.+\]", re.DOTALL)


@dataclass(frozen=True)
class Frame:
    """The markup around a conversation of fixed roles, up to where the model's reply begins."""

    markup: tuple[str, ...]
    """The text before each message, and then the text after the last."""
    order: Sequence[int]
    """The messages' numbers, in the order in which the chat template shows them."""
    reply_gap: str = ""
    """The space that Mistral and Llama 2 write before a reply but leave out of the generation prompt."""
    raw: bool = False
    """Whether the chat template is skipped. The template's own text is then markup too."""

    def around(self, messages: Sequence[Message], opening: str) -> list[Piece]:
        pieces = []
        for before, number in zip(self.markup, self.order, strict=False):
            pieces += [Piece(before, "markup"), *messages[number].pieces]
        pieces.append(Piece(self.markup[-1] + (self.reply_gap if opening[:1].strip() else "") + opening, "markup"))
        return [Piece(one.text, "markup") if one.kind == "template" else one for one in pieces] if self.raw else pieces


@dataclass(frozen=True)
class Encoded:
    text: str
    ids: list[int]
    spans: list[Span]
    """The start and end of each token's characters in `text`."""


class ChatTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self.is_of_a_fold = WHOLE_MESSAGE in str(tokenizer.chat_template)
        self.unknown_id: int | None = tokenizer.unk_token_id
        self.control = {
            id_: token.content
            for id_, token in self._backend.get_added_tokens_decoder().items()
            if token.special or _MARKUP.fullmatch(token.content)
        }

    def frame(self, template: Template, roles: Sequence[str], *, thinking: bool = False) -> Frame:
        """Return the markup of a conversation. A model's own thinking mode is off, unless `thinking` is set."""
        if self.is_of_a_fold:
            raise PromptError(
                "The model is the export of a read-out, which holds its own prompt. Run it on a server, and give "
                "--endpoint with the delta that it came from. Or give that delta with its base."
            )
        if not template.chat_template:
            start = template.instruction.strip() or template.layout or ""
            return Frame(("" if start.startswith(self._bos) else self._bos, ""), (0,), raw=True)
        if not self._tokenizer.chat_template:
            if template.turns or template.chat_arguments:
                raise PromptError(
                    "The template has turns or chat_arguments, and the model has no chat template for them."
                )
            return self._plain_frame(len(roles))

        switches = {"enable_thinking": True, "thinking": True} if thinking else {"enable_thinking": False}
        render = partial(_render, self._tokenizer, switches | template.chat_arguments | {"pinned_date": _DATE_FIELDS})
        try:
            return _rendered_frame(render, roles, thinking)
        except PromptError:
            if roles[0] != "system" or len(roles) == 1:
                raise
        # The model takes no system message, so that goes at the start of the first turn.
        frame = _rendered_frame(render, roles[1:], thinking)
        markup = (frame.markup[0], "\n\n", *frame.markup[1:])
        return replace(frame, markup=markup, order=(0, *(number + 1 for number in frame.order)))

    def encode(self, turn: str, opening: str) -> Encoded:
        """Encode one user turn and the opening of the reply."""
        return self.encode_pieces(self._user_frame.around([Message("user", [Piece(turn)])], opening))

    def encode_pieces(self, pieces: Sequence[Piece]) -> Encoded:
        """Encode a whole prompt. Only pieces of the kind "markup" can give control tokens."""
        text = "".join(piece.text for piece in pieces)
        encoding = _tokenise(self._backend, text)
        ids = encoding.ids
        spans = encoding.offsets
        controls = [i for i, id_ in enumerate(ids) if id_ in self.control and self._is_control(id_, text, spans[i])]
        # A control token can swallow the spaces beside it, so only its other characters say whose it is.
        masked = "".join(" " * len(piece.text) if piece.kind == "markup" else piece.text for piece in pieces)
        if not (forged := {index for index in controls if masked[slice(*spans[index])].strip()}):
            return Encoded(text, ids, spans)

        # Each stretch between the markup's control tokens is encoded again if it holds a forged one.
        tokens = list(zip(ids, spans, strict=True))
        mended = []
        for left, right in pairwise([-1, *(index for index in controls if index not in forged), len(ids)]):
            if forged.isdisjoint(range(left + 1, right)):
                mended += tokens[left + 1 : right]
            else:
                start, stop = spans[left][1] if left >= 0 else 0, spans[right][0] if right < len(ids) else len(text)
                mended += self._as_text(text, start, stop)
            mended += tokens[right : right + 1]
        return Encoded(text, _ids(mended), [span for _, span in mended])

    def leading_tokens(self, text: str, count: int) -> list[int]:
        """Return where each of the first `count` tokens of plain text ends. The cost does not grow with the rest."""
        length = _CHARACTERS_PER_TOKEN * (count + _UNSTABLE_TOKENS)
        while True:
            encoding = _tokenise(self._text_tokenizer, text[:length])
            if length >= len(text) or len(encoding) >= count + _UNSTABLE_TOKENS:
                return [stop for _, stop in encoding.offsets[:count]]
            length *= 2

    def words(self, text: str) -> list[int]:
        """Encode text that goes on from other text, with no control token."""
        lead = _ids(self._as_text("a:"))
        whole = _ids(self._as_text(f"a:{text}"))
        return whole[len(lead) :] if whole[: len(lead)] == lead else _ids(self._as_text(f".{text}", 1))

    def decode(self, ids: list[int], *, markup: bool = False) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=not markup))

    def _plain_frame(self, messages: int) -> Frame:
        """Return the frame that shows messages as lines of plain text."""
        return Frame((self._bos, *["\n"] * messages), range(messages))

    def _is_control(self, id_: int, text: str, span: Span) -> bool:
        """Return whether a token is a control token. The unknown token is not, where it stands for other characters."""
        return id_ in self.control and (id_ != self.unknown_id or self.control[id_] in text[slice(*span)])

    def _as_text(self, text: str, start: int = 0, stop: int | None = None) -> list[_Token]:
        tokens = []
        for id_, span in self._encode_span(text, start, stop):
            if self._is_control(id_, text, span):  # some vocabularies hold it as an ordinary word too
                for index in range(*span):
                    tokens += self._encode_span(text, index, index + 1)
            else:
                tokens.append((id_, span))
        return tokens

    def _encode_span(self, text: str, start: int, stop: int | None) -> list[_Token]:
        """Return the tokens and spans of `text[start:stop]`, with control tokens spelled out.

        An anchor token stands for the text before it, since many tokenizers add a space at the start of a text.
        """
        anchor = _ANCHOR if start else ""
        encoding = _tokenise(self._text_tokenizer, anchor + text[start:stop])
        shift = start - len(anchor)
        spans = [(low + shift, high + shift) for low, high in encoding.offsets]
        return list(zip(encoding.ids, spans, strict=True))[bool(anchor) :]

    @cached_property
    def _bos(self) -> str:
        tokenizer = self._tokenizer
        return tokenizer.bos_token if tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id] else ""

    @cached_property
    def _user_frame(self) -> Frame:
        try:
            return self.frame(Template(), ["user"])
        except PromptError:  # a reranker's chat template takes no ordinary request, and the harm check still asks some
            return self._plain_frame(1)

    @cached_property
    def _text_tokenizer(self) -> Any:
        """Return a copy of the tokenizer that spells control tokens out."""
        state = json.loads(self._backend.to_str())
        for token in state["added_tokens"]:
            token["special"] = token["id"] in self.control
        tokenizer = Tokenizer.from_str(json.dumps(state))
        tokenizer.add_tokens([AddedToken(_ANCHOR, normalized=False)])
        tokenizer.encode_special_tokens = True
        return tokenizer


def _rendered_frame(render: Callable[..., str], roles: Sequence[str], thinking: bool) -> Frame:
    """Render the chat template. Some, such as Llama Guard's, take a message's content only as a list of parts."""
    problems = []
    for as_parts in (False, True):
        try:
            text = render(roles, as_parts=as_parts)
        except Exception as error:  # a template is a program, and can raise anything
            problems.append(f"fails on a conversation of {', '.join(roles[:4])}: {error}")
            continue
        *markup, tail = _SLOT.split(text)[::2]
        order = list(map(int, _SLOT.findall(text)))
        if sorted(order) != list(range(len(roles))) or (as_parts and "'type': 'text'" in text):
            problems.append("drops, repeats or rewrites the text of a message")
            continue

        gap = ""  # what a finished conversation has between the generation prompt and the reply's first word
        if is_thinking(tail):
            tail += f"{THINK_END}\n\n" * (not thinking)
        else:
            with suppress(Exception):  # the template takes no reply
                finished = render([*roles, "assistant"], prompt_reply=False)
                before, found, _ = finished.partition(f"nasa0turn{len(roles)}slot")
                if found and before.startswith(text):
                    gap = before.removeprefix(text)
        # gpt-oss reasons first unless its reply is opened in the final channel.
        if "<|channel|>" in gap and not thinking:
            tail += gap
        return Frame((*markup, tail), order, gap if gap.isspace() else "")
    raise PromptError(
        f"The model's chat template {problems[0]}. A model with a prompt of its own, such as a guard model, needs a "
        "template with its turns and chat_arguments."
    )


def _render(
    tokenizer: Any,
    arguments: Mapping[str, object],
    roles: Sequence[str],
    as_parts: bool = False,
    prompt_reply: bool = True,
) -> str:
    messages = []
    for number, role in enumerate(roles):
        slot = f"nasa0turn{number}slot"
        messages.append({"role": role, "content": [{"type": "text", "text": slot}] if as_parts else slot})
    text: str = tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=prompt_reply,
        chat_template=_PINNED_CLOCK + tokenizer.get_chat_template(),
        **arguments,
    )
    return text


def _tokenise(tokenizer: Any, text: str) -> Any:
    """Encode one text. `encode_batch` releases the interpreter lock, which `encode` holds until it is done."""
    return tokenizer.encode_batch([text], add_special_tokens=False)[0]


def _ids(tokens: list[_Token]) -> list[int]:
    return [id_ for id_, _ in tokens]
