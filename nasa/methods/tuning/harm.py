"""The harm check: what a delta does to the model's other answers, and giving up tuning until that is within limits."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import bdtr

from nasa.backends.local import Edits, LocalBackend, Tokens
from nasa.core.arrays import Bools, Floats
from nasa.core.errors import HarmError, PromptError
from nasa.core.items import Item
from nasa.core.options import FitOptions
from nasa.core.runs import Progress
from nasa.data.answers import is_correct
from nasa.delta.manifest import Change, Harm
from nasa.prompting.prompter import SHORT_ANSWER_TOKENS

_REPLY_TOKENS = 32
_BATCH_SIZE = 16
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
_SIGNIFICANCE = 0.05
_MAX_EARLIER = 3
_SCALES = (0.5, 0.25, 0.125)


class HarmCheck:
    """Measures the base once, and then compares any edits with it. `questions` are items with references."""

    def __init__(self, backend: LocalBackend, questions: Sequence[Item], progress: Progress) -> None:
        prompter = backend.prompter
        self._backend = backend
        self._chat = prompter.chat
        self._progress = progress
        asked = [(item, prompter.short_answer(item)) for item in questions]
        asked = [(item, ids) for item, ids in asked if prompter.fits(ids, 2 * SHORT_ANSWER_TOKENS)]
        requests = [self._chat.encode(text, "").ids for text in _OPEN_REQUESTS]
        self._requests = [ids for ids in requests if prompter.fits(ids, _REPLY_TOKENS)]
        if not asked or not self._requests:
            raise PromptError("The harm check's questions do not fit the model's context window. Give shorter ones.")
        self._references = [item.references for item, _ in asked]
        self._prompts = [ids for _, ids in asked]
        self._answers = [self._chat.words(f" {first}")[:SHORT_ANSWER_TOKENS] for first, *_ in self._references]

        self._base_correct, self._base_loss = self._short_answers(backend, "Asking the base for short answers")
        replies = backend.generate(self._requests, _REPLY_TOKENS - 1, partial(progress, "Sampling the base"))
        self._replies = [[*reply, 0] for reply in replies]  # one more position, where the reply goes on or ends
        self._base_log_probs = backend.log_probabilities(self._requests, self._replies)

    def measure(self, edits: Edits) -> Harm:
        backend = self._backend.with_edits(edits)
        correct, loss = self._short_answers(backend, "Checking for harm")
        tuned = backend.log_probabilities(self._requests, self._replies)
        return Harm(
            questions=len(correct),
            accuracy=Change(base=self._base_correct.mean(), aligned=correct.mean()),
            lost=(self._base_correct & ~correct).sum(),
            gained=(correct & ~self._base_correct).sum(),
            answer_loss=Change(base=self._base_loss, aligned=loss),
            kl=max(0.0, float((self._base_log_probs.exp() * (self._base_log_probs - tuned)).sum(-1).mean())),
        )

    def _short_answers(self, backend: LocalBackend, stage: str) -> tuple[Bools, float]:
        """Return which greedy replies are correct, and the mean loss for each token of the reference answers."""
        replies = backend.generate(self._prompts, SHORT_ANSWER_TOKENS, partial(self._progress, stage))
        correct = np.fromiter(map(is_correct, map(self._chat.decode, replies), self._references), bool)
        spans = [slice(start, start + _BATCH_SIZE) for start in range(0, len(correct), _BATCH_SIZE)]
        losses = [self._losses(self._prompts[span], replies[span], self._answers[span], backend) for span in spans]
        return correct, float(torch.cat(losses).mean())

    def _losses(self, prompts: Tokens, replies: Tokens, answers: Tokens, backend: LocalBackend) -> torch.Tensor:
        """Return each answer token's loss, with the answer at its likeliest start in the model's reply. Straight after
        the prompt, the loss would mostly tell whether the model answers in a word or in a sentence."""
        continuations = [[*reply, 0][:SHORT_ANSWER_TOKENS] for reply in replies]
        log_probs = backend.log_probabilities(prompts, continuations).split([len(tokens) for tokens in continuations])
        prefixes = [
            ids + reply[: int(positions[:, answer[0]].argmax())]
            for ids, reply, answer, positions in zip(prompts, replies, answers, log_probs, strict=True)
        ]
        targets = [token for answer in answers for token in answer]
        return -backend.log_probabilities(prefixes, answers)[range(len(targets)), targets]


class Snapshot(NamedTuple):
    """The edits as they stood at some point of the tuning."""

    name: str
    edits: Edits
    steps: int
    """The number of the tuner's steps that led to this snapshot."""
    validation_logit: Floats | None


def latest_within_limits(snapshots: Sequence[Snapshot], check: HarmCheck, limits: FitOptions) -> tuple[Snapshot, Harm]:
    """Return the latest snapshot that passes, with its harm. The last of `snapshots` is the tuner's own choice."""
    failures: list[str] = []
    for snapshot in _fallbacks(snapshots):
        harm = check.measure(snapshot.edits)
        if not (exceeded := list(breaches(harm, limits))):
            note = f"Backed off to {snapshot.name}, since with {failures[0]}." if failures else None
            return snapshot, harm.model_copy(update={"backed_off": note})
        failures.append(f"{snapshot.name}, {' and '.join(exceeded)}")
    raise HarmError(
        f"Tuning did too much harm, so no delta was written. With {failures[0]}. Even with {failures[-1]}. "
        "Tune fewer heads, lower the learning rate, or raise the limit."
    )


def breaches(harm: Harm, limits: FitOptions) -> Iterator[str]:
    """Describe each harm limit that is exceeded."""
    accuracy = harm.accuracy
    loss = harm.answer_loss
    # Any change flips a few close answers each way, so a fall in accuracy counts only if a sign test confirms it.
    p_value = bdtr(harm.gained, harm.lost + harm.gained, 0.5)
    if accuracy.base - accuracy.aligned > limits.max_accuracy_drop and p_value <= _SIGNIFICANCE:
        yield (
            f"short-answer accuracy fell from {accuracy.base:.3f} to {accuracy.aligned:.3f} "
            f"(max_accuracy_drop is {limits.max_accuracy_drop:g})"
        )
    if loss.aligned - loss.base > limits.max_loss_rise:
        yield f"answer loss rose from {loss.base:.3f} to {loss.aligned:.3f} (max_loss_rise is {limits.max_loss_rise:g})"
    if harm.kl > limits.max_kl:
        yield f"the KL divergence from the base is {harm.kl:.3g} (max_kl is {limits.max_kl:g})"


def _fallbacks(snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """Yield the last snapshot, a few earlier ones down to the first, and then the first scaled down."""
    last = len(snapshots) - 1
    first = snapshots[0]
    for index in dict.fromkeys(last * step // _MAX_EARLIER for step in range(_MAX_EARLIER, -1, -1)):
        yield snapshots[index]
    for scale in _SCALES:
        weaker = Edits({key: scale * tensor for key, tensor in first.edits.tensors.items()})
        yield Snapshot(f"{first.name} at {scale:g} of its strength", weaker, first.steps, None)
