"""One user turn as tokens, through the model's chat template."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from nasa.errors import PromptError

_SLOT = "nasa0user0turn"
_DATE = datetime(2025, 1, 1)
"""Some chat templates print the date. One input must score the same tomorrow."""
_MARKUP = re.compile(r"<.+>|\[.+\]", re.DOTALL)


@dataclass(frozen=True)
class Encoded:
    text: str
    ids: list[int]
    spans: list[tuple[int, int]]
    """Each token's characters in `text`."""


class Chat:
    """Renders the chat template once, around a slot, so that users' text never passes through Jinja."""

    def __init__(self, tokenizer: Any) -> None:
        self.head, self.tail = _frame(tokenizer)
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self.unknown_id: int | None = tokenizer.unk_token_id
        self._control = {
            id_: token.content
            for id_, token in self._backend.get_added_tokens_decoder().items()
            if token.special or _MARKUP.fullmatch(token.content)
        }

    def encode(self, turn: str, opening: str) -> Encoded:
        """Encode a user turn and the opening of the reply. Nothing in `turn` becomes a control token."""
        text = self.head + turn + self.tail + opening
        encoding = self._backend.encode(text, add_special_tokens=False)
        ids, spans = encoding.ids, encoding.offsets
        start, stop = len(self.head), len(self.head) + len(turn)
        marks = [index for index, id_ in enumerate(ids) if self._is_control(id_, text, spans[index])]
        before = [index for index in marks if spans[index][0] < start]
        after = [index for index in marks if spans[index][1] > stop]
        if len(before) + len(after) == len(marks):
            return Encoded(text, ids, spans)
        left, right = before[-1] + 1 if before else 0, after[0] if after else len(ids)
        inner = self._as_text(text, spans[left - 1][1] if before else 0, spans[right][0] if after else len(text))
        return Encoded(text, ids[:left] + inner.ids + ids[right:], spans[:left] + inner.spans + spans[right:])

    def decode(self, ids: list[int]) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=True))

    def _is_control(self, id_: int, text: str, span: tuple[int, int]) -> bool:
        """The unknown token also stands for characters that the vocabulary lacks."""
        return id_ in self._control and (id_ != self.unknown_id or self._control[id_] in text[slice(*span)])

    def _as_text(self, text: str, start: int, stop: int) -> Encoded:
        encoding = self._plain.encode(text[start:stop], add_special_tokens=False)
        ids: list[int] = []
        spans: list[tuple[int, int]] = []
        for id_, (low, high) in zip(encoding.ids, encoding.offsets, strict=True):
            span, pieces = (start + low, start + high), [id_]
            if self._is_control(id_, text, span):  # some vocabularies hold it as an ordinary word too
                letters = self._plain.encode_batch(list(text[slice(*span)]), add_special_tokens=False)
                pieces = [piece for letter in letters for piece in letter.ids]
            ids += pieces
            spans += [span] * len(pieces)
        return Encoded(text, ids, spans)

    @cached_property
    def _plain(self) -> Any:
        """A copy of the tokenizer that spells control tokens out."""
        state = json.loads(self._backend.to_str())
        for token in state["added_tokens"]:
            token["special"] = token["id"] in self._control
        plain = Tokenizer.from_str(json.dumps(state))
        plain.encode_special_tokens = True
        return plain


def _frame(tokenizer: Any) -> tuple[str, str]:
    """The text before and after the user's words, up to where the reply begins."""
    if not tokenizer.chat_template:
        adds_bos = tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id]
        return tokenizer.bos_token if adds_bos else "", "\n"
    try:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": _SLOT}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            strftime_now=_DATE.strftime,
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise PromptError(f"The model's chat template fails on one user turn: {error}") from error
    if text.count(_SLOT) != 1:
        raise PromptError("The model's chat template drops, repeats or rewrites the user's text.")
    head, tail = text.split(_SLOT)
    if tail.rfind("<think>") > tail.rfind("</think>"):
        tail += "</think>\n\n"
    return head, tail
