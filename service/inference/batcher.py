"""Dynamic batching. Requests that arrive while the model is busy run together next, so none waits on a timer."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from worker.errors import OverloadedError

P = TypeVar("P")
A = TypeVar("A")
_MOST_QUESTIONS = 64
"""In one batch, unless one request alone has more. Nobody in a batch is answered before all are."""


@dataclass(frozen=True, eq=False)
class _Request(Generic[P, A]):
    run: Callable[[Sequence[P]], Sequence[A]]
    prompts: Sequence[P]
    answers: Future[Sequence[A]] = field(default_factory=Future)


class Batcher(Generic[P, A]):
    """One thread runs the batches. Requests share one if they have the same `run`."""

    def __init__(self, capacity: int, observe: Callable[[int], object] = bool) -> None:
        """`observe` is told the size of each batch."""
        self._capacity, self._observe, self.admitted = capacity, observe, 0
        self._waiting: deque[_Request[P, A]] = deque()
        self._changed = threading.Condition()
        self._closed = False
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

    def submit(self, run: Callable[[Sequence[P]], Sequence[A]], prompts: Sequence[P]) -> Future[Sequence[A]]:
        """Cancelling the future drops the work, if it has not begun."""
        request = _Request(run, prompts)
        with self._changed:
            self._waiting.append(request)
            self._changed.notify()
        return request.answers

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _loop(self) -> None:
        while self._waiting or not self._closed:
            if wanted := [request for request in self._next() if request.answers.set_running_or_notify_cancel()]:
                self._observe(sum(len(request.prompts) for request in wanted))
                self._run(wanted)

    def _next(self) -> list[_Request[P, A]]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            batch: list[_Request[P, A]] = []
            others: deque[_Request[P, A]] = deque()
            size = 0
            for request in self._waiting:
                if request.answers.cancelled():
                    continue
                if not batch or (request.run == batch[0].run and size + len(request.prompts) <= _MOST_QUESTIONS):
                    batch.append(request)
                    size += len(request.prompts)
                else:
                    others.append(request)
            self._waiting = others
            return batch

    def _run(self, batch: Sequence[_Request[P, A]]) -> None:
        try:
            answers = batch[0].run([prompt for request in batch for prompt in request.prompts])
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
