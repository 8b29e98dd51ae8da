"""One attempt at a job: it runs the job in a child process, enforces the time-out and records how it ended."""

import logging
import math
import threading
import time
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy.exc import SQLAlchemyError
from tenacity import Retrying, retry_if_exception, stop_after_delay, stop_when_event_set, wait_fixed

from nasa.core.errors import NasaError, OptionError, error_type, explain
from nasa.core.files import cause_of
from worker.child_process import ChildProcess
from worker.heartbeat import Heartbeat
from worker.messages import JobInput, JobMessage, failure, unrecordable
from worker.resolve import fetch_job_input
from worker.slots import Slot
from worker.store import Store
from worker.store.claims import Claim
from worker.store.content_store import StagedFile
from worker.store.database import is_outage
from worker.store.files import export_key, journal_folder

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
_STOPPING_SECONDS = 5
"""How long a worker that is stopping waits for the database. After that, the lease gives the job back."""


class Attempt:
    def __init__(self, store: Store, claim: Claim, stopping: threading.Event, slot: Slot) -> None:
        """Prepare an attempt whose process runs in `slot`. Setting `stopping` requeues the job."""
        self._store = store
        self._claims = store.claims
        self._claim = claim
        self._stopping = stopping
        self._slot = slot
        self._journal_mtime: int | None = None
        self._persist = Retrying(
            retry=retry_if_exception(is_outage),
            wait=wait_fixed(0.5),
            stop=stop_after_delay(store.settings.lease_seconds)
            | (stop_when_event_set(stopping) & stop_after_delay(_STOPPING_SECONDS)),
            reraise=True,
        )
        """Calls a `Claims` method, retrying through a short database outage. The token makes a repeat harmless."""
        self.needs_backoff = False
        """Whether the attempt met a fault of this machine or its storage, which the next job would meet too."""

    def run(self) -> None:
        with closing(Heartbeat(self._store, self._claim)) as heartbeat:
            try:
                with self._store.scratch.folder() as folder:
                    self._supervise(self._fetch_input(folder), heartbeat)
            except NasaError as error:
                self._record(failure(error_type(error), str(error)))
            except OSError as error:
                self.needs_backoff = True
                message = f"The worker cannot use its storage: {cause_of(error)}."
                self._record(failure("storage_error", message, retryable=True))
            except Exception as error:
                if is_outage(error):  # the lease gives the job another attempt
                    raise
                _log.exception("The worker failed")
                message = f"The worker failed on this job with {type(error).__name__}. Its log has the details."
                self._record(failure("worker_error", message, retryable=True))
        if self._claim.journal or self._journal_mtime:
            self._store.pending.discard_unless_recorded(journal_folder(self._claim.id))

    def _fetch_input(self, folder: Path) -> JobInput:
        """Fetch the job's input. An earlier release may have stored a request that cannot be read or passed on."""
        try:
            job = fetch_job_input(self._store, self._claim, folder)
            JobInput.model_validate_json(job.model_dump_json())
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else "it holds text that is not valid Unicode"
            raise OptionError(f"The job's stored request is not valid: {cause}. Submit it again.") from error
        return job

    def _supervise(self, job: JobInput, heartbeat: Heartbeat) -> None:
        self._fetch_journal(job.journal)
        limit = min(job.spec.timeout_seconds or math.inf, self._store.settings.job_timeout_seconds)
        deadline = time.monotonic() + limit
        next_upload = 0.0

        with closing(ChildProcess(job, self._slot)) as child:
            while not child.ended.wait(_POLL_SECONDS):
                heartbeat.progress = child.progress
                if time.monotonic() > next_upload:  # a journal that keeps growing takes a tenth of the time at most
                    start = time.monotonic()
                    self._store_journal(job.journal)
                    next_upload = start + 10 * (time.monotonic() - start)
                if heartbeat.lost.is_set() or self._stopping.is_set() or time.monotonic() > deadline:
                    break
            ended = child.ended.is_set()

        if outcome := child.outcome:
            self.needs_backoff = outcome.retryable
            self._store_output(job, outcome)
        elif heartbeat.lost.is_set():
            _log.info("Job given up, since it is no longer this worker's")
        elif self._stopping.is_set():  # the process may have ended too, since a whole container's signal reaches it
            self._store_journal(job.journal)
            self._persist(self._claims.release, self._claim)
            _log.info("Job handed back")
        elif ended:
            self._store_journal(job.journal)
            self._record(child.exit_failure())
        else:
            self._record(failure("timeout", f"The job ran past its limit of {limit:g} seconds."))

    def _store_output(self, job: JobInput, outcome: JobMessage) -> None:
        """Record the outcome, with the delta or the file that the job wrote."""
        result = outcome.result
        if outcome.error or result is None:
            self._record(outcome, job.rows if result else None)
        elif job.spec.type in ("align", "refit"):
            delta = self._store.deltas.stage(job.out, "the new delta")
            self._record(outcome, job.rows, delta)
            self._store.deltas.discard_unpublished(delta)
        elif job.spec.type in ("export", "decide"):
            described = file if isinstance(file := result.get("file"), dict) else result
            described["path"] = f"/v1/jobs/{self._claim.id}/content"
            key = export_key(self._claim.id, self._claim.token)
            with self._store.pending.changing(key):
                self._store.files.put_with_checksum(key, job.out)
                self._record(outcome, job.rows if job.spec.type == "decide" else None)
        else:
            self._record(outcome, job.rows)

    def _record(self, outcome: JobMessage, rows: Path | None = None, delta: StagedFile | None = None) -> None:
        if error := outcome.error:
            if outcome.retryable:
                self._persist(self._claims.retry, self._claim, error)
            else:
                self._persist(self._claims.fail, self._claim, error, outcome.result, rows)
            _log.warning("Attempt failed", extra={"cause": error.type})  # the message may quote the user's data
            return
        try:
            if self._persist(self._claims.succeed, self._claim, outcome.result, delta, rows):
                _log.info("Job succeeded")
        except (SQLAlchemyError, ValueError, OverflowError, MemoryError) as refusal:
            if is_outage(refusal):
                raise
            self._record(unrecordable(refusal))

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
                with self._store.pending.changing(file):
                    self._store.files.put(file, path)
            except SQLAlchemyError:  # the job goes on through a short outage, and stores its next journal
                _log.warning("The journal could not be stored", extra={"cause": "the database does not answer"})
            except OSError as error:  # a lost journal only makes a retry slower
                _log.warning("The journal could not be stored", extra={"cause": cause_of(error)})
            else:
                self._persist(self._claims.set_journal, self._claim, file)
