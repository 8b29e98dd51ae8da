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
    """Call `work` on a thread every `seconds` until the block ends. A store outage is logged, not raised."""
    stopped = threading.Event()

    def loop() -> None:
        while not stopped.is_set():
            try:
                work()
            except (SQLAlchemyError, StoreError, OSError) as error:
                _log.warning("The store does not answer", extra={"cause": str(getattr(error, "orig", error))})
            stopped.wait(seconds)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
