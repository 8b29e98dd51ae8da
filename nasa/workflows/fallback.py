"""The fallback: a stronger judge that answers what the first model abstains on, and what that gains."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from nasa.core.errors import EndpointError, OptionError, PromptError
from nasa.core.items import Item
from nasa.core.runs import Progress, outside_run, silent
from nasa.core.template import Template
from nasa.predictor import Chunks, Predictor
from nasa.reports.answers import ABSTAIN_REASONS, AnyAnswer
from nasa.reports.evaluation import Cascade, CascadePoint
from nasa.stats.bootstrap import interval
from nasa.stats.choice_metrics import draw_means
from nasa.tasks import chunks_for

_PAUSE_SECONDS = 30
"""How long a fallback that is down is left alone, so that it does not hold up the other items."""
_SHARES = np.linspace(0, 1, 11)
_AT_ONCE = 64


class Fallback:
    def __init__(self, name: str, template: Template, load: Callable[[], Predictor], *, is_remote: bool) -> None:
        self.name = name
        self._template = template
        self._load = load
        self._model = None if is_remote else load()
        self.identity: object = self._model and self._model.identity
        self._retry_at = 0.0
        self._missed = 0
        self._cause = ""

    @property
    def has_probabilities(self) -> bool:
        return not self._model or self._model.has_probabilities

    @property
    def warnings(self) -> Sequence[str]:
        missed = f"The fallback could not answer {self._missed} items so far, which stay abstentions. {self._cause}"
        return (*(self._model.warnings if self._model else ()), *[missed] * bool(self._missed))

    def require_fit(self, first: Predictor) -> None:
        require_same_fields(first.backend.template, self._template)

    def answers(self, items: Sequence[Item], *, measuring: bool) -> list[AnyAnswer | None]:
        given: list[AnyAnswer | None] = [None] * len(items)
        try:
            if measuring or time.monotonic() >= self._retry_at:
                answers = self._ask(items, measuring)
                given = [None if answer.outcome == "abstain" else answer for answer in answers]
                if reason := next((answer.abstain_reason for answer in answers if answer.abstain_reason), None):
                    self._cause = f"It abstained too, since {ABSTAIN_REASONS[reason]}."
        except PromptError as error:  # such as an item that is too long for it
            if self._model is None:
                raise
            if half := len(items) // 2:
                return self.answers(items[:half], measuring=measuring) + self.answers(items[half:], measuring=measuring)
            self._cause = str(error)
        except EndpointError as error:
            if measuring or not error.retryable:
                error.args = (f"The fallback {self.name} failed. {error}",)
                raise
            self._retry_at = time.monotonic() + _PAUSE_SECONDS
            self._cause = str(error)
        self._missed += given.count(None)
        return given

    def _ask(self, items: Sequence[Item], measuring: bool) -> list[AnyAnswer]:
        with nullcontext() if measuring else outside_run():
            if self._model is None:
                self._model = self._load()
                if not measuring:
                    self._model.backend.warm_up()  # from here on, it retries only briefly
            return self._model.answer_all(chunks_for(self._model, items, None), silent)


def require_same_fields(first: Template, second: Template) -> None:
    if set(first.fields) != set(second.fields):
        own, other = (", ".join(one.fields) or "a question and its context" for one in (first, second))
        raise OptionError(f"The model reads {own}, and its fallback {other}. Fit both with the same fields.")


def cascade_of(model: Predictor, chunks: Chunks, seed: int, progress: Progress) -> Cascade | None:
    """Ask both models about every labelled item, and measure the accuracy for each share that is sent on."""
    items = [item for item in chunks.items if item.label is not None]
    if not (model.fallback and items):
        return None
    own = Predictor(model.base, model.whole_delta).answer_all(chunks.like(items), silent)
    second: list[AnyAnswer | None] = []
    for start in range(0, len(items), _AT_ONCE):
        progress("Asking the fallback", start, len(items))
        second += model.fallback.answers(items[start : start + _AT_ONCE], measuring=True)

    alone = [answer.likeliest == item.label for answer, item in zip(own, items, strict=True)]
    sent_on = [(b or a).likeliest == item.label for a, b, item in zip(own, second, items, strict=True)]
    abstains = [answer.outcome == "abstain" for answer in own]
    is_unflagged = np.array([answer.abstain_reason in (None, "unsure", "error_budget") for answer in own])
    rank = np.lexsort([np.array([answer.confidence for answer in own], float), is_unflagged]).argsort()
    sent = np.array([abstains, *(rank < round(share * len(items)) for share in _SHARES)])
    draws = draw_means(np.where(sent, sent_on, alone) * 1.0, items, seed)
    now, *curve = (
        CascadePoint(share=rows.mean(), accuracy=interval(one)) for rows, one in zip(sent, draws, strict=True)
    )
    return Cascade(fallback=model.fallback.name, items=len(items), now=now, curve=curve)
