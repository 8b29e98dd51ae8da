"""One request's way from items to answers."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from nasa.core.items import Item
from nasa.prompting.prefixes import unshared_tokens
from nasa.prompting.prompts import Prompt, truncation_warnings
from nasa.reports.answers import Answer, Decisions
from nasa.workflows.predictor import Predictor
from service.inference.batcher import Batcher
from service.inference.catalog import Catalog
from service.metrics import Metrics
from worker.errors import TooLargeError
from worker.settings import Settings

_CHARACTERS_PER_PLACE = 4000
"""Long texts take more places in the queue. A shared context counts once, as it is computed once."""
_SHORT_CHARACTERS = 500
"""Tokenising this many takes less time than handing them to another thread."""


@dataclass(frozen=True)
class Decided:
    decisions: Decisions
    fingerprint: str
    tokens: int


class Decider:
    def __init__(self, catalog: Catalog, settings: Settings, metrics: Metrics) -> None:
        self._catalog, self._most_tokens, self._metrics = catalog, settings.max_request_tokens, metrics
        self._batcher: Batcher[Prompt, Answer] = Batcher(settings.max_queued_questions, metrics.batches.observe)
        self._tokenisers = ThreadPoolExecutor(2, "tokeniser")
        metrics.queued.set_function(lambda: self.waiting)

    @property
    def waiting(self) -> int:
        return self._batcher.admitted

    async def decide(self, name: str, items: Sequence[Item]) -> Decided:
        """Cancelling it drops whatever work has not begun."""
        texts = {text for item in items for text in (item.question, item.context, item.candidate) if text}
        characters = sum(map(len, texts))
        with self._batcher.admit(len(items) + characters // _CHARACTERS_PER_PLACE):
            model = self._catalog.loaded(name) or await asyncio.to_thread(self._catalog.find, name)
            if len(items) == 1 and characters <= _SHORT_CHARACTERS:
                prompts, cost = self._tokenise(model, items)
            else:
                prompts, cost = await asyncio.wrap_future(self._tokenisers.submit(self._tokenise, model, items))
            answers = await asyncio.wrap_future(self._batcher.submit(model.answer, prompts, cost))
        self._metrics.answered(name if self._catalog.is_alias(name) else model.delta_id or model.base.name, answers)
        warnings = model.warnings + truncation_warnings(prompt.cut for prompt in prompts)
        decisions = Decisions(model=model.base.name, delta=model.delta_id, answers=tuple(answers), warnings=warnings)
        return Decided(decisions, model.base.origin.fingerprint, sum(len(prompt.input_ids) for prompt in prompts))

    def close(self) -> None:
        self._tokenisers.shutdown(cancel_futures=True)
        self._batcher.close()

    def _tokenise(self, model: Predictor, items: Sequence[Item]) -> tuple[list[Prompt], int]:
        prompts, tokens = [], 0
        for item in items:
            prompts += model.backend.encode([item])
            if (tokens := tokens + len(prompts[-1].input_ids)) > self._most_tokens:
                raise TooLargeError(
                    f"The request's prompts hold more than {self._most_tokens:,} tokens (NASA_MAX_REQUEST_TOKENS). "
                    "Ask fewer questions at once."
                )
        return prompts, unshared_tokens([prompt.input_ids for prompt in prompts])
