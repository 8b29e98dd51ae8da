"""Keeping the interpreter's own pauses away from requests."""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from worker.timer import every

_TRY_SECONDS = 30
_LONGEST_WAIT = 3600
_NEVER = 2**30


@contextmanager
def short_pauses(quiet: Callable[[], bool]) -> Iterator[None]:
    """For the length of the block, which begins once the models are loaded.

    A full collection would walk all of torch and transformers, so those are frozen. It would also walk every waiting
    request, for over 100 ms when the queue is full, so it runs only when `quiet`, or after an hour without a chance.
    And after each write to a socket, the HTTP thread would wait 5 ms for the model's thread to give the interpreter up.
    """
    thresholds, interval, last = gc.get_threshold(), sys.getswitchinterval(), time.monotonic()

    def collect() -> None:
        nonlocal last
        if quiet() or time.monotonic() - last > _LONGEST_WAIT:
            gc.collect()
            last = time.monotonic()

    gc.collect()
    gc.freeze()
    gc.set_threshold(*thresholds[:2], _NEVER)
    sys.setswitchinterval(0.0005)
    try:
        with every(_TRY_SECONDS, collect):
            yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
