"""Renewing a lease from a thread of its own, so that a slow transfer cannot lose it."""

import threading
import time
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from nasa.schemas.jobs import JobProgress
from worker.store import Store
from worker.store.claims import Claim

_MAX_SECONDS_BETWEEN = 0.5
"""A heartbeat also carries progress and finds out about a cancel, so it is more frequent than the lease needs."""
_STEPS_SHOWN = 25
"""For each stage. Every step that is shown is a stored event."""


class Heartbeat:
    def __init__(self, store: Store, claim: Claim) -> None:
        self.progress = JobProgress(stage="Starting", done=0, total=0)
        self.lost = threading.Event()
        """The job was cancelled or taken away, or the database has not answered for a whole lease."""
        self._claims, self._claim, self._lease = store.claims, claim, store.settings.lease_seconds
        self._over, self._thread = threading.Event(), threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def _beat(self) -> None:
        renewed, shown = time.monotonic(), None
        while not self._over.wait(min(self._lease / 6, _MAX_SECONDS_BETWEEN)) and not self.lost.is_set():
            progress = self.progress
            step = progress.stage, progress.done * _STEPS_SHOWN // max(progress.total, 1)
            try:
                held = self._claims.renew(self._claim, progress if step != shown else None)
                renewed, shown = time.monotonic(), step
            except SQLAlchemyError:
                held = time.monotonic() - renewed < self._lease
            if not held:
                self.lost.set()
