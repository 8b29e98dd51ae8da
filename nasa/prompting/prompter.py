"""Building prompts from items for one model and one template, and fitting them into its context window."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from nasa.checkpoints.checkpoint import Checkpoint
from nasa.core.errors import LongContextError, PromptError
from nasa.core.items import Item
from nasa.core.options import Chunk
from nasa.core.runs import raise_if_cancelled
from nasa.core.template import ITEM_FIELDS, OPTIONS_TEXT, Piece, Template
from nasa.prompting.chat import ChatTokenizer, Encoded
from nasa.prompting.labels import label_positions, label_spellings, tokens_in
from nasa.prompting.prompts import Ids, Prompt, Span, common_length

Values = Mapping[str, str]
_FAR_TOO_LONG = 10
"""The characters for each token of the window above which a text is unlikely to fit."""
_OVERLAP = 1 / 8
_MIN_PART = 1 / 8
"""The least share of the window that a part of the context must get, and the step in which its size is chosen."""
_BREAKS = (re.compile(r"\n\s*|(?<=[.!?])\s+|(?<=[。！？])"), re.compile(r"\s+"))  # noqa: RUF001
SHORT_ANSWER_TOKENS = 12
_SHORT_ANSWER = Template(instruction="You are given a question and you MUST answer in a few words.")
_SAMPLE_TEXTS = ("Why?", "", '"', "1", "<", ".", "é")
"""Texts that start in different ways, since an item's first character can join the template's last token."""
_NO_NAS = (
    "NAS is the attention that an item pays to the two label words, and this template does not have them before the "
    "item. Put them there, or use a method that needs no NAS, such as readout or auto."
)


class Prompter:
    def __init__(
        self,
        chat: ChatTokenizer,
        template: Template,
        window: int | None,
        truncate: bool = False,
        chunk: Chunk | None = None,
    ) -> None:
        self.chat = chat
        self.template = template
        self.chunk = chunk
        self.truncate = truncate
        self._window = window or sys.maxsize

        self._sample = template.values(template.filled(Item(_SAMPLE_TEXTS[0])))
        self._frame = chat.frame(template, [message.role for message in template.messages(self._sample)])
        sample = self._encode(self._sample)
        self._sample_ids = sample.ids

        first_row = self._last_shared_token(sample)
        turn_end = self._turn_end(sample)
        self._after_turn = sample.text[sample.spans[turn_end][1] :]

        positions = label_positions(self.pieces(self._sample), sample, *template.label_words)
        if positions and max(positions) > first_row:
            positions = None
        self.why_no_nas = None if positions else _NO_NAS
        self._fixed_ids = sample.ids[: max(positions) + 1] if positions else []
        yes_position, no_position = positions or (0, 0)

        spellings = label_spellings(template.label_words, self.reply_tokens)
        are_single = max(map(len, chain(*spellings))) == 1
        yes_ids, no_ids = (tuple(chain(*label)) if are_single else () for label in spellings)
        self._blank = Prompt(
            None,
            "",
            yes_position=yes_position,
            no_position=no_position,
            first_row=max(first_row, 0),
            yes_ids=yes_ids,
            no_ids=no_ids,
            spellings=() if are_single else spellings,
            after_turn=len(sample.ids) - 1 - turn_end,
        )
        """The fields that all prompts share."""

    def with_template(self, template: Template) -> "Prompter":
        same = template == self.template
        return self if same else Prompter(self.chat, template, self._window, self.truncate, self.chunk)

    def with_chunk(self, chunk: Chunk) -> "Prompter":
        other = copy(self)
        other.chunk = chunk
        return other

    def with_words(self, words: Sequence[str]) -> "Prompter":
        """Return a prompter that scores these replies, as they are written, in place of the label words."""
        other = copy(self)
        other._blank = replace(self._blank, spellings=label_spellings(words, self.reply_tokens, cases=(str,)))
        return other

    def build(self, item: Item) -> Prompt:
        return next(self.build_all([item]))

    def build_all(self, items: Iterable[Item]) -> Iterator[Prompt]:
        # A label word's own tokens, but for its last, take places in the window too.
        fitter = WindowFitter(self.chat, self._encode, self._window - max(map(len, self._blank.word_tree.prefixes)))
        for item in items:
            raise_if_cancelled()
            values = self.template.values(item)
            field = _long_field(values)
            try:
                yield self._fit(item, values, field, fitter)
            except TooLong as length:
                fault = f"{_name(item)} has {length}, but the model's context window holds {self._window}."
                if field and not (self.truncate or self.chunk):
                    raise LongContextError(fault, ("truncate", "chunk")) from None
                raise PromptError(f"{fault} Shorten it.") from None

    def pieces(self, values: Values, reply: str = "") -> list[Piece]:
        """Return the whole prompt for an item's values, and after it the start of a reply."""
        return self._frame.around(self.template.messages(values), self.template.opening + reply)

    def text(self, item: Item, turn_end: bool) -> str:
        """Return an item's prompt: all of it, or up to the token that ends the user's turn."""
        pieces = self.pieces(self.template.values(item))
        return "".join(piece.text for piece in pieces).removesuffix(self._after_turn * turn_end)

    def reply_tokens(self, reply: str) -> Ids:
        """Return the tokens of a reply. There are none if it would change the prompt's own or has an unknown one."""
        ids = self._encode(self._sample, reply).ids
        length = len(self._sample_ids)
        tokens = tuple(ids[length:])
        return tokens if ids[:length] == self._sample_ids and self.chat.unknown_id not in tokens else ()

    def short_answer(self, item: Item) -> list[int]:
        """Return the prompt that asks the item's question as an open one, without its candidate."""
        [message] = _SHORT_ANSWER.messages(_SHORT_ANSWER.values(Item(item.question, item.context)))
        return self.chat.encode(message.text, _SHORT_ANSWER.opening).ids

    def fits(self, ids: list[int], tokens: int) -> bool:
        """Return whether the prompt `ids` and a reply of this many tokens fit the context window."""
        return len(ids) + tokens <= self._window

    def _fit(self, item: Item, values: Values, field: str | None, fitter: "WindowFitter") -> Prompt:
        if field and self.chunk:
            parts = tuple(replace(self._prompt(item, one), span=span) for one, span in fitter.parts(values, field))
            return replace(parts[0], span=None, parts=parts, chunk=self.chunk) if len(parts) > 1 else parts[0]
        if field and self.truncate:
            return self._prompt(item, *fitter.truncated(values, field))
        return self._prompt(item, fitter.whole(values))

    def _prompt(self, item: Item, encoded: Encoded, cut: int = 0) -> Prompt:
        if encoded.ids[: len(self._fixed_ids)] != self._fixed_ids:
            raise PromptError(f"{_name(item)} changes the instruction's tokens. End the instruction with a full stop.")
        if not encoded.ids:
            raise PromptError(f"{_name(item)} is empty.")
        return replace(self._blank, id=item.id, text=encoded.text, input_ids=tuple(encoded.ids), cut=cut)

    def _encode(self, values: Values, reply: str = "") -> Encoded:
        return self.chat.encode_pieces(self.pieces(values, reply))

    def _turn_end(self, sample: Encoded) -> int:
        """Return the position of the first control token after the last message, or else of the last token."""
        start = len(sample.text) - len(self.pieces(self._sample)[-1].text)
        after = tokens_in(sample, start, len(sample.text))
        return next((index for index in after if sample.ids[index] in self.chat.control), len(sample.ids) - 1)

    def _last_shared_token(self, sample: Encoded) -> int:
        """Return the position of the last token before an item. By default, it ends the instruction."""
        template = self.template
        instruction = template.render()[0]
        if instruction and not (template.has_layout or template.examples):
            turn = template.messages(self._sample)[-1].text
            end = sample.text.rindex(turn) + len(instruction)
            return tokens_in(sample, end - 1, end)[-1]
        others = [dict.fromkeys(template.fields or ITEM_FIELDS, text) for text in _SAMPLE_TEXTS]
        return min(common_length(sample.ids, self._encode(values).ids) for values in others) - 1


