"""Answering a decision request: admit it to the queue, find its model, tokenise it, and run it in a batch."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from nasa.core.items import Item
from nasa.prompting.prefixes import unshared_tokens
from nasa.prompting.prompts import Prompt, truncation_warnings
from nasa.reports.answers import Answer
from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse, PredicateAnswer, Usage
from nasa.workflows.predictor import Predictor
from service.inference.batcher import Batcher
from service.inference.catalog import Catalog
from service.metrics import Metrics
from worker.errors import TooLargeError
from worker.settings import Settings

_CHARACTERS_PER_QUESTION = 4000
"""How many characters count as one more question in the queue. A shared context counts only once."""
_SHORT_CHARACTERS = 500
"""The longest text that is tokenised on the event loop, which is quicker than handing it to a thread."""


class Decider:
    def __init__(self, catalog: Catalog, settings: Settings, metrics: Metrics) -> None:
        self._catalog, self._max_tokens, self._metrics = catalog, settings.max_request_tokens, metrics
        self._batcher: Batcher[Prompt, Answer] = Batcher(settings.max_queued_questions, metrics.batches.observe)
        self._tokenisers = ThreadPoolExecutor(2, "tokeniser")
        metrics.queued.set_function(lambda: self.waiting)

    @property
    def waiting(self) -> int:
        return self._batcher.admitted

    async def decide(self, request: DecisionRequest) -> DecisionResponse:
        """Answer the request's questions. Cancelling this drops whatever work has not begun."""
        name, items = request.model, request.items()
        texts = {text for item in items for text in (item.question, item.context, item.candidate) if text}
        characters = sum(map(len, texts))
        with self._batcher.admit(len(items) + characters // _CHARACTERS_PER_QUESTION):
            model = self._catalog.loaded(name) or await asyncio.to_thread(self._catalog.find, name)
            if len(items) == 1 and characters <= _SHORT_CHARACTERS:
                prompts, cost = self._tokenise(model, items)
            else:
                prompts, cost = await asyncio.wrap_future(self._tokenisers.submit(self._tokenise, model, items))
            answers = await asyncio.wrap_future(self._batcher.submit(model.answer, prompts, cost))
        label = name if self._catalog.is_alias(name) else model.delta_id or model.base.name
        self._metrics.record_answers(label, answers)
        tokens, pairs = sum(len(prompt.input_ids) for prompt in prompts), zip(request.questions, answers, strict=True)
        return DecisionResponse(
            model=name,
            delta=model.delta_id,
            fingerprint=model.base.origin.fingerprint,
            answers=[PredicateAnswer(name=question.name, **dict(answer)) for question, answer in pairs],
            usage=Usage(input_tokens=tokens, total_tokens=tokens),
            warnings=model.answer_warnings(answers) + truncation_warnings(prompt.cut for prompt in prompts),
        )

    def close(self) -> None:
        self._tokenisers.shutdown(cancel_futures=True)
        self._batcher.close()

    def _tokenise(self, model: Predictor, items: Sequence[Item]) -> tuple[list[Prompt], int]:
        prompts, tokens = [], 0
        for item in items:
            prompts += model.backend.encode([item])
            if (tokens := tokens + len(prompts[-1].input_ids)) > self._max_tokens:
                raise TooLargeError(
                    f"The request's prompts hold more than {self._max_tokens:,} tokens (NASA_MAX_REQUEST_TOKENS). "
                    "Ask fewer questions at once."
                )
        return prompts, unshared_tokens([prompt.input_ids for prompt in prompts])
