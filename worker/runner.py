"""The supervisor: it claims a job, runs it in a process of its own, and records how it ended."""

import logging
import threading
import time

from sqlalchemy.exc import SQLAlchemyError

from nasa.errors import NasaError, error_type
from worker.child import Child
from worker.orders import Order
from worker.resolve import order_for
from worker.specs import SPEC
from worker.store import Store
from worker.store.claims import Claim
from worker.store.jobs import JobError

_log = logging.getLogger(__name__)
_MOST_SECONDS_BETWEEN_BEATS = 0.5
"""A heartbeat also carries progress and finds out about a cancel, so it is more frequent than the lease needs."""


class Runner:
    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store, self._claims, self._stopping = store, store.claims, stopping
        self._lease = store.settings.lease_seconds

    def drain(self) -> None:
        """Run queued jobs, one at a time, until there is none or the worker is stopping."""
        while not self._stopping.is_set() and (claim := self._claims.claim()):
            _log.info("Running %s", claim.id)
            try:
                self._run(claim)
            except NasaError as error:
                self._claims.fail(claim, JobError(type=error_type(error), message=str(error)))
            except OSError as error:
                message = f"The worker could not read or write a file: {error.strerror}."
                self._claims.retry(claim, JobError(type="storage_error", message=message))

    def _run(self, claim: Claim) -> None:
        with self._store.files.scratch() as folder:
            order = order_for(self._store, SPEC.validate_python(claim.spec), folder / "delta.safetensors")
            with Child(order) as child:
                if self._watch(claim, child):
                    self._record(claim, order, child)

    def _watch(self, claim: Claim, child: Child) -> bool:
        """Renew the lease until the process ends. False if the job is no longer this worker's."""
        renewed = time.monotonic()
        while not child.ended.wait(min(self._lease / 6, _MOST_SECONDS_BETWEEN_BEATS)):
            if self._stopping.is_set():
                self._claims.hand_back(claim)
                return False
            try:
                if not self._claims.renew(claim, child.progress):
                    return False
                renewed = time.monotonic()
            except SQLAlchemyError:
                if time.monotonic() - renewed > self._lease:
                    raise
        return True

    def _record(self, claim: Claim, order: Order, child: Child) -> None:
        if child.last is None:
            self._claims.retry(claim, JobError(type="crashed", message=child.cause_of_death))
        elif child.last.error:
            self._claims.fail(claim, JobError(type=child.last.error[0], message=child.last.error[1]))
        else:
            made = self._store.deltas.stage(order.out, "the new delta")[1] if order.spec.type == "align" else None
            self._claims.succeed(claim, child.last.result or {}, made)
