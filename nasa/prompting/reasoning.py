"""The prompts of a model that reasons first, and the prompt that reads its answer once it has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from nasa.core.errors import OptionError, PromptError
from nasa.core.options import Chunk
from nasa.core.replies import STEP_BY_STEP, THINK_END, THINK_START, is_thinking
from nasa.core.template import Message, Piece, Template
from nasa.prompting.prompter import Prompter, Values
from nasa.prompting.prompts import Prompt

_FIRST_WORDS = "Let's think step by step."


class ReasoningPrompter(Prompter):
    """A `plain` prompter's items, with the model's thinking mode on, or else with a request to think step by step."""

    def __init__(self, plain: Prompter, tokens: int) -> None:
        template = plain.template
        if not template.chat_template:
            raise PromptError(
                "A template that skips the chat template is the whole prompt, so the model cannot reason."
            )
        opening = template.opening if template.opening.strip() else Template().opening
        vars(self).update(vars(plain.with_template(template.model_copy(update={"opening": opening}))))
        self.template = template
        self.plain = plain
        self.reason = tokens

        frame = self.chat.frame(template, [one.role for one in template.messages(self._sample)], thinking=True)
        self._thinks = frame.markup != self._frame.markup
        self._frame = frame
        self._fixed_ids = []
        self._blank = replace(self._blank, first_row=0, yes_position=0, no_position=0, after_turn=0)
        self._think_end = self.chat.encode_pieces([Piece(THINK_END, "markup")]).ids
        self._opening = self.chat.words(f"\n\n{opening}")
        self.stops = self._think_end if len(self._think_end) == 1 else []
        """The tokens that end the reasoning, beside those that end a reply."""
        if (room := self._window - tokens - len(self._think_end) - len(self._opening)) < len(self._sample_ids):
            raise OptionError(f"The model's window holds {self._window} tokens, too few to reason for {tokens}.")
        self._window = room

    def with_template(self, template: Template) -> Prompter:
        same = template == self.template
        return self if same else ReasoningPrompter(self.plain.with_template(template), self.reason)

    def with_chunk(self, chunk: Chunk) -> NoReturn:
        raise OptionError("A model that reasons takes a context whole, and not in chunks.")

    def pieces(self, values: Values, reply: str = "") -> list[Piece]:
        *earlier, last = self.template.messages(values)
        if self._thinks:
            return self._frame.around([*earlier, last], reply)
        return self._frame.around([*earlier, Message(last.role, [*last.pieces, Piece(STEP_BY_STEP)])], _FIRST_WORDS)

    def answering(self, prompt: Prompt, reasoning: list[int]) -> Prompt:
        """Return the prompt with the reasoning and the template's opening after it, where the label word comes next."""
        is_open = is_thinking(self._frame.markup[-1] + self.chat.decode(reasoning, markup=True))
        closing: Sequence[int] = self._think_end * is_open
        return replace(prompt, input_ids=(*prompt.input_ids, *reasoning, *closing, *self._opening))

    def text_of(self, reasoning: list[int]) -> str:
        return self.chat.decode(reasoning).strip().removeprefix(THINK_START).strip()


def with_reason(prompter: Prompter, tokens: int | None) -> Prompter:
    plain = prompter.plain if isinstance(prompter, ReasoningPrompter) else prompter
    return ReasoningPrompter(plain, tokens) if tokens else plain
