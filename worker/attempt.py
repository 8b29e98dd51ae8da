"""One attempt at a job. The supervisor owns its lease, its time-out and how it ends; a child does the work."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from pydantic import JsonValue
from sqlalchemy.exc import SQLAlchemyError

from nasa.core.errors import NasaError, error_type
from nasa.core.storage import cause_of
from nasa.schemas.jobs import JobError
from worker.child_process import Child
from worker.heartbeat import Heartbeat
from worker.messages import JobInput
from worker.resolve import order_for
from worker.store import Store
from worker.store.claims import Claim
from worker.store.files import exports, journals

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.1


class Attempt:
    def __init__(self, store: Store, claim: Claim, stopping: threading.Event, variables: Mapping[str, str]) -> None:
        """`variables` are set for the job's process."""
        self._store, self._claims, self._claim = store, store.claims, claim
        self._stopping, self._variables, self._heartbeat = stopping, variables, Heartbeat(store, claim)
        self._journal_stored: int | None = None
        self.troubled = False
        """It failed through a fault of this machine or its storage, which the next job would meet too."""

    def run(self) -> None:
        with self._heartbeat:
            try:
                with self._store.scratch.folder() as folder:
                    self._work(folder)
            except NasaError as error:
                self._end(self._claims.fail, error_type(error), str(error))
            except OSError as error:
                self.troubled = True
                self._end(self._claims.retry, "storage_error", f"The worker cannot use its storage: {cause_of(error)}.")
        if self._claim.spec["type"] == "align" and not self._store.jobs.is_open(self._claim.id):
            self._store.files.discard(journals(self._claim.id))

    def _work(self, folder: Path) -> None:
        order = order_for(self._store, self._claim, folder)
        self._fetch_journal(order.journal)
        limit = min(order.spec.timeout_seconds or float("inf"), self._store.settings.job_timeout_seconds)
        deadline = time.monotonic() + limit
        with Child(order, self._variables) as child:
            while not child.ended.wait(_TICK_SECONDS):
                self._heartbeat.progress = child.progress
                self._store_journal(order.journal)
                if self._heartbeat.lost.is_set() or self._stopping.is_set() or time.monotonic() > deadline:
                    break
            else:
                if child.last or not self._stopping.is_set():  # a signal to a whole container reaches the child too
                    return self._record(order, child)
        if self._heartbeat.lost.is_set():
            return _log.info("Job given up, since it is no longer this worker's")
        if self._stopping.is_set():
            self._persist(partial(self._claims.hand_back, self._claim))
            return _log.info("Job handed back")
        return self._end(self._claims.fail, "timeout", f"The job ran past its limit of {limit:g} seconds.")

    def _record(self, order: JobInput, child: Child) -> None:
        if child.last is None:
            self._store_journal(order.journal)
            return self._end(self._claims.retry, *child.cause_of_death)
        if child.last.error:
            self.troubled = child.last.passing
            return self._end(self._claims.retry if self.troubled else self._claims.fail, *child.last.error)
        if order.spec.type == "export":
            return self._store_export(order.out, child.last.result or {})
        delta = self._store.deltas.stage(order.out, "the new delta") if order.spec.type == "align" else None
        if self._persist(partial(self._claims.succeed, self._claim, child.last.result or {}, delta)):
            _log.info("Job succeeded")
        return self._store.deltas.settle(delta) if delta else None

    def _store_export(self, archive: Path, result: dict[str, JsonValue]) -> None:
        file, path = f"{exports(self._claim.id)}/{self._claim.token}", f"/v1/jobs/{self._claim.id}/content"
        self._store.files.put(file, archive)
        if self._persist(partial(self._claims.succeed, self._claim, result | {"path": path}, None)):
            _log.info("Job succeeded")
        elif self._store.jobs.export_token(self._claim.id) != self._claim.token:
            self._store.files.discard(file)

    def _end(self, how: Callable[[Claim, JobError], bool], kind: str, message: str) -> None:
        self._persist(partial(how, self._claim, JobError(type=kind, message=message)))
        _log.warning("Attempt failed", extra={"cause": kind})  # the message may quote the user's data

    def _persist(self, write: Callable[[], bool]) -> bool:
        """Outlast a short outage of the database. The token makes a repeated write harmless."""
        deadline = time.monotonic() + self._store.settings.lease_seconds
        while True:
            try:
                return write()
            except SQLAlchemyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def _fetch_journal(self, path: Path) -> None:
        if self._claim.journal:
            try:
                self._journal_stored = self._store.files.fetch(self._claim.journal, path).stat().st_mtime_ns
            except FileNotFoundError:
                _log.warning("The journal is gone, so tuning starts over")

    def _store_journal(self, path: Path) -> None:
        if path.exists() and (version := path.stat().st_mtime_ns) != self._journal_stored:
            file = f"{journals(self._claim.id)}/{self._claim.token}"
            self._journal_stored = version
            try:
                self._store.files.put(file, path)
            except OSError as error:  # it costs only time, and only if there is a retry
                _log.warning("The journal could not be stored", extra={"cause": cause_of(error)})
            else:
                self._persist(partial(self._claims.keep_journal, self._claim, file))
