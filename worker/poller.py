"""The embedded worker: a thread that looks for jobs, where there is no broker to wake one."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from worker.runner import Runner
from worker.store import Store

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5


@contextmanager
def polling(store: Store) -> Iterator[None]:
    """Run jobs for the length of the block. One that is running at its end goes back in the queue."""
    stopping = threading.Event()
    thread = threading.Thread(target=_poll, args=(store, stopping), name="poller", daemon=True)
    store.files.sweep()
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _poll(store: Store, stopping: threading.Event) -> None:
    runner = Runner(store, stopping)
    while not stopping.wait(_POLL_SECONDS):
        try:
            store.claims.sweep()
            runner.drain()
        except Exception:  # the lease gives the job another attempt, so the loop must go on
            _log.exception("The worker failed, and will try again")
            stopping.wait(store.settings.lease_seconds / 12)
