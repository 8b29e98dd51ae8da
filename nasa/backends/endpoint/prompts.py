"""Putting an item to a server, as tokens or as chat messages, and finding the label words in its answer."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NoReturn, Self

import numpy as np

from nasa.backends.endpoint.dialect import Query
from nasa.backends.endpoint.replies import Reply
from nasa.core.arrays import Bools, Floats
from nasa.core.errors import OptionError, PromptError
from nasa.core.items import Item
from nasa.core.options import Chunk
from nasa.core.template import Message, Template
from nasa.prompting.chat import WHOLE_MESSAGE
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


@dataclass
class Labels:
    """The label words, each with the names that a server may give its tokens."""

    words: Sequence[str]
    numbers: Mapping[str, int]
    """The number of the word that each token counts as."""
    spellings: int | Sequence[int] = 1
    """How many tokens count as each word."""

    @classmethod
    def exactly(cls, words: Sequence[str]) -> Self:
        """Return the labels of words that are one token each, as the replies of a folded read-out are."""
        return cls(words, {word: number for number, word in enumerate(words)})

    @classmethod
    def by_tokens(cls, words: Sequence[str], prompter: Prompter) -> Self:
        """Return the labels that count the first tokens of the very spellings that local weights are scored on."""
        decode = prompter.chat.decode
        starts = [[ids[0] for ids in label] for label in label_spellings(words, prompter.reply_tokens)]
        owners = Counter(id_ for ids in starts for id_ in set(ids))
        if alike := [label for label, ids in enumerate(starts) if owners[ids[0]] > 1]:
            raise _alike([words[label] for label in alike], decode(starts[alike[0]][:1]))
        unique = [{id_ for id_ in ids if owners[id_] == 1} for ids in starts]

        # A server names a token by its text in context, by its text alone, which may lack its space, or by its id.
        lead = prompter.chat.words("a")
        numbers = {
            name: label
            for label, ids in enumerate(unique)
            for id_ in ids
            for name in (decode([*lead, id_])[len(decode(lead)) :], decode([id_]), f"token_id:{id_}")
            if name
        }
        return cls(words, numbers, list(map(len, unique)))

    def label_of(self, token: str, rank: int) -> int | None:
        """Return the number of the word that a token begins. `rank` is 0 for the likeliest token."""
        return self.numbers.get(token)

    def log_probs(self, replies: Sequence[Reply]) -> tuple[Floats, Bools]:  # [replies, words]
        """Return each word's log-probability, with its spellings pooled, and which of the words were listed.

        A word that was not listed gets the most that it can have. Where that would pass the best listed word, the two
        tie, which stands for "not known".
        """
        values = np.full((len(replies), len(self.words)), -np.inf)
        bounds = values.copy()
        for reply, own, bound in zip(replies, values, bounds, strict=True):
            for rank, (token, value) in enumerate(reply.tokens):
                if (label := self.label_of(token, rank)) is not None:
                    own[label] = np.logaddexp(own[label], value)
            best = own.max()
            bound[:] = np.minimum(
                reply.floor + np.log(self.spellings), min(reply.rest, best) if best > -np.inf else reply.floor
            )
        listed = np.isfinite(values)
        return np.where(listed, values, bounds), listed


class TextLabels(Labels):
    """The words matched by their text, for a model whose tokenizer is not at hand."""

    def __init__(self, words: Sequence[str]) -> None:
        folded = [word.strip().casefold() for word in words]
        for first, second in permutations(range(len(words)), 2):
            start = re.split(r"(?<=\w)\b", folded[first])[0]
            if folded[second].startswith((folded[first], f"{start} ")):
                raise _alike([words[first], words[second]], start)
        super().__init__(words, Labels.exactly(folded).numbers, _SPELLINGS)

    def label_of(self, token: str, rank: int) -> int | None:
        text = token.lstrip(" ").casefold()
        if text in self.numbers:
            return self.numbers[text]
        begun = [number for word, number in self.numbers.items() if len(word) > _SHORT_WORD and word.startswith(text)]
        if len(begun) > 1 and text and not rank:
            raise _alike([self.words[number] for number in begun], token)
        return begun[0] if len(begun) == 1 and (len(text) > 1 or not text.isascii()) else None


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


@dataclass(frozen=True)
class ChatPrompter:
    """Messages for the server's own chat template. The reply has no opening, since not every server continues one."""

    template: Template
    addition: str = ""
    """What is added to the end of the last message."""
    chunk = None
    truncate = False

    def __post_init__(self) -> None:
        if not self.template.chat_template:
            raise PromptError(f"The template skips the chat template, which chat messages cannot do. {NEEDS_TOKENS}")

    def build_all(self, items: Iterable[Item]) -> Iterator[Prompt]:
        template = self.template.model_copy(update={"opening": ""})
        arguments = {"chat_template_kwargs": template.chat_arguments} if template.chat_arguments else {}
        for item in items:
            turns = template.messages(template.values(item))
            messages = [{"role": turn.role, "content": _as_text(turn)} for turn in turns]
            messages[-1]["content"] += self.addition
            text = "\n".join(f"{message['role']}: {message['content']}" for message in messages)
            yield ChatPrompt(item.id, text, query={"messages": messages, **arguments})

    def with_template(self, template: Template) -> Self:
        return replace(self, template=template)

    def with_chunk(self, chunk: Chunk) -> NoReturn:
        raise OptionError(f"A context cannot be split into chunks through chat messages. {NEEDS_TOKENS}")


@dataclass(frozen=True)
class FoldPrompter(ChatPrompter):
    """Messages for a folded read-out, whose chat template holds all of the prompt but the item's own message."""

    key: str = WHOLE_MESSAGE

    def __post_init__(self) -> None:
        """Take any template, also one that skips the base's chat template."""

    def build_all(self, items: Iterable[Item]) -> Iterator[Prompt]:
        for item in items:
            text = _as_text(item_message(self.template, item))
            messages = [{"role": "system", "content": self.key}, {"role": "user", "content": text}]
            yield ChatPrompt(item.id, text, query={"messages": messages})


AnyPrompter = Prompter | ChatPrompter
"""A `Prompter` gives the local back end's prompts as token ids, so that users' text cannot become a control token."""


def _as_text(message: Message) -> str:
    """Return a message's text, with a zero-width space inside whatever looks like a control token in an item."""
    return "".join(
        _CONTROL_TOKEN.sub("\\g<0>\u200b", piece.text) if piece.kind == "item" else piece.text
        for piece in message.pieces
    )
