"""Dynamic batching. Requests that arrive while the model is busy run together next, so none waits on a timer.

Short requests go first, and also between the packs of a long one. A long one is passed by at most its own cost in
other work before it begins, so it is never starved.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nasa.core.progress import Tick, silent
from worker.errors import OverloadedError

P = TypeVar("P")
A = TypeVar("A")
Run = Callable[[Sequence[P], Tick], Sequence[A]]
"""Answers prompts. It calls the tick whenever the model is free for other work."""
_MAX_QUESTIONS = 64
"""In one batch, unless one request alone has more. Nobody in a batch is answered before all are."""
_MAX_TOKENS = 8192
_LONG = 1024
"""A request of more tokens runs alone."""


@dataclass(frozen=True, eq=False)
class _Request(Generic[P, A]):
    run: Run[P, A]
    prompts: Sequence[P]
    tokens: int
    due: int
    """The tokens that the batcher had taken on when it came, and its own."""
    answers: Future[Sequence[A]] = field(default_factory=Future)


class Batcher(Generic[P, A]):
    """One thread runs the batches. Requests share one if they have the same `run`."""

    def __init__(self, capacity: int, observe: Callable[[int], object] = bool) -> None:
        """`observe` is told the size of each batch."""
        self._capacity, self._observe, self.admitted = capacity, observe, 0
        self._waiting: list[_Request[P, A]] = []
        self._changed = threading.Condition()
        self._closed, self._taken = False, 0
        self._thread = threading.Thread(target=self._loop, name="batcher", daemon=True)
        self._thread.start()

    @contextmanager
    def admit(self, questions: int) -> Iterator[None]:
        """Hold room for a request before any work is spent on it. An idle server takes one of any size."""
        with self._changed:
            if self.admitted and self.admitted + questions > self._capacity:
                raise OverloadedError(f"{self.admitted} questions are already waiting. Try again in a moment.")
            self.admitted += questions
        try:
            yield
        finally:
            with self._changed:
                self.admitted -= questions

    def submit(self, run: Run[P, A], prompts: Sequence[P], tokens: int) -> Future[Sequence[A]]:
        """Cancelling the future drops the work, if it has not begun."""
        with self._changed:
            self._waiting.append(request := _Request(run, prompts, tokens, self._taken + tokens))
            self._changed.notify()
        return request.answers

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _loop(self) -> None:
        while self._waiting or not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
            self._serve(only_short=False)

    def _between_packs(self, done: int, total: int) -> None:
        if 0 < done < total:
            self._serve(only_short=True)

    def _serve(self, *, only_short: bool) -> None:
        batch = self._next(only_short)
        if wanted := [request for request in batch if request.answers.set_running_or_notify_cancel()]:
            self._observe(sum(len(request.prompts) for request in wanted))
            self._run(wanted)

    def _next(self, only_short: bool) -> list[_Request[P, A]]:
        with self._changed:
            waiting = sorted((own for own in self._waiting if not own.answers.cancelled()), key=lambda own: own.due)
            batch, self._waiting, questions, tokens = list[_Request[P, A]](), [], 0, 0
            for own in waiting:
                room = questions + len(own.prompts) <= _MAX_QUESTIONS and tokens + own.tokens <= _MAX_TOKENS
                if batch:
                    joins = room and own.run == batch[0].run and max(own.tokens, batch[0].tokens) <= _LONG
                else:
                    joins = own.tokens <= _LONG or not only_short
                (batch if joins else self._waiting).append(own)
                if joins:
                    questions, tokens = questions + len(own.prompts), tokens + own.tokens
            self._taken += tokens
            return batch

    def _run(self, batch: Sequence[_Request[P, A]]) -> None:
        tick = self._between_packs if batch[0].tokens > _LONG else silent
        try:
            answers = batch[0].run([prompt for request in batch for prompt in request.prompts], tick)
        except Exception as error:
            if len(batch) == 1:
                batch[0].answers.set_exception(error)
                return
        else:
            start = 0
            for request in batch:
                request.answers.set_result(answers[start : (start := start + len(request.prompts))])
            return
        for request in batch:  # each on its own, so that only the one at fault fails
            self._run([request])
