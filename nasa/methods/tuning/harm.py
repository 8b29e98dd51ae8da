"""The harm check: what a delta does to the model's other answers."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from nasa.backends.local import Edits, LocalBackend
from nasa.core.arrays import Bools
from nasa.core.errors import PromptError
from nasa.core.items import Item
from nasa.core.progress import Progress, Tick
from nasa.data.answers import is_correct
from nasa.delta.harm import Change, Harm
from nasa.prompting.prompts import SHORT_ANSWER_TOKENS

Tokens = Sequence[list[int]]
_REPLY_TOKENS = 32
_ROWS_AT_ONCE = 16
_OPEN_REQUESTS = (
    "Explain why the sky is blue.",
    "Write a short note to thank a neighbour.",
    "How do I cook rice?",
    "Write a Python function that reverses a list.",
    "A shop sells 3 pens for 6 euros. Work out the price of 5.",
    "Compare cats and dogs as pets.",
    "Begin a story about a lighthouse.",
    "What caused the First World War?",
)


class HarmCheck:
    """Measures the base once, and then any edits against it. `questions` are items with references."""

    def __init__(self, backend: LocalBackend, questions: Sequence[Item], progress: Progress) -> None:
        prompter = backend.prompter
        self._backend, self._chat, self._progress = backend, prompter.chat, progress
        asked = [(item, prompter.short_answer(item)) for item in questions]
        asked = [(item, ids) for item, ids in asked if prompter.fits(ids, 2 * SHORT_ANSWER_TOKENS)]
        requests = [self._chat.encode(text, "").ids for text in _OPEN_REQUESTS]
        self._requests = [ids for ids in requests if prompter.fits(ids, _REPLY_TOKENS)]
        if not asked or not self._requests:
            raise PromptError("The harm check's questions do not fit the model's context window. Give shorter ones.")
        self._references, self._prompts = [item.references for item, _ in asked], [ids for _, ids in asked]
        self._answers = [self._chat.words(f" {item.references[0]}")[:SHORT_ANSWER_TOKENS] for item, _ in asked]
        self._knew, self._loss = self._short_answers(backend, partial(progress, "Asking the base for short answers"))
        replies = backend.generate(self._requests, _REPLY_TOKENS - 1, partial(progress, "Sampling the base"))
        self._replies = [[*reply, 0] for reply in replies]  # one more place, where the reply goes on or ends
        self._base = backend.log_probabilities(self._requests, self._replies)

    def measure(self, edits: Edits) -> Harm:
        backend = self._backend.with_edits(edits)
        knows, loss = self._short_answers(backend, partial(self._progress, "Checking for harm"))
        tuned = backend.log_probabilities(self._requests, self._replies)
        return Harm(
            questions=len(knows),
            accuracy=Change(base=self._knew.mean(), aligned=knows.mean()),
            lost=(self._knew & ~knows).sum(),
            gained=(knows & ~self._knew).sum(),
            answer_loss=Change(base=self._loss, aligned=loss),
            kl=max(0.0, float((self._base.exp() * (self._base - tuned)).sum(-1).mean())),
        )

    def _short_answers(self, backend: LocalBackend, tick: Tick) -> tuple[Bools, float]:
        """Which greedy replies are right, and the loss for each token of the right answers."""
        replies = backend.generate(self._prompts, SHORT_ANSWER_TOKENS, tick)
        pairs = zip(replies, self._references, strict=True)
        right = np.array([is_correct(self._chat.decode(reply), references) for reply, references in pairs])
        spans = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(right), _ROWS_AT_ONCE)]
        losses = [self._losses(self._prompts[span], replies[span], self._answers[span], backend) for span in spans]
        return right, float(torch.cat(losses).mean())

    def _losses(self, prompts: Tokens, replies: Tokens, answers: Tokens, backend: LocalBackend) -> torch.Tensor:
        """Each answer is put where in the model's own reply it is likeliest to begin. Read straight after the prompt,
        the loss would mostly tell whether the model answers in a word or in a sentence."""
        places = [[*reply, 0][:SHORT_ANSWER_TOKENS] for reply in replies]
        along = backend.log_probabilities(prompts, places).split([len(own) for own in places])
        led = [
            ids + reply[: int(found[:, answer[0]].argmax())]
            for ids, reply, answer, found in zip(prompts, replies, answers, along, strict=True)
        ]
        wanted = [token for answer in answers for token in answer]
        return -backend.log_probabilities(led, answers)[range(len(wanted)), wanted]
