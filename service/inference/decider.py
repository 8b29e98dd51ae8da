"""Answering a decision request: admit it to the queue, tokenise it, and run it in a batch."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from nasa.core.errors import DeltaError, LongContextError, ModelError, NasaError, OutOfMemoryError
from nasa.core.items import Item
from nasa.core.template import Template
from nasa.predictor import Answerer, Predictor, abstentions, require_as_calibrated, taken_over
from nasa.prompting.choices import MAX_LISTED, option_orders
from nasa.prompting.prompts import all_parts
from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse
from nasa.tasks import encode
from service.api.keys import Key
from service.errors import ServerError, UnavailableError
from service.inference.batcher import Batcher
from service.inference.catalog import Catalog
from service.inference.queue import QuestionQueue
from service.inference.rubric import Share, prefixed, require_one_reading, response, share_of, shared_count, token_count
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
        # An endpoint's requests only wait for the network, so each gets a thread, also those over the capacity.
        self._relays = {
            name: QuestionQueue(capacity, 2 * capacity, "waiting for the endpoint") for name in settings.endpoints
        }
        metrics.queued.set_function(lambda: self.queue.admitted)

    async def decide(
        self, request: DecisionRequest, models: Mapping[str, Predictor], caller: Key, *, is_probe: bool = False
    ) -> DecisionResponse:
        """Answer the request's questions. A probe is no traffic. Cancelling this drops the work that is left."""
        by_model = request.by_model()
        shares = []
        for name, numbers in by_model.items():
            with prefixed(prefix := "" if by_model.keys() == {request.model} else f"For {name}: "):
                model = await self._as_asked(models[name], request)
                shares.append(share_of(request, name, numbers, model, prefix))
        require_one_reading(shares)
        await self._answer(shares, self.queue, caller)
        await _together(
            self._fall_back(share, alias.fallback, request, caller)
            for share in shares
            if (alias := self._catalog.aliases.get(share.name)) and alias.fallback and abstentions(share.answers)
        )

        for share in shares:
            share.decision_ids = [None] * len(share.answers) if is_probe else self._record(share, caller)
        return response(request, models[request.model], shares)

    def close(self) -> None:
        self._batcher.close()
        for queue in (self.queue, self._fallback_queue, *self._relays.values()):
            queue.close()

    async def _as_asked(self, model: Predictor, request: DecisionRequest) -> Predictor:
        require_as_calibrated(model.delta, request.chunk, request.reason)
        if not request.reason or request.reason == model.backend.reason:
            return model
        self._require_room(request.reason)
        return await asyncio.to_thread(_reasoning, model, request.reason)

    def _record(self, share: Share, caller: Key) -> list[str | None]:
        model = share.model
        name = share.name if share.name in self._catalog.aliases else model.delta_id or model.base.name
        self._metrics.record_answers(name, share.answers, caller.name)
        return self._recorder.record(name, model.delta_id, share.encoded, share.answers)

    async def _fall_back(self, first: Share, name: str, request: DecisionRequest, caller: Key) -> None:
        """Put the answers of an alias's fallback in place of its abstentions."""
        rows = abstentions(first.answers)
        try:
            async with asyncio.timeout(self._fallback_seconds):
                model = await asyncio.to_thread(self._catalog.find_fallback, name, first.backend.template)
                require_as_calibrated(model.delta, request.chunk, None)
                backend = model.backend.with_chunk(request.chunk) if request.chunk else model.backend
                second = Share(name, model, backend, [first.items[row] for row in rows], model.orders(None))
                await self._answer([second], self._fallback_queue, caller)
        except (NasaError, SQLAlchemyError, TimeoutError) as error:
            self._metrics.fallback_failures.inc(len(rows))
            cause = error if isinstance(error, NasaError) else f"It did not answer in {self._fallback_seconds:g} s."
            first.warnings.append(f"The fallback gave no answer, so the abstentions stand. {cause}")
        else:
            first.answers = taken_over(first.answers, rows, second.answers)
            first.fallback = model

    async def _answer(self, shares: Sequence[Share], local: QuestionQueue, caller: Key) -> None:
        """Fill in the shares' prompts and answers. Those that can share a forward pass go into one."""
        passes: dict[object, list[Share]] = defaultdict(list)
        for share in shares:
            passes[share if self._relay(share) else Answerer.of(share.model)].append(share)
        self._refuse_unread(shares)

        questions = Counter[QuestionQueue]()
        for group in passes.values():
            questions[self._relay(group[0]) or local] += _question_count(group)
        with ExitStack() as admitted:
            for queue, count in questions.items():
                admitted.enter_context(queue.admit(count, caller.id))
            if questions.total() == 1 and _text_length(shares) <= _SHORT_CHARACTERS:
                self._tokenise(shares)
            else:
                await local.run(self._tokenise, shares)
            await _together(self._run(group, caller) for group in passes.values())

    def _relay(self, share: Share) -> QuestionQueue | None:
        return self._relays[share.backend.name] if share.backend.origin.endpoint else None

    async def _run(self, shares: Sequence[Share], caller: Key) -> None:
        answerer = Answerer.of(shares[0].model)
        asked = [(share.model, one) for share in shares for one in share.encoded]
        if relay := self._relay(shares[0]):
            answers = iter(await relay.run(answerer, asked))
        else:
            tokens = _reasoning_tokens(shares) + shared_count([prompt for _, one in asked for prompt in one.prompts])
            try:  # the prompts fit the model, so whatever fails is the server's fault and not the caller's
                answers = iter(await asyncio.wrap_future(self._batcher.submit(answerer, asked, tokens, caller.id)))
            except OutOfMemoryError as error:
                raise UnavailableError(f"{error} Try again, or send a shorter input.") from error
            except (ModelError, DeltaError) as error:
                raise ServerError(str(error)) from error
        for share in shares:
            share.answers = list(islice(answers, len(share.encoded)))

    def _refuse_unread(self, shares: Sequence[Share]) -> None:
        """Refuse a request whose length alone shows that it has too many tokens."""
        self._require_room(_reasoning_tokens(shares))
        split = sum(_text_length([share]) for share in shares if share.backend.chunk)
        repeated = sum(
            _prompt_count(share, item) * _characters(share.backend.template, item)
            for share in shares
            for item in share.items
            if item.options
        )
        self._require_room(max(split, repeated) / _MAX_CHARACTERS_PER_TOKEN)

    def _tokenise(self, shares: Sequence[Share]) -> None:
        tokens = _reasoning_tokens(shares)
        for share in shares:
            with prefixed(share.prefix):
                tokens = self._tokenise_share(share, tokens)

    def _tokenise_share(self, share: Share, tokens: int) -> int:
        """Fill in a share's prompts, and return the request's tokens so far."""
        try:
            for one in encode(share.backend, share.items, share.orders):
                share.encoded.append(one)
                tokens += (length := token_count(one.prompts))
                # Every later prompt repeats the input, and a token is at least a byte of the question.
                asked = len(f"{one.item.question}{one.item.candidate}".encode()) * len(all_parts(one.prompts))
                repeated = 0 if one.item.options else max(length - asked, 0)
                self._require_room(tokens + repeated * (len(share.items) - len(share.encoded)))
        except LongContextError as error:  # a request can ask for chunks, but only the operator can turn truncation on
            raise LongContextError(error.fault, [] if share.items[len(share.encoded)].options else ["chunk"]) from None
        return tokens

    def _require_room(self, tokens: float) -> None:
        if tokens > self._max_tokens:
            raise TooLargeError(
                f"The request's prompts hold more than {self._max_tokens:,} tokens (NASA_MAX_REQUEST_TOKENS), and each "
                "question and option repeats the input. The tokens that it may reason for count too. Ask fewer "
                "questions at once, or send a shorter input."
            )


