"""Jobs as their submitter sees them. `claims` is the worker's side."""

import secrets
from typing import Literal

from pydantic import JsonValue
from sqlalchemy import RowMapping, insert, select, update
from sqlalchemy.exc import IntegrityError

from nasa.values import Value
from worker.errors import ConflictError, NotFoundError
from worker.specs import SPEC, Spec
from worker.store.database import Database
from worker.store.pages import Page, read_page
from worker.store.tables import jobs

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
OPEN = ("queued", "running")


class JobProgress(Value):
    stage: str
    done: int
    total: int
    """The units of this stage, not of the whole job. Zero where they cannot be counted."""


class JobError(Value):
    type: str
    message: str


class Job(Value):
    id: str
    type: str
    model: str
    dataset: str | tuple[str, ...] | None
    options: dict[str, JsonValue]
    status: Status
    attempts: int
    progress: JobProgress | None
    error: JobError | None
    result: dict[str, JsonValue] | None = None
    """The JSON of the command of the same name. A list of jobs leaves it out, since it can be large."""
    created_at: float
    started_at: float | None
    finished_at: float | None


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, spec: Spec, key: str | None = None) -> Job:
        """Queue a job. A second request under the same key gets the first one's job."""
        id_, fields = f"job-{secrets.token_hex(12)}", spec.model_dump(mode="json")
        row = insert(jobs).values(id=id_, type=spec.type, spec=fields, idempotency_key=key)
        try:
            with self._database.write() as connection:
                row = row.values(status="queued", attempts=0, token=0, created_at=self._database.now)
                return _job(connection.execute(row.returning(jobs)).mappings().one())
        except IntegrityError:
            with self._database.read() as connection:
                first = connection.execute(select(jobs).where(jobs.c.idempotency_key == key)).mappings().one()
        if SPEC.validate_python(first["spec"]) != spec:
            raise ConflictError(f"This Idempotency-Key was used for a different request, {first['id']}.")
        return _job(first)

    def get(self, id_: str) -> Job:
        with self._database.read() as connection:
            row = connection.execute(select(jobs).where(jobs.c.id == id_)).mappings().first()
        if row is None:
            raise NotFoundError(f"There is no job {id_}.")
        return _job(row)

    def page(self, limit: int, after: str | None, status: Status | None = None) -> Page[Job]:
        query = select(*(column for column in jobs.c if column is not jobs.c.result))
        with self._database.read() as connection:
            rows, more = read_page(
                connection, jobs, query.where(jobs.c.status == status) if status else query, limit, after
            )
        return Page[Job](data=tuple(map(_job, rows)), has_more=more)

    def cancel(self, id_: str) -> Job:
        """The row changes at once, and the worker's next heartbeat ends the process."""
        with self._database.write() as connection:
            connection.execute(
                update(jobs)
                .where(jobs.c.id == id_, jobs.c.status.in_(OPEN))
                .values(status="cancelled", lease_until=None, finished_at=self._database.now)
            )
        job = self.get(id_)
        if job.status != "cancelled":
            raise ConflictError(f"The job {id_} has already {job.status}, so it cannot be cancelled.")
        return job


def _job(row: RowMapping) -> Job:
    return Job.model_validate({**row["spec"], **{name: row[name] for name in Job.model_fields if name in row}})
