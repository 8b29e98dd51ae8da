"""Building prompts from items, with the positions that NAS reads and the tokens that count as an answer."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from nasa.core.errors import PromptError
from nasa.core.items import Item
from nasa.core.template import Template
from nasa.prompting.chat import ChatTokenizer, Encoded

CONTEXT, QUESTION, CANDIDATE = "Context: {context}\n", "Question: {question}", " Is the answer {candidate}?"
SHORT_ANSWER_TOKENS = 12
_SHORT_ANSWER = "You are given a question and you MUST answer in a few words."


@dataclass(frozen=True, slots=True)
class Prompt:
    """An item as a model is given it. A back end that has no tokenizer leaves the token fields empty.

    Positions index `input_ids`. `first_row` is the instruction's last token, where NAS starts.
    """

    id: str | int | None
    text: str
    input_ids: tuple[int, ...] = ()
    yes_position: int = 0
    no_position: int = 0
    first_row: int = 0
    yes_ids: tuple[int, ...] = ()
    no_ids: tuple[int, ...] = ()
    cut: int = 0
    """The number of characters that truncation took off the context's end."""


def truncation_warnings(cuts: Iterable[int]) -> tuple[str, ...]:
    if not (lengths := [cut for cut in cuts if cut]):
        return ()
    return (f"{len(lengths)} contexts were cut to fit the model's window, by up to {max(lengths):,} characters.",)


def _body(item: Item) -> str:
    context = CONTEXT.format(context=item.context) if item.context else ""
    candidate = CANDIDATE.format(candidate=item.candidate) if item.candidate else ""
    return context + QUESTION.format(question=item.question) + candidate


class Prompter:
    """A builder of prompts for one model and one template."""

    def __init__(self, chat: ChatTokenizer, template: Template, window: int | None, truncate: bool = False) -> None:
        self.template, self._truncate = template, truncate
        self.chat, self._window = chat, window
        self._instruction, yes_span, no_span = template.render()
        sample = self._encode(Item("Why?"))
        yes_at, no_at = self._position(sample, yes_span), self._position(sample, no_span)
        end = len(self._instruction)
        first_row = self._tokens_in(sample, range(end - 1, end))[-1]
        self._instruction_ids = sample.ids[: first_row + 1]
        yes_ids, no_ids = self._spellings(sample, template.yes.strip()), self._spellings(sample, template.no.strip())
        if set(yes_ids) & set(no_ids):
            raise PromptError(f"The label words {template.yes!r} and {template.no!r} are one token to this model.")
        self._new_prompt = partial(
            Prompt, yes_position=yes_at, no_position=no_at, first_row=first_row, yes_ids=yes_ids, no_ids=no_ids
        )

    def with_template(self, template: Template) -> "Prompter":
        return self if template == self.template else Prompter(self.chat, template, self._window, self._truncate)

    def build(self, item: Item) -> Prompt:
        encoded, cut = self._encode(item), 0
        if self._truncate and item.context and not self.fits(encoded.ids, 0) and (kept := self._truncate_context(item)):
            encoded, cut = self._encode(replace(item, context=kept)), len(item.context) - len(kept)
        name = "The prompt" if item.id is None else f"The prompt of item {item.id}"
        if self._window and len(encoded.ids) > self._window:
            raise PromptError(
                f"{name} has {len(encoded.ids)} tokens, but the model's context window holds {self._window}. "
                f"Shorten it{'' if self._truncate or not item.context else ', or let --truncate cut its context'}."
            )
        if encoded.ids[: len(self._instruction_ids)] != self._instruction_ids:
            raise PromptError(f"{name} changes the instruction's tokens. End the instruction with a full stop.")
        return self._new_prompt(item.id, encoded.text, tuple(encoded.ids), cut=cut)

    def short_answer(self, item: Item) -> list[int]:
        """Return the prompt that asks the item's question as an open one, without its candidate."""
        return self.chat.encode(f"{_SHORT_ANSWER}\n{_body(Item(item.question, item.context))}", "Answer:").ids

    def fits(self, ids: list[int], tokens: int) -> bool:
        """Return whether the prompt `ids` and a reply of this many tokens fit the context window."""
        return not self._window or len(ids) + tokens <= self._window

    def _truncate_context(self, item: Item) -> str:
        """Return about the longest prefix of the context with which the prompt fits."""
        context = item.context or ""

        def too_long(length: int) -> bool:
            return not self.fits(self._encode(replace(item, context=context[:length])).ids, 0)

        return context[: bisect_right(range(1, len(context)), False, key=too_long)]

    def _encode(self, item: Item, reply: str = "") -> Encoded:
        return self.chat.encode(f"{self._instruction}\n{_body(item)}", self.template.opening + reply)

    def _tokens_in(self, sample: Encoded, span: range) -> list[int]:
        start, stop = span.start + len(self.chat.head), span.stop + len(self.chat.head)
        return [index for index, (low, high) in enumerate(sample.spans) if low < stop and high > start]

    def _position(self, sample: Encoded, span: range) -> int:
        positions = self._tokens_in(sample, span)
        if len(positions) != 1:
            word = self._instruction[span.start : span.stop]
            raise self._multi_token_error(word, [sample.ids[index] for index in positions])
        return positions[0]

    def _spellings(self, sample: Encoded, word: str) -> tuple[int, ...]:
        """Return the ids of the word's one-token spellings after the opening. The word as written must be one."""
        token_ids: dict[str, int] = {}
        for form in dict.fromkeys([word, word.lower(), word.upper(), word.capitalize()]):
            for spelling in (f" {form}", form):
                ids = self._encode(Item("Why?"), spelling).ids
                if ids[:-1] == sample.ids and ids[-1] != self.chat.unknown_id:
                    token_ids[spelling] = ids[-1]
        if word not in token_ids and f" {word}" not in token_ids:
            raise self._multi_token_error(word, self._encode(Item("Why?"), f" {word}").ids[len(sample.ids) :])
        return tuple(dict.fromkeys(token_ids.values()))

    def _multi_token_error(self, word: str, ids: list[int]) -> PromptError:
        pieces = [self.chat.decode([id_]) for id_ in ids]
        return PromptError(
            f"The label word {word!r} is not one token for this model: it reads as {pieces}. "
            "Choose a template whose label words are single tokens."
        )
