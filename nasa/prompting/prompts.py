"""Items as prompts, with the positions that NAS reads and the tokens that count as an answer."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace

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
    """The characters that truncation took off the context's end."""


def truncation_warnings(cuts: Iterable[int]) -> tuple[str, ...]:
    if not (found := [cut for cut in cuts if cut]):
        return ()
    return (f"{len(found)} contexts were cut to fit the model's window, by up to {max(found):,} characters.",)


def _body(item: Item) -> str:
    context = CONTEXT.format(context=item.context) if item.context else ""
    candidate = CANDIDATE.format(candidate=item.candidate) if item.candidate else ""
    return context + QUESTION.format(question=item.question) + candidate


class Prompter:
    """Builds the prompts of one model under one template."""

    def __init__(self, chat: ChatTokenizer, template: Template, window: int | None, truncate: bool = False) -> None:
        self.template, self._truncate = template, truncate
        self.chat, self._window = chat, window
        self._instruction, yes_span, no_span = template.render()
        sample = self._encode(Item("Why?"))
        self._yes_position = self._position(sample, yes_span)
        self._no_position = self._position(sample, no_span)
        end = len(self._instruction)
        self._first_row = self._covering(sample, range(end - 1, end))[-1]
        self._shared = sample.ids[: self._first_row + 1]
        self._yes_ids = self._spellings(sample, template.yes.strip())
        self._no_ids = self._spellings(sample, template.no.strip())
        if set(self._yes_ids) & set(self._no_ids):
            raise PromptError(f"The label words {template.yes!r} and {template.no!r} are one token to this model.")

    def with_template(self, template: Template) -> "Prompter":
        """The same model's prompter for another template."""
        return self if template == self.template else Prompter(self.chat, template, self._window, self._truncate)

    def build(self, item: Item) -> Prompt:
        encoded, cut = self._encode(item), 0
        if self._truncate and item.context and not self.fits(encoded.ids, 0) and (kept := self._fitting(item)):
            encoded, cut = self._encode(replace(item, context=kept)), len(item.context) - len(kept)
        name = "The prompt" if item.id is None else f"The prompt of item {item.id}"
        if self._window and len(encoded.ids) > self._window:
            raise PromptError(
                f"{name} has {len(encoded.ids)} tokens, but the model's context window holds {self._window}. "
                f"Shorten it{'' if self._truncate or not item.context else ', or let --truncate cut its context'}."
            )
        if encoded.ids[: len(self._shared)] != self._shared:
            raise PromptError(f"{name} changes the instruction's tokens. End the instruction with a full stop.")
        return Prompt(
            id=item.id,
            text=encoded.text,
            input_ids=tuple(encoded.ids),
            yes_position=self._yes_position,
            no_position=self._no_position,
            first_row=self._first_row,
            yes_ids=self._yes_ids,
            no_ids=self._no_ids,
            cut=cut,
        )

    def short_answer(self, item: Item) -> list[int]:
        """The prompt that asks the item's question in the open, without its candidate."""
        return self.chat.encode(f"{_SHORT_ANSWER}\n{_body(Item(item.question, item.context))}", "Answer:").ids

    def fits(self, ids: list[int], tokens: int) -> bool:
        """Whether a reply of this many tokens fits the context window."""
        return not self._window or len(ids) + tokens <= self._window

    def _fitting(self, item: Item) -> str:
        """About the longest beginning of the context with which the prompt fits."""
        context = item.context or ""

        def too_long(length: int) -> bool:
            return not self.fits(self._encode(replace(item, context=context[:length])).ids, 0)

        return context[: bisect_right(range(1, len(context)), False, key=too_long)]

    def _encode(self, item: Item, reply: str = "") -> Encoded:
        return self.chat.encode(f"{self._instruction}\n{_body(item)}", self.template.opening + reply)

    def _covering(self, sample: Encoded, span: range) -> list[int]:
        start, stop = span.start + len(self.chat.head), span.stop + len(self.chat.head)
        return [index for index, (low, high) in enumerate(sample.spans) if low < stop and high > start]

    def _position(self, sample: Encoded, span: range) -> int:
        positions = self._covering(sample, span)
        if len(positions) != 1:
            raise self._split(self._instruction[span.start : span.stop], [sample.ids[at] for at in positions])
        return positions[0]

    def _spellings(self, sample: Encoded, word: str) -> tuple[int, ...]:
        """The word's spellings that are one token after the opening. The word as written must be among them."""
        found: dict[str, int] = {}
        for form in dict.fromkeys([word, word.lower(), word.upper(), word.capitalize()]):
            for spelling in (f" {form}", form):
                ids = self._encode(Item("Why?"), spelling).ids
                if ids[:-1] == sample.ids and ids[-1] != self.chat.unknown_id:
                    found[spelling] = ids[-1]
        if word not in found and f" {word}" not in found:
            raise self._split(word, self._encode(Item("Why?"), f" {word}").ids[len(sample.ids) :])
        return tuple(dict.fromkeys(found.values()))

    def _split(self, word: str, ids: list[int]) -> PromptError:
        pieces = [self.chat.decode([id_]) for id_ in ids]
        return PromptError(
            f"The label word {word!r} is not one token for this model: it reads as {pieces}. "
            "Choose a template whose label words are single tokens."
        )
