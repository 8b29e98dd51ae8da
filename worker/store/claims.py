"""The worker's side of a job: an atomic claim, a lease that it renews, and a token that fences its writes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue
from sqlalchemy import ColumnElement, select, update

from nasa.schemas.job_requests import TYPES
from nasa.schemas.jobs import JobError, JobProgress
from worker.settings import Settings
from worker.store.content_store import Staged
from worker.store.database import Database
from worker.store.events import change, ending
from worker.store.tables import jobs

_QUEUED = {"status": "queued", "lease_until": None, "progress": None}


@dataclass(frozen=True)
class Claim:
    id: str
    token: int
    spec: dict[str, JsonValue]
    served: bool
    journal: str | None
    target: str | None = None
    origin: dict[str, JsonValue] | None = None


class Claims:
    """A method that returns a bool says whether the claim still held. If not, it changed nothing."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._attempts = database, settings.max_attempts
        self._lease = database.now + settings.lease_seconds

    def claim(self, types: Collection[str] = TYPES) -> Claim | None:
        """Take the oldest queued job of the highest priority."""
        queued = select(
            jobs.c.id, jobs.c.token + 1, jobs.c.spec, jobs.c.served, jobs.c.journal, jobs.c.target, jobs.c.origin
        )
        queued = queued.where(jobs.c.status == "queued", jobs.c.type.in_(list(types)))
        first = queued.order_by(jobs.c.priority.desc(), jobs.c.created_at, jobs.c.id).limit(1)
        with self._database.write() as connection:
            if (row := connection.execute(first.with_for_update(skip_locked=True)).first()) is None:
                return None
            claim, times = Claim(*row), {"lease_until": self._lease, "started_at": self._database.now}
            running = {"status": "running", "token": claim.token, "attempts": jobs.c.attempts + 1}
            change(connection, jobs.c.id == claim.id, **running, **times)
        return claim

    def renew(self, claim: Claim, progress: JobProgress | None = None) -> bool:
        if progress:
            return self._change(claim, lease_until=self._lease, progress=progress.model_dump())
        return self._update(claim, lease_until=self._lease)

    def keep_journal(self, claim: Claim, file: str) -> bool:
        return self._update(claim, journal=file)

    def succeed(self, claim: Claim, result: dict[str, JsonValue], delta: Staged | None) -> bool:
        """The result and its delta appear together, or not at all."""
        done = ending("succeeded", self._database.now)
        with self._database.write() as connection:
            held = bool(change(connection, _held(claim), result=result, error=None, progress=None, **done))
            if held and delta:
                delta.publish(connection)
        return held

    def fail(self, claim: Claim, error: JobError) -> bool:
        return self._change(claim, error=error.model_dump(), **ending("failed", self._database.now))

    def retry(self, claim: Claim, error: JobError) -> bool:
        """Queue the job again, or fail it if that was its last attempt."""
        return bool(self._retry(_held(claim), error))

    def hand_back(self, claim: Claim) -> bool:
        """Queue the job again because this worker is stopping. That is no fault of the job, so it costs no attempt."""
        return self._change(claim, attempts=jobs.c.attempts - 1, **_QUEUED)

    def sweep(self) -> list[str]:
        """Take jobs back from workers that have stopped renewing their leases, and return their ids."""
        lost = JobError(type="worker_lost", message="The worker stopped answering while it ran this job.")
        expired = select(jobs.c.id).where(jobs.c.status == "running", jobs.c.lease_until < self._database.now)
        return self._retry(jobs.c.id.in_(expired.with_for_update(skip_locked=True).correlate(None)), lost)

    def _retry(self, which: ColumnElement[bool], error: JobError) -> list[str]:
        spent, failed = jobs.c.attempts >= self._attempts, ending("failed", self._database.now)
        with self._database.write() as connection:
            ended = change(connection, which & spent, error=error.model_dump(), **failed)
            return ended + change(connection, which & ~spent, error=error.model_dump(), **_QUEUED)

    def _change(self, claim: Claim, **values: Any) -> bool:
        with self._database.write() as connection:
            return bool(change(connection, _held(claim), **values))

    def _update(self, claim: Claim, **values: Any) -> bool:
        """A change that is no event."""
        with self._database.write() as connection:
            return connection.execute(update(jobs).where(_held(claim)).values(**values)).rowcount > 0


def _held(claim: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == claim.id) & (jobs.c.token == claim.token) & (jobs.c.status == "running")
