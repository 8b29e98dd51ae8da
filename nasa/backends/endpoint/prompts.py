"""Putting an item to a server, as tokens or as chat messages, and finding the label words in its answer."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NoReturn

import numpy as np

from nasa.backends.endpoint.dialect import Query
from nasa.backends.endpoint.replies import Reply
from nasa.core.arrays import Bools, Floats
from nasa.core.errors import OptionError, PromptError
from nasa.core.items import Item
from nasa.core.options import Chunk
from nasa.core.template import Message, Template
from nasa.prompting.export import item_message
from nasa.prompting.labels import label_spellings
from nasa.prompting.prompter import Prompter
from nasa.prompting.prompts import Prompt

_SPELLINGS = 6
"""The tokens that a word is taken to have where no tokenizer says: three cases, with and without a space."""
_SHORT_WORD = 3
"""A word of at most this many letters is taken to be one token."""
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜]|/?(?:s|think|bos|eos|pad|unk|tool_\w+|(?:start|end)_of_\w+|<SYS>)>|\w+\|>)|\[(?=/?[A-Z_]{4,}\])"  # noqa: RUF001
)
"""The first character of what the common model families take for a control token."""
NEEDS_TOKENS = "It needs the model's tokenizer, and a server whose /completions takes token ids."


class Labels(ABC):
    words: Sequence[str]
    spellings: Sequence[int]
    """How many tokens count as each word."""

    @abstractmethod
    def label_of(self, token: str, rank: int) -> int | None:
        """Return the number of the word that a token begins. `rank` is 0 for the likeliest token."""

    def log_probs(self, top: Reply) -> tuple[Floats, Bools]:
        """Return each word's log-probability, with its spellings pooled, and which of the words were listed.

        A word that was not listed gets the most that it can have. Where that would pass the best listed word, the two
        tie, which stands for "not known".
        """
        values = np.full(len(self.words), -np.inf)
        for rank, (token, value) in enumerate(top.tokens):
            if (label := self.label_of(token, rank)) is not None:
                values[label] = np.logaddexp(values[label], value)
        found = np.isfinite(values)
        if not found.any():
            return np.full(len(self.words), top.floor), found
        bounds = [min(top.floor + math.log(count), top.rest, values.max()) for count in self.spellings]
        return np.where(found, values, bounds), found


class TokenLabels(Labels):
    """The first tokens of the very spellings that local weights are scored on."""

    def __init__(self, words: Sequence[str], prompter: Prompter) -> None:
        decode = prompter.chat.decode
        starts = [[ids[0] for ids in label] for label in label_spellings(words, prompter.reply_tokens)]
        owners = Counter(id_ for ids in starts for id_ in set(ids))
        if alike := [label for label, ids in enumerate(starts) if owners[ids[0]] > 1]:
            raise _alike([words[label] for label in alike], decode(starts[alike[0]][:1]))

        unique = [{id_ for id_ in ids if owners[id_] == 1} for ids in starts]
        self.words = words
        self.spellings = list(map(len, unique))

        # A server names a token by its text in context, by its text alone, which may lack its space, or by its id.
        lead = prompter.chat.words("a")
        skip = len(decode(lead))
        self._labels = {
            name: label
            for label, ids in enumerate(unique)
            for id_ in ids
            for name in (decode([*lead, id_])[skip:], decode([id_]), f"token_id:{id_}")
            if name
        }

    def label_of(self, token: str, rank: int) -> int | None:
        return self._labels.get(token)


class TextLabels(Labels):
    """The words matched by their text, for a model whose tokenizer is not at hand."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.spellings = [_SPELLINGS] * len(words)
        self._folded = [word.strip().casefold() for word in words]
        for (word, folded), (other, other_folded) in permutations(zip(words, self._folded, strict=True), 2):
            start = re.split(r"(?<=\w)\b", folded)[0]
            if other_folded.startswith((folded, f"{start} ")):
                raise _alike([word, other], start)

    def label_of(self, token: str, rank: int) -> int | None:
        text = token.lstrip(" ").casefold()
        if text in self._folded:
            return self._folded.index(text)
        begun = [n for n, word in enumerate(self._folded) if len(word) > _SHORT_WORD and word.startswith(text)]
        if len(begun) > 1 and text and not rank:
            raise _alike([self.words[number] for number in begun], token)
        return begun[0] if len(begun) == 1 and (len(text) > 1 or not text.isascii()) else None


class ReplyLabels(Labels):
    """The replies of a folded read-out, each of which is exactly one token."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.spellings = [1] * len(words)

    def label_of(self, token: str, rank: int) -> int | None:
        return self.words.index(token) if token in self.words else None


def _alike(words: Sequence[str], start: str) -> PromptError:
    return PromptError(
        f"An endpoint scores only the first token of a reply, and {' and '.join(map(repr, words[:5]))} cannot be told "
        f"apart by that ({start!r}). Use words that begin differently."
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatPrompt(Prompt):
    query: Query


def query_of(prompt: Prompt) -> Query:
    return prompt.query if isinstance(prompt, ChatPrompt) else {"prompt": prompt.input_ids}


class ChatPrompter:
    """Messages for the server's own chat template. The reply has no opening, since not every server continues one."""

    chunk = None
    truncate = False

    def __init__(self, template: Template, request: str = "") -> None:
        """`request` is added to the end of the last message."""
        self._request = request
        if not template.chat_template:
            raise PromptError(f"The template skips the chat template, which chat messages cannot do. {NEEDS_TOKENS}")
        self.template = template
        self._unopened = template.model_copy(update={"opening": ""})

    def build_all(self, items: Iterable[Item]) -> Iterator[Prompt]:
        return map(self._build, items)

    def _build(self, item: Item) -> ChatPrompt:
        turns = self._unopened.messages(self.template.values(item))
        messages = [{"role": turn.role, "content": _as_text(turn)} for turn in turns]
        messages[-1]["content"] += self._request
        query: dict[str, object] = {"messages": messages}
        if arguments := self.template.chat_arguments:
            query["chat_template_kwargs"] = arguments
        text = "\n".join(f"{message['role']}: {message['content']}" for message in messages)
        return ChatPrompt(item.id, text, query=query)

    def with_template(self, template: Template) -> "ChatPrompter":
        return ChatPrompter(template, self._request)

    def with_chunk(self, chunk: Chunk) -> NoReturn:
        raise OptionError(f"A context cannot be split into chunks through chat messages. {NEEDS_TOKENS}")


class FoldPrompter(ChatPrompter):
    """Messages for a folded read-out, whose chat template holds all of the prompt but the item's own message."""

    def __init__(self, template: Template, key: str) -> None:
        self.template = template
        self._key = key

    def with_template(self, template: Template) -> "FoldPrompter":
        return FoldPrompter(template, self._key)

    def _build(self, item: Item) -> ChatPrompt:
        text = _as_text(item_message(self.template, item))
        messages = [{"role": "system", "content": self._key}, {"role": "user", "content": text}]
        return ChatPrompt(item.id, text, query={"messages": messages})


AnyPrompter = Prompter | ChatPrompter
"""A `Prompter` gives the local back end's prompts as token ids, so that users' text cannot become a control token."""


def _as_text(message: Message) -> str:
    """Return a message's text, with a zero-width space inside whatever looks like a control token in an item."""
    return "".join(
        _CONTROL_TOKEN.sub("\\g<0>\u200b", piece.text) if piece.kind == "item" else piece.text
        for piece in message.pieces
    )