def load_prompter(
    checkpoint: Checkpoint, template: Template, truncate: bool = False, chunk: Chunk | None = None
) -> Prompter:
    from nasa.checkpoints.loading import load_config, load_tokenizer  # imports transformers, which is slow

    window = getattr(load_config(checkpoint).get_text_config(), "max_position_embeddings", None)
    return Prompter(ChatTokenizer(load_tokenizer(checkpoint)), template, window, truncate, chunk)


class TooLong(Exception):
    """A prompt cannot be made to fit. Its argument is the prompt's length, in words."""


class WindowFitter:
    """Fits the items of one call. A long text that items in a row share is measured only once."""

    def __init__(self, chat: ChatTokenizer, encode: Callable[[Values], Encoded], window: int) -> None:
        self._chat = chat
        self._encode = encode
        self._window = window
        self._token_ends = lru_cache(1)(lambda text: chat.leading_tokens(text, window + 1))
        self._spans = lru_cache(4)(lambda text, tokens: list(self._split(text, tokens)))

    def whole(self, values: Values) -> Encoded:
        encoded = self._encode_bounded(values)
        if len(encoded.ids) > self._window:
            raise TooLong(f"{len(encoded.ids)} tokens")
        return encoded

    def truncated(self, values: Values, field: str) -> tuple[Encoded, int]:
        """Encode the item with as many of a field's tokens as fit, and count the characters that were cut."""
        text = values[field]
        ends = self._token_ends(text)
        kept = len(ends) if len(ends) <= self._window else max(self._room(values, field) + 1, 1)
        while True:
            length = len(text) if kept >= len(ends) else ends[kept - 1]
            encoded = self._encode_bounded({**values, field: text[:length]})
            if (excess := len(encoded.ids) - self._window) <= 0:
                return encoded, len(text) - length
            if kept <= 1:
                raise TooLong(f"{len(encoded.ids)} tokens")
            kept = max(kept - excess, 1)

    def parts(self, values: Values, field: str) -> Sequence[tuple[Encoded, Span | None]]:
        """Return the item once for each overlapping part of a field's text, with its span, or once if it fits whole."""
        text = values[field]
        if len(self._token_ends(text)) <= self._window:
            with suppress(TooLong):
                return [(self.whole(values), None)]

        # The size is rounded down, so that questions of about one length get the same parts, and share their work.
        room = self._room(values, field)
        least = int(self._window * _MIN_PART)
        step = max(least // 2, 1)
        for tokens in range((room - 2) // step * step, least - 1, -step):
            parts = []
            for start, end in self._spans(text, tokens):
                raise_if_cancelled()
                parts.append((self._encode({**values, field: text[start:end]}), (start, end)))
            if all(len(encoded.ids) <= self._window for encoded, _ in parts):
                return parts
        raise TooLong(f"{self._window - room} tokens apart from its {field}, which leaves too little room for that")

    def _split(self, text: str, tokens: int) -> Iterator[Span]:
        """Yield spans of at most `tokens` tokens that cover the text, and begin and end with a sentence if they can."""
        start = 0
        overlap = max(int(tokens * _OVERLAP), 1)
        while True:
            raise_if_cancelled()
            ends = [start + end for end in self._chat.leading_tokens(text[start:], tokens + 1)]
            if len(ends) <= tokens:
                yield start, len(text)
                return
            last = tokens - 1
            yield start, _last_break(text, ends[last - overlap], ends[last])
            start = _last_break(text, ends[max(last - 3 * overlap, 0)], ends[max(last - 2 * overlap, 0)])

    def _room(self, values: Values, field: str) -> int:
        """Return about how many tokens of the window are left for a field."""
        return self._window + 1 - len(self._encode_bounded({**values, field: "."}).ids)

    def _encode_bounded(self, values: Values) -> Encoded:
        """Encode the item. Text that is far too long for the window is refused before all of it is tokenised."""
        if sum(map(len, values.values())) > _FAR_TOO_LONG * self._window:
            text = "\n".join(values.values())
            limit = 2 * self._window
            if len(ends := self._chat.leading_tokens(text, limit)) == limit:
                raise TooLong(f"about {round(limit * len(text) / ends[-1], -2):,.0f} tokens")
        return self._encode(values)


def _long_field(values: Values) -> str | None:
    """Return the field that may be cut or split: the context, or the longest field of a layout that has none."""
    lengths = {name: len(text) for name, text in values.items() if name != OPTIONS_TEXT}
    name = "context" if "context" in values else max(lengths, key=lengths.__getitem__)
    return name if values[name] else None


def _last_break(text: str, earliest: int, latest: int) -> int:
    """Return the last place in a range where a sentence begins, or else a word, or else the range's end."""
    for pattern in _BREAKS:
        if places := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return places[-1]
    return latest


def _name(item: Item) -> str:
    return "The prompt" if item.id is None else f"The prompt of item {item.id}"
