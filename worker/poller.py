"""The work that runs on a timer: looking for jobs, and sweeping up after lost workers."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy.exc import SQLAlchemyError

from worker.errors import StoreError
from worker.runner import Runner
from worker.store import Store
from worker.store.events import journals

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
ALIVE = "alive"
"""A file in NASA_HOME that each sweep touches, for a container's health check."""


@contextmanager
def polling(store: Store, runner: Runner) -> Iterator[None]:
    """Run jobs for the length of the block. One that is running at its end goes back in the queue.

    With a broker this is only the fallback for a wake-up that was lost, and looks less often.
    """
    seconds = store.settings.sweep_seconds if store.settings.broker_url else _POLL_SECONDS
    with ExitStack() as stack:
        for _ in range(runner.slots):
            stack.enter_context(every(seconds, runner.drain))
        stack.callback(runner.stop)
        yield


@contextmanager
def sweeping(store: Store) -> Iterator[None]:
    def sweep() -> None:
        for id_ in store.claims.sweep():
            _log.warning("A job's lease ran out", extra={"job": id_})
            if not store.jobs.is_open(id_):
                store.files.discard(journals(id_))
        store.scratch.sweep()
        (store.settings.home / ALIVE).touch()

    with every(store.settings.sweep_seconds, sweep):
        yield


@contextmanager
def every(seconds: float, work: Callable[[], None]) -> Iterator[None]:
    """Repeat some work on a thread for the length of the block. It outlasts an outage of the store."""
    over = threading.Event()

    def loop() -> None:
        while not over.is_set():
            try:
                work()
            except (SQLAlchemyError, StoreError, OSError) as error:
                _log.warning("The store does not answer", extra={"cause": str(getattr(error, "orig", error))})
            over.wait(seconds)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
