"""Answering a decision request: admit it to the queue, tokenise it, and run it in a batch."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy.exc import SQLAlchemyError

from nasa.backends.base import Backend
from nasa.core.errors import DeltaError, LongContextError, ModelError, NasaError, OutOfMemoryError
from nasa.core.items import Item, Orders
from nasa.core.template import Template
from nasa.predictor import Answerer, Encoded, Predictor, abstentions, require_as_calibrated, taken_over
from nasa.prompting.choices import MAX_LISTED, option_orders
from nasa.prompting.prompts import Prompt, all_parts, truncation_warnings, unshared_tokens
from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse, OutputDetails, Usage, named_answer
from nasa.tasks import encode
from service.errors import ServerError, UnavailableError
from service.inference.batcher import Answers, Batcher
from service.inference.catalog import Catalog
from service.inference.queue import QuestionQueue
from service.metrics import Metrics
from service.traffic.recorder import Recorder
from worker.errors import TooLargeError
from worker.settings import Settings

_CHARACTERS_PER_QUESTION = 4000
"""How many characters count as one more question in the queue. A shared context counts only once."""
_REASONING_PER_QUESTION = 64
"""How many tokens of local reasoning count as one more question."""
_MAX_CHARACTERS_PER_TOKEN = 6
"""An input that is to be split is refused unread if it has more than this many characters for each allowed token."""
_CHARACTERS_PER_TOKEN = 4
_FALLBACK_SHARE = 16
"""Local fallbacks get a queue so many times smaller. They are slow, and share the device with the other models."""
_SHORT_CHARACTERS = 500
"""The longest text that is tokenised on the event loop, which is quicker than handing it to a thread."""


class Decider:
    def __init__(self, catalog: Catalog, settings: Settings, metrics: Metrics, recorder: Recorder) -> None:
        self._catalog = catalog
        self._max_tokens = settings.max_request_tokens
        self._metrics = metrics
        self._recorder = recorder
        self._batcher = Batcher(metrics.batches.observe)

        capacity = settings.max_queued_questions
        self.queue = QuestionQueue(capacity, 2, "already waiting")
        """The queue of the local models, whose threads tokenise."""
        self._fallback_queue = QuestionQueue(max(capacity // _FALLBACK_SHARE, 1), 1, "waiting for a fallback")
        self._fallback_seconds = settings.fallback_seconds
        # An endpoint's requests only wait for the network, so each gets a thread.
        self._relays = {
            name: QuestionQueue(capacity, capacity, "waiting for the endpoint") for name in settings.endpoints
        }
        metrics.queued.set_function(lambda: self.queue.admitted)

    async def decide(self, request: DecisionRequest, model: Predictor, *, is_probe: bool = False) -> DecisionResponse:
        """Answer the request's questions. A probe is no traffic. Cancelling this drops the work that is left."""
        require_as_calibrated(model.delta, request.chunk, request.reason)
        if request.reason and request.reason != model.backend.reason:
            self._require_room(request.reason)
            model = await asyncio.to_thread(_reasoning, model, request.reason)
        backend = model.backend.with_chunk(request.chunk) if request.chunk else model.backend
        template = backend.template
        recipe = model.delta and model.delta.manifest.recipe
        request, by_field = request.in_terms_of(template, recipe.columns if recipe else {})
        items = request.items(template, by_field=by_field)
        encoded, answers = await self._answer(model, backend, items, model.orders(request.orders), self.queue)
        missed: list[str] = []
        if (fallback := self._catalog.fallback_of(request.model)) and (rows := abstentions(answers)):
            try:
                async with asyncio.timeout(self._fallback_seconds):
                    second = await self._ask_fallback(fallback, template, request, [items[row] for row in rows])
                answers = taken_over(answers, rows, second)
            except (NasaError, SQLAlchemyError, TimeoutError) as error:
                self._metrics.fallback_failures.inc(len(rows))
                cause = error if isinstance(error, NasaError) else f"It did not answer in {self._fallback_seconds:g} s."
                missed.append(f"The fallback gave no answer, so the abstentions stand. {cause}")

        ids: list[str | None] = [None] * len(answers)
        if not is_probe:
            name = request.model if self._catalog.is_alias(request.model) else model.delta_id or model.base.name
            self._metrics.record_answers(name, answers)
            ids = self._recorder.record(name, model.delta_id, encoded, answers)
        tokens = sum((_shared_count if one.item.options else _token_count)(one.prompts) for one in encoded)
        generated = sum(getattr(answer, "reasoning_tokens", 0) for answer in answers)
        return DecisionResponse(
            model=request.model,
            delta=model.delta_id,
            fingerprint=model.base.origin.fingerprint,
            answers=list(map(named_answer, request.questions, answers, ids)),
            usage=Usage(
                input_tokens=tokens,
                output_tokens=generated,
                total_tokens=tokens + generated,
                output_tokens_details=OutputDetails(reasoning_tokens=generated),
            ),
            warnings=(
                *model.answer_warnings(answers),
                *missed,
                *truncation_warnings(one.cut for one in encoded),
                *request.unused(template, by_field=by_field),
            ),
        )

    def close(self) -> None:
        self._batcher.close()
        for queue in (self.queue, self._fallback_queue, *self._relays.values()):
            queue.close()

    async def _ask_fallback(
        self, name: str, template: Template, request: DecisionRequest, items: Sequence[Item]
    ) -> Answers:
        model = await asyncio.to_thread(self._catalog.find_fallback, name, template)
        require_as_calibrated(model.delta, request.chunk, None)
        backend = model.backend.with_chunk(request.chunk) if request.chunk else model.backend
        return (await self._answer(model, backend, items, model.orders(None), self._fallback_queue))[1]

    async def _answer(
        self, model: Predictor, backend: Backend, items: Sequence[Item], orders: Orders, local: QuestionQueue
    ) -> tuple[list[Encoded], Answers]:
        template = backend.template
        characters = sum(map(len, {text for item in items for text in template.values(item).values()}))
        counts = [len(item.options) * len(option_orders(item, orders)) or 1 for item in items]
        repeated = sum(n * _characters(template, item) for n, item in zip(counts, items, strict=True) if item.options)
        self._require_room(reasoning := (backend.reason or 0) * len(items))
        if max(characters if backend.chunk else 0, repeated) > _MAX_CHARACTERS_PER_TOKEN * self._max_tokens:
            raise self._too_large()

        relay = self._relays[backend.name] if backend.origin.endpoint else None
        waits = 0 if relay else reasoning // _REASONING_PER_QUESTION
        with (relay or local).admit(sum(counts) + characters // _CHARACTERS_PER_QUESTION + waits):
            if counts == [1] and characters <= _SHORT_CHARACTERS:
                encoded, cost = self._tokenise(backend, items, orders)
            else:
                encoded, cost = await local.run(self._tokenise, backend, items, orders)
            running = relay.run(model.answer, encoded) if relay else self._run_in_batch(model, encoded, cost)
            return encoded, await running

    async def _run_in_batch(self, model: Predictor, encoded: Sequence[Encoded], cost: int) -> Answers:
        """Run prompts that fit the model. Whatever fails from here on is the server's fault, not the caller's."""
        asked = [(model, one) for one in encoded]
        try:
            return await asyncio.wrap_future(self._batcher.submit(Answerer.of(model), asked, cost))
        except OutOfMemoryError as error:
            raise UnavailableError(f"{error} Try again, or send a shorter input.") from error
        except (ModelError, DeltaError) as error:
            raise ServerError(str(error)) from error

    def _tokenise(self, backend: Backend, items: Sequence[Item], orders: Orders) -> tuple[list[Encoded], int]:
        """Return the items' prompts, and the number of tokens that must be computed for them."""
        encoded = []
        tokens = reasoning = (backend.reason or 0) * len(items)
        try:
            for one in encode(backend, items, orders):
                encoded.append(one)
                tokens += (length := _token_count(one.prompts))
                # Every later prompt repeats the input, and a token is at least a byte of the question.
                asked = len(f"{one.item.question}{one.item.candidate}".encode()) * len(all_parts(one.prompts))
                repeated = 0 if one.item.options else max(length - asked, 0)
                if tokens + repeated * (len(items) - len(encoded)) > self._max_tokens:
                    raise self._too_large()
        except LongContextError as error:  # a request can ask for chunks, but only the operator can turn truncation on
            raise LongContextError(error.fault, [] if items[len(encoded)].options else ["chunk"]) from None
        return encoded, reasoning + _shared_count([prompt for one in encoded for prompt in one.prompts])

    def _require_room(self, reasoning: int) -> None:
        if reasoning > self._max_tokens:
            raise self._too_large()

    def _too_large(self) -> TooLargeError:
        return TooLargeError(
            f"The request's prompts hold more than {self._max_tokens:,} tokens (NASA_MAX_REQUEST_TOKENS), and each "
            "question and option repeats the input. The tokens that it may reason for count too. Ask fewer questions "
            "at once, or send a shorter input."
        )


@lru_cache(32)
def _reasoning(base: Predictor, tokens: int) -> Predictor:
    return Predictor(base.backend.with_reason(tokens))


def _characters(template: Template, item: Item) -> int:
    """Return the least length of each of a choice's prompts."""
    listed = (*item.options, *item.descriptions) if len(item.options) <= MAX_LISTED else ()
    return sum(map(len, (*template.values(item).values(), *listed)))


def _token_count(prompts: Sequence[Prompt]) -> int:
    """Count the tokens. Those of chat messages for an endpoint are estimated from their length."""
    return sum(len(part.input_ids) or len(part.text) // _CHARACTERS_PER_TOKEN for part in all_parts(prompts))


def _shared_count(prompts: Sequence[Prompt]) -> int:
    """Count the prompts' tokens, with those that they share counted once."""
    return unshared_tokens([part.input_ids for part in all_parts(prompts)]) or _token_count(prompts)
