"""One attempt at a job: it runs the job in a child process, enforces the time-out and records how it ended."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TypeVarTuple

from pydantic import JsonValue
from sqlalchemy.exc import SQLAlchemyError

from nasa.core.errors import NasaError, error_type
from nasa.core.storage import cause_of
from nasa.schemas.jobs import JobError
from worker.child_process import ChildProcess
from worker.heartbeat import Heartbeat
from worker.messages import JobInput
from worker.resolve import fetch_job_input
from worker.store import Store
from worker.store.claims import Claim
from worker.store.files import export_folder, journal_folder

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
Args = TypeVarTuple("Args")


class Attempt:
    def __init__(self, store: Store, claim: Claim, stopping: threading.Event, variables: Mapping[str, str]) -> None:
        """Prepare an attempt whose process gets the environment `variables`. Setting `stopping` requeues the job."""
        self._store, self._claims, self._claim = store, store.claims, claim
        self._stopping, self._variables = stopping, variables
        self._journal_mtime: int | None = None
        self.needs_backoff = False
        """Whether the attempt met a fault of this machine or its storage, which the next job would meet too."""

    def run(self) -> None:
        with closing(Heartbeat(self._store, self._claim)) as heartbeat:
            try:
                with self._store.scratch.folder() as folder:
                    self._supervise(fetch_job_input(self._store, self._claim, folder), heartbeat)
            except NasaError as error:
                self._record_error(JobError(type=error_type(error), message=str(error)))
            except OSError as error:
                self.needs_backoff, message = True, f"The worker cannot use its storage: {cause_of(error)}."
                self._record_error(JobError(type="storage_error", message=message), retry=True)
        if self._claim.spec["type"] == "align" and not self._store.jobs.is_open(self._claim.id):
            self._store.files.discard(journal_folder(self._claim.id))

    def _supervise(self, job: JobInput, heartbeat: Heartbeat) -> None:
        self._fetch_journal(job.journal)
        limit = min(job.spec.timeout_seconds or float("inf"), self._store.settings.job_timeout_seconds)
        deadline = time.monotonic() + limit
        with closing(ChildProcess(job, self._variables)) as child:
            while not child.ended.wait(_POLL_SECONDS):
                heartbeat.progress = child.progress
                self._store_journal(job.journal)
                if heartbeat.lost.is_set() or self._stopping.is_set() or time.monotonic() > deadline:
                    break
            else:
                if child.outcome or not self._stopping.is_set():  # a signal to a whole container reaches the child too
                    return self._record_outcome(job, child)
        if heartbeat.lost.is_set():
            return _log.info("Job given up, since it is no longer this worker's")
        if self._stopping.is_set():
            self._persist(self._claims.release)
            return _log.info("Job handed back")
        return self._record_error(JobError(type="timeout", message=f"The job ran past its limit of {limit:g} seconds."))

    def _record_outcome(self, job: JobInput, child: ChildProcess) -> None:
        if child.outcome is None:
            self._store_journal(job.journal)
            return self._record_error(child.exit_error(), retry=True)
        if child.outcome.error:
            self.needs_backoff = child.outcome.retryable
            return self._record_error(child.outcome.error, retry=child.outcome.retryable)
        if job.spec.type == "export":
            return self._store_export(job.out, child.outcome.result or {})
        delta = self._store.deltas.stage(job.out, "the new delta") if job.spec.type == "align" else None
        if self._persist(self._claims.succeed, child.outcome.result or {}, delta):
            _log.info("Job succeeded")
        return self._store.deltas.discard_unpublished(delta) if delta else None

    def _store_export(self, archive: Path, result: dict[str, JsonValue]) -> None:
        file, path = f"{export_folder(self._claim.id)}/{self._claim.token}", f"/v1/jobs/{self._claim.id}/content"
        self._store.files.put(file, archive)
        if self._persist(self._claims.succeed, result | {"path": path}, None):
            _log.info("Job succeeded")
        elif self._store.jobs.export_token(self._claim.id) != self._claim.token:
            self._store.files.discard(file)

    def _record_error(self, error: JobError, *, retry: bool = False) -> None:
        self._persist(self._claims.retry if retry else self._claims.fail, error)
        _log.warning("Attempt failed", extra={"cause": error.type})  # the message may quote the user's data

    def _persist(self, write: Callable[[Claim, *Args], bool], *args: *Args) -> bool:
        """Call a `Claims` method, retrying through a short database outage. The token makes a repeat harmless."""
        deadline = time.monotonic() + self._store.settings.lease_seconds
        while True:
            try:
                return write(self._claim, *args)
            except SQLAlchemyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def _fetch_journal(self, path: Path) -> None:
        if self._claim.journal:
            try:
                self._journal_mtime = self._store.files.fetch(self._claim.journal, path).stat().st_mtime_ns
            except FileNotFoundError:
                _log.warning("The journal is gone, so tuning starts over")

    def _store_journal(self, path: Path) -> None:
        if path.exists() and (mtime := path.stat().st_mtime_ns) != self._journal_mtime:
            file = f"{journal_folder(self._claim.id)}/{self._claim.token}"
            self._journal_mtime = mtime
            try:
                self._store.files.put(file, path)
            except OSError as error:  # a lost journal only makes a retry slower
                _log.warning("The journal could not be stored", extra={"cause": cause_of(error)})
            else:
                self._persist(self._claims.set_journal, file)
