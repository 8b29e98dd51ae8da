"""The worker's side of a job: an atomic claim, a lease that it renews, and a token that fences its writes."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue
from sqlalchemy import Update, func, select, update

from nasa.schemas.jobs import JOB_TYPES, JobError, JobProgress
from worker.settings import Settings
from worker.store.content_store import StagedFile
from worker.store.database import NOW, Database
from worker.store.job_rows import insert_rows
from worker.store.jobs import ENDED, change_jobs
from worker.store.summaries import summary_columns
from worker.store.tables import jobs

_QUEUED: dict[str, Any] = {"status": "queued", "lease_until": None, "progress": None}
_begun = jobs.alias("begun")
_LAST_TURN = func.coalesce(
    select(func.max(_begun.c.started_at)).where(_begun.c.caller == jobs.c.caller).scalar_subquery(), 0
)


class Claim(NamedTuple):
    id: str
    token: int
    spec: dict[str, JsonValue]
    served: bool
    journal: str | None
    target: str | None
    origin: dict[str, JsonValue] | None


@dataclass
class Claims:
    """Workers' writes to jobs. A method that returns False found the claim lost, and changed nothing."""

    _database: Database
    _settings: Settings

    def claim(self, types: Collection[str] = JOB_TYPES) -> Claim | None:
        """Take a queued job of the highest priority: the oldest of the caller whose last one began longest ago."""
        queued = select(jobs).filter_by(status="queued").where(jobs.c.type.in_(types))
        first = queued.order_by(jobs.c.priority.desc(), _LAST_TURN, jobs.c.created_at, jobs.c.id).limit(1)
        with self._database.write() as connection:
            if not (job := connection.execute(first.with_for_update(skip_locked=True)).first()):
                return None
            claim = Claim(job.id, job.token + 1, job.spec, job.served, job.journal, job.target, job.origin)
            change_jobs(
                connection,
                update(jobs).filter_by(id=job.id),
                status="running",
                token=claim.token,
                attempts=job.attempts + 1,
                lease_until=NOW + self._settings.lease_seconds,
                started_at=NOW,
            )
        return claim

    def renew(self, claim: Claim, progress: JobProgress | None = None) -> bool:
        expiry = NOW + self._settings.lease_seconds
        if progress:
            return self._change(claim, lease_until=expiry, progress=progress.model_dump())
        return self._database.execute(_held(claim).values(lease_until=expiry))

    def set_journal(self, claim: Claim, file: str) -> bool:
        return self._database.execute(_held(claim).values(journal=file))

    def succeed(
        self, claim: Claim, result: dict[str, JsonValue], delta: StagedFile | None, rows: Path | None = None
    ) -> bool:
        """Store the job's result and rows, and publish its delta, all at once. An invalid result is a ValueError."""
        json.dumps(result, allow_nan=False, ensure_ascii=False).encode()  # refuse what the API could not send back
        done = ENDED | summary_columns(str(claim.spec["type"]), result)
        return self._change(claim, delta, rows, status="succeeded", result=result, error=None, progress=None, **done)

    def fail(
        self, claim: Claim, error: JobError, report: dict[str, JsonValue] | None = None, rows: Path | None = None
    ) -> bool:
        """End the job. `report` is that of an alignment which was refused as chance."""
        return self._change(
            claim, None, rows, error=error.model_dump(), result=report or None, status="failed", **ENDED
        )

    def retry(self, claim: Claim, error: JobError) -> bool:
        """Queue the job again, or fail it if that was its last attempt."""
        return bool(self._retry(_held(claim), error))

    def release(self, claim: Claim) -> bool:
        """Queue the job again because this worker is stopping. The attempt is not counted."""
        return self._change(claim, attempts=jobs.c.attempts - 1, **_QUEUED)

    def sweep(self) -> list[str]:
        """Take jobs back from workers that have stopped renewing their leases, and return their ids."""
        lost = JobError(type="worker_lost", message="The worker stopped answering while it ran this job.")
        expired = select(jobs.c.id).filter_by(status="running").where(jobs.c.lease_until < NOW)
        locked = expired.with_for_update(skip_locked=True).correlate(None)
        return self._retry(update(jobs).where(jobs.c.id.in_(locked)), lost)

    def _retry(self, which: Update, error: JobError) -> list[str]:
        which = which.values(error=error.model_dump())
        exhausted = jobs.c.attempts >= self._settings.max_attempts
        with self._database.write() as connection:
            failed = change_jobs(connection, which.where(exhausted), status="failed", **ENDED)
            return failed + change_jobs(connection, which.where(~exhausted), **_QUEUED)

    def _change(self, claim: Claim, staged: StagedFile | None = None, rows: Path | None = None, **values: Any) -> bool:
        """Update the job with an event, and add the `staged` file and the `rows` in the same transaction."""
        with self._database.write() as connection:
            held = bool(change_jobs(connection, _held(claim), **values))
            if held and staged:
                staged.publish(connection)
            if held and rows and rows.exists():
                insert_rows(connection, claim.id, rows)
        return held


def _held(claim: Claim) -> Update:
    """Return an update that changes nothing unless the claim still holds."""
    return update(jobs).filter_by(id=claim.id, token=claim.token, status="running")
