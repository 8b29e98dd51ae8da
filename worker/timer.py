"""Repeating work on a thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from worker.errors import StoreError

_log = logging.getLogger(__name__)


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
