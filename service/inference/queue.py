"""A bounded queue of questions, with threads for the work that they need."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from nasa.core.runs import cancellable
from worker.errors import OverloadedError
from worker.fair_share import has_room

T = TypeVar("T")


class QuestionQueue:
    """The local models share one queue. Each endpoint has its own, so that one which hangs holds up no other model.

    Only the event loop admits questions and runs work.
    """

    def __init__(self, capacity: int, threads: int, state: str) -> None:
        """`state` is what a refusal says of the admitted questions."""
        self.admitted = 0
        self._held = Counter[Hashable]()
        self._capacity = capacity
        self._state = state
        self._threads = ThreadPoolExecutor(threads, "questions")

    @contextmanager
    def admit(self, questions: int, caller: Hashable) -> Iterator[None]:
        """Reserve capacity before any work is spent on a request. A caller's first one may have any size."""
        own = self._held[caller]
        if not has_room(self._held, caller, questions, self._capacity):
            whose = "" if own == self.admitted else f", and {own} of them are this key's"
            raise OverloadedError(f"{self.admitted} questions are {self._state}{whose}. Try again in a moment.")
        self.admitted += questions
        self._held[caller] += questions
        try:
            yield
        finally:
            self.admitted -= questions
            self._held -= Counter({caller: questions})

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do work on a thread. Cancelling this drops what is left of it."""
        finished = threading.Event()
        try:
            done = self._threads.submit(copy_context().run, cancellable(finished.is_set)(work), *arguments)
            return await asyncio.wrap_future(done)
        finally:
            finished.set()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
