"""Dynamic batching. Requests that arrive while the model is busy run together next, so none waits on a timer.

Callers take turns. Among one caller's requests the short ones go first, and a long one is overtaken by at most its own
number of tokens before it begins, so it is never starved.

A batch pauses, at any layer, for a caller that has far less work than its own, and a long request pauses for short
ones. It lends each caller no more time than it has had itself.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from nasa.core.runs import Tick, cancellable, interruptible, urgent_work
from nasa.predictor import Encoded, Predictor
from nasa.reports.answers import AnyAnswer
from worker.timer import surviving

Asked = Sequence[tuple[Predictor, Encoded]]
Answers = Sequence[AnyAnswer]
Run = Callable[[Asked, Tick], Answers]
"""A function that answers prompts, and calls its `Tick` whenever the model is free for other work."""
_MAX_QUESTIONS = 64
"""The most questions in a batch, unless one request alone has more. A whole batch is answered at once."""
_MAX_TOKENS = 8192
_MAX_SHORT = 1024
"""The number of tokens above which a request is long, and runs alone."""
_HEAVIER = 4
"""A caller with this many times another's unanswered tokens shares no batch with it, and makes way for it."""
_MAX_PAUSED = 3
"""The most batches that are paused at once. Each keeps one layer's activations."""
_ADVANCE_SECONDS = 1
"""The time that a batch lends to a caller before it has had any itself."""


@dataclass(frozen=True, eq=False)
class _Request:
    run: Run
    prompts: Asked
    tokens: int
    caller: Hashable
    deadline: int
    """The request's place in the queue: the tokens that were scheduled before it arrived, plus its own."""
    answers: Future[Answers] = field(default_factory=Future)
    """The future is never marked as running, so that its caller can cancel it at any time."""

    @property
    def is_long(self) -> bool:
        return self.tokens > _MAX_SHORT


class _Running:
    """A batch that has begun, and the time that it has lent."""

    def __init__(self, batch: Sequence[_Request], depth: int) -> None:
        self.callers = {request.caller for request in batch}
        self.is_long = batch[0].is_long
        self.depth = depth
        self._start = time.monotonic()
        self._lent = defaultdict[Hashable, float](float)

    def can_lend(self, caller: Hashable) -> bool:
        return self._lent[caller] <= time.monotonic() - self._start + _ADVANCE_SECONDS

    def lend(self, batch: Sequence[_Request], seconds: float) -> None:
        self._start += seconds
        for caller in {request.caller for request in batch}:
            self._lent[caller] += seconds


class Batcher:
    """Runs batches on one thread. Requests can share a batch if they have the same `run` function."""

    def __init__(self, observe: Callable[[int], object]) -> None:
        """Start the thread. `observe` gets each batch's size."""
        self._observe = observe
        self._waiting: list[_Request] = []
        self._loads = Counter[Hashable]()
        """Each caller's tokens that are waiting or being answered."""
        self._last_turns = Counter[Hashable]()
        self._changed = threading.Condition()
        self._closed = False
        self._scheduled_tokens = 0
        self._thread = threading.Thread(target=self._loop, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, run: Run, prompts: Asked, tokens: int, caller: Hashable = None) -> Future[Answers]:
        """Queue prompts, and return a future of their answers. Cancelling it drops the work, even once it has begun."""
        with self._changed:
            self._waiting.append(request := _Request(run, prompts, tokens, caller, self._scheduled_tokens + tokens))
            self._loads[caller] += tokens
            request.answers.add_done_callback(partial(self._unload, caller, tokens))
            self._changed.notify()
        return request.answers

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _unload(self, caller: Hashable, tokens: int, _: object) -> None:
        with self._changed:
            self._loads -= Counter({caller: tokens})

    def _loop(self) -> None:
        while self._waiting or not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
            with surviving("batcher"):
                self._run(self._take(lambda _: True), 0)

    def _is_heavier(self, caller: Hashable, other: Hashable) -> bool:
        return self._loads[caller] >= _HEAVIER * self._loads[other]

    def _take(self, may_run: Callable[[_Request], bool]) -> list[_Request]:
        """Take the next batch off the queue."""
        batch: list[_Request] = []
        questions = 0
        tokens = 0
        with self._changed:
            waiting = [one for one in self._waiting if not one.answers.cancelled()]
            self._waiting = []
            for request in sorted(waiting, key=lambda one: (self._last_turns[one.caller], one.deadline)):
                fits = questions + len(request.prompts) <= _MAX_QUESTIONS and tokens + request.tokens <= _MAX_TOKENS
                if (not batch or (fits and self._can_share(batch[0], request))) and may_run(request):
                    batch.append(request)
                    questions += len(request.prompts)
                    tokens += request.tokens
                else:
                    self._waiting.append(request)
            self._scheduled_tokens += tokens
            for request in batch:
                self._last_turns[request.caller] = self._scheduled_tokens
        return batch

    def _can_share(self, one: _Request, other: _Request) -> bool:
        is_uneven = self._is_heavier(one.caller, other.caller) or self._is_heavier(other.caller, one.caller)
        return not (is_uneven or one.is_long or other.is_long) and one.run == other.run

    def _interruption(self, running: _Running) -> Callable[[], None] | None:
        """Return a function that runs the batch which a running one must make way for, if one is waiting."""
        with self._changed:
            heaviest = max(running.callers, key=self._loads.__getitem__)
            callers = [one for one in self._loads if running.can_lend(one) and not self._is_heavier(one, heaviest)]
            lighter = {one for one in callers if self._is_heavier(heaviest, one)}

            def is_urgent(request: _Request) -> bool:
                is_shorter = running.is_long and not request.is_long
                return request.caller in lighter or (is_shorter and request.caller in callers)

            if running.depth == _MAX_PAUSED or not (lighter or running.is_long):
                return None
            if not any(map(is_urgent, self._waiting)):
                return None

        def interrupt() -> None:
            start = time.monotonic()
            self._run(batch := self._take(is_urgent), running.depth + 1)
            running.lend(batch, time.monotonic() - start)

        return interrupt

    def _run(self, batch: Sequence[_Request], depth: int) -> None:
        if not batch:
            return
        prompts = [prompt for request in batch for prompt in request.prompts]
        try:
            with (
                cancellable(lambda: all(request.answers.cancelled() for request in batch)),
                interruptible(partial(self._interruption, _Running(batch, depth))),
            ):
                answers = batch[0].run(prompts, _between_passes)
        except Exception as error:
            if len(batch) == 1:
                with suppress(InvalidStateError):  # the caller has left
                    batch[0].answers.set_exception(error)
                return
        else:
            unsent = iter(answers)
            for request in batch:
                with suppress(InvalidStateError):
                    request.answers.set_result(list(islice(unsent, len(request.prompts))))
            self._observe(len(prompts))
            return
        for request in batch:  # each on its own, so that only the one at fault fails
            if not request.answers.cancelled():
                self._run([request], depth)


def _between_passes(done: int, total: int) -> None:
    """Make way in the work that cannot pause within a pass: generation, and transformers' plain forward pass."""
    if 0 < done < total and (work := urgent_work()):
        work()