async def _together(steps: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run steps at once. The first error is raised as it is, and drops the others."""
    if len(pending := list(steps)) == 1:
        return await pending[0]
    tasks = list(map(asyncio.ensure_future, pending))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return None


@lru_cache(32)
def _reasoning(base: Predictor, tokens: int) -> Predictor:
    return Predictor(base.backend.with_reason(tokens))


def _characters(template: Template, item: Item) -> int:
    """Return the least length of each of a choice's prompts."""
    listed = (*item.options, *item.descriptions) if len(item.options) <= MAX_LISTED else ()
    return sum(map(len, (*template.values(item).values(), *listed)))


def _prompt_count(share: Share, item: Item) -> int:
    return len(item.options) * len(option_orders(item, share.orders)) or 1


def _text_length(shares: Sequence[Share]) -> int:
    """Count the characters of the items' texts, with each text once."""
    texts = {text for share in shares for item in share.items for text in share.backend.template.values(item).values()}
    return sum(map(len, texts))


def _reasoning_tokens(shares: Sequence[Share]) -> int:
    return sum((share.backend.reason or 0) * len(share.items) for share in shares)


def _question_count(shares: Sequence[Share]) -> int:
    """Return how many places in a queue the shares of one pass take."""
    reasoning = 0 if shares[0].backend.origin.endpoint else _reasoning_tokens(shares)
    prompts = sum(_prompt_count(share, item) for share in shares for item in share.items)
    return prompts + _text_length(shares) // _CHARACTERS_PER_QUESTION + reasoning // _REASONING_PER_QUESTION
