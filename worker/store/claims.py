"""The worker's side of a job: an atomic claim, a lease that it renews, and a token that fences its writes."""

from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, Insert, select, update

from worker.settings import Settings
from worker.store.database import Database
from worker.store.deltas import publish
from worker.store.jobs import JobError, JobProgress
from worker.store.tables import jobs


@dataclass(frozen=True)
class Claim:
    id: str
    token: int
    spec: dict[str, JsonValue]


class Claims:
    """A method that returns a bool says whether the claim still held. If not, it changed nothing."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._attempts = database, settings.max_attempts
        self._lease = database.now + settings.lease_seconds

    def claim(self) -> Claim | None:
        """Take the oldest queued job."""
        queued = select(jobs.c.id).where(jobs.c.status == "queued").order_by(jobs.c.created_at, jobs.c.id).limit(1)
        with self._database.write() as connection:
            id_ = connection.scalar(queued.with_for_update(skip_locked=True))
            if id_ is None:
                return None
            taken = (
                update(jobs)
                .where(jobs.c.id == id_)
                .values(status="running", token=jobs.c.token + 1, attempts=jobs.c.attempts + 1)
                .values(lease_until=self._lease, started_at=self._database.now, progress=None)
            )
            return Claim(id_, *connection.execute(taken.returning(jobs.c.token, jobs.c.spec)).one())

    def renew(self, claim: Claim, progress: JobProgress | None) -> bool:
        return self._write(claim, lease_until=self._lease, progress=progress and progress.model_dump())

    def succeed(self, claim: Claim, result: dict[str, JsonValue], delta: Insert | None) -> bool:
        """The result and its delta appear together, or not at all."""
        with self._database.write() as connection:
            held = _change(connection, _held(claim), result=result, error=None, progress=None, **self._end("succeeded"))
            if held and delta is not None:
                publish(connection, delta)
        return held

    def fail(self, claim: Claim, error: JobError) -> bool:
        return self._write(claim, error=error.model_dump(), **self._end("failed"))

    def retry(self, claim: Claim, error: JobError) -> None:
        """Queue the job again, or fail it if that was its last attempt."""
        self._retry(_held(claim), error)

    def hand_back(self, claim: Claim) -> bool:
        """Queue the job again because this worker is stopping. That is no fault of the job, so it costs no attempt."""
        return self._write(claim, status="queued", attempts=jobs.c.attempts - 1, lease_until=None, progress=None)

    def sweep(self) -> None:
        """Take jobs back from workers that have stopped renewing their leases."""
        lost = JobError(type="worker_lost", message="The worker stopped answering while it ran this job.")
        self._retry((jobs.c.status == "running") & (jobs.c.lease_until < self._database.now), lost)

    def _retry(self, which: ColumnElement[bool], error: JobError) -> None:
        with self._database.write() as connection:
            spent = jobs.c.attempts >= self._attempts
            _change(connection, which & spent, error=error.model_dump(), **self._end("failed"))
            _change(connection, which, error=error.model_dump(), status="queued", lease_until=None, progress=None)

    def _write(self, claim: Claim, **values: Any) -> bool:
        with self._database.write() as connection:
            return _change(connection, _held(claim), **values)

    def _end(self, status: str) -> dict[str, Any]:
        return {"status": status, "lease_until": None, "finished_at": self._database.now}


def _held(claim: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == claim.id) & (jobs.c.token == claim.token) & (jobs.c.status == "running")


def _change(connection: Connection, which: ColumnElement[bool], **values: Any) -> bool:
    return connection.execute(update(jobs).where(which).values(**values)).rowcount > 0
