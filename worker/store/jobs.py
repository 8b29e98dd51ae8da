"""Jobs as their submitter sees them. `claims` is the worker's side."""

import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, RowMapping, delete, func, insert, select
from sqlalchemy.exc import IntegrityError

from nasa.delta.manifest import Base
from nasa.schemas.job_requests import SPEC, Spec
from nasa.schemas.jobs import OPEN, Job, JobState, Status
from nasa.schemas.stored import Page
from worker.errors import ConflictError, NotFoundError, OverloadedError
from worker.store.database import Database
from worker.store.events import change, ending
from worker.store.files import Files, exports, journals
from worker.store.pages import read_page
from worker.store.tables import job_events, job_inputs, jobs


@dataclass(frozen=True)
class Needs:
    """What a job must be able to count on until it ends."""

    datasets: Collection[str] = ()
    delta: str | None = None
    served: bool = False
    """Its model is one that the gateway serves, which is allowed whatever a worker's list says."""
    target: str | None = None
    origin: Base | None = None


class Jobs:
    def __init__(self, database: Database, files: Files, max_queued: int) -> None:
        self._database, self._files, self._max_queued = database, files, max_queued

    def submit(self, spec: Spec, needs: Needs, key: str | None = None) -> Job:
        """Queue a job. A second request under the same key gets the first one's job."""
        try:
            with self._database.write() as connection:
                return self._insert(connection, spec, needs, key)
        except (IntegrityError, OverloadedError) as error:
            if first := self.repeated(spec, key):
                return first
            if isinstance(error, OverloadedError):
                raise
            raise NotFoundError("A dataset or delta of this job has just been deleted.") from error

    def repeated(self, spec: Spec, key: str | None) -> Job | None:
        if key is None:
            return None
        with self._database.read() as connection:
            first = connection.execute(select(jobs).where(jobs.c.idempotency_key == key)).mappings().first()
        if first and SPEC.validate_python(first["spec"]) != spec:
            raise ConflictError(f"This Idempotency-Key was used for a different request, {first['id']}.")
        return _job(first) if first else None

    def get(self, id_: str) -> Job:
        with self._database.read() as connection:
            row = connection.execute(select(jobs).where(jobs.c.id == id_)).mappings().first()
        if row is None:
            raise _missing(id_)
        return _job(row)

    def is_open(self, id_: str) -> bool:
        with self._database.read() as connection:
            return connection.scalar(select(jobs.c.status).where(jobs.c.id == id_)) in OPEN

    def events(self, id_: str, after: int) -> tuple[list[tuple[int, JobState]], bool]:
        """The events past a number, and whether there will be no more."""
        query = select(job_events.c.number, job_events.c.state).where(job_events.c.job == id_)
        with self._database.read() as connection:
            status = connection.scalar(select(jobs.c.status).where(jobs.c.id == id_))
            rows = connection.execute(query.where(job_events.c.number > after).order_by(job_events.c.number)).all()
        if status is None:
            raise _missing(id_)
        return [(number, JobState.model_validate(state)) for number, state in rows], status not in OPEN

    def page(self, limit: int, after: str | None, status: Status | None = None) -> Page[Job]:
        query = select(*(column for column in jobs.c if column is not jobs.c.result))
        query = query.where(jobs.c.status == status) if status else query
        with self._database.read() as connection:
            rows, more = read_page(connection, jobs, query, limit, after)
        return Page[Job](data=tuple(map(_job, rows)), has_more=more)

    def export_token(self, id_: str) -> int | None:
        """That of the attempt whose zip file is the result."""
        done = select(jobs.c.token).where(jobs.c.id == id_, jobs.c.type == "export", jobs.c.status == "succeeded")
        with self._database.read() as connection:
            token: int | None = connection.scalar(done)
        return token

    def export(self, id_: str) -> Iterator[bytes]:
        if (token := self.export_token(id_)) is None:
            job = self.get(id_)
            raise ConflictError(f"Only an export that has succeeded has content. {id_} is {job.type}, {job.status}.")
        return self._files.stream(f"{exports(id_)}/{token}")

    def counts(self) -> dict[tuple[str, str], int]:
        """By type and status."""
        query = select(jobs.c.type, jobs.c.status, func.count()).group_by(jobs.c.type, jobs.c.status)
        with self._database.read() as connection:
            return {(kind, status): count for kind, status, count in connection.execute(query)}

    def cancel(self, id_: str) -> Job:
        """The row changes at once, and the worker's next heartbeat ends the process."""
        with self._database.write() as connection:
            change(connection, (jobs.c.id == id_) & jobs.c.status.in_(OPEN), **ending("cancelled", self._database.now))
        job = self.get(id_)
        if job.status != "cancelled":
            raise ConflictError(f"The job {id_} has already {job.status}, so it cannot be cancelled.")
        return job

    def delete(self, id_: str) -> None:
        """Its delta stays."""
        with self._database.write() as connection:
            deleted = connection.execute(delete(jobs).where(jobs.c.id == id_, jobs.c.status.not_in(OPEN))).rowcount
        if not deleted:
            raise ConflictError(f"The job {id_} is {self.get(id_).status}. Cancel it first.")
        self._files.discard(journals(id_))
        self._files.discard(exports(id_))

    def _insert(self, connection: Connection, spec: Spec, needs: Needs, key: str | None) -> Job:
        queued = connection.scalar(select(func.count()).where(jobs.c.status == "queued")) or 0
        if queued >= self._max_queued:
            raise OverloadedError(f"{queued} jobs are already queued (NASA_MAX_QUEUED_JOBS). Try again later.")
        id_ = f"job-{secrets.token_hex(12)}"
        row = insert(jobs).values(id=id_, type=spec.type, priority=spec.priority, spec=spec.model_dump(mode="json"))
        row = row.values(served=needs.served, target=needs.target, idempotency_key=key, created_at=self._database.now)
        row = row.values(
            origin=needs.origin and needs.origin.model_dump(), status="queued", attempts=0, token=0, events=0
        )
        job = _job(connection.execute(row.returning(jobs)).mappings().one())
        for dataset in needs.datasets:
            connection.execute(insert(job_inputs).values(job=id_, dataset=dataset))
        if needs.delta:
            connection.execute(insert(job_inputs).values(job=id_, delta=needs.delta))
        change(connection, jobs.c.id == id_)
        return job


def _job(row: RowMapping) -> Job:
    return Job.model_validate({**row["spec"], **{name: row[name] for name in Job.model_fields if name in row}})


def _missing(id_: str) -> NotFoundError:
    return NotFoundError(f"There is no job {id_}.")
