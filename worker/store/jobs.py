"""Submitting, reading, cancelling and deleting jobs. The worker's writes are in `claims.py`."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, Update, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from nasa.core.values import FrozenModel
from nasa.delta.manifest import Base
from nasa.schemas.jobs import ACTIVE_STATUSES, JOB_REQUEST, Job, JobRequest, JobState, Status
from nasa.schemas.stored import Page
from worker.errors import ConflictError, NotFoundError, OverloadedError
from worker.fair_share import has_room
from worker.store.database import NOW, Row
from worker.store.deltas import keep_description
from worker.store.files import export_folder, export_key, journal_folder
from worker.store.json_column import parse_row, sendable
from worker.store.records import Records
from worker.store.tables import job_events, job_inputs, jobs

JobEvents = tuple[list[tuple[int, JobState]], bool]
"""Some of a job's events with their numbers, and whether the job has ended."""
HAS_CONTENT = jobs.c.type.in_(("export", "decide")) & (jobs.c.status == "succeeded")
"""The jobs whose result is a stored file, which is named after their last token."""
ENDED: dict[str, Any] = {"lease_until": None, "journal": None, "finished_at": NOW}
"""The values for the row of a job that ends now."""
_IS_OPEN = jobs.c.status.in_(ACTIVE_STATUSES)


class JobDependencies(FrozenModel):
    """The stored inputs that must not be deleted until a job ends, and how its model's name was resolved."""

    datasets: frozenset[str] = frozenset()
    deltas: frozenset[str] = frozenset()
    served: bool = False
    """Whether the gateway serves the job's model, which is then allowed whatever a worker's allowlist says."""
    target: str | None = None
    origin: Base | None = None
    dataset_names: Sequence[str] = ()
    from_log: bool = False
    """Whether a dataset holds logged decisions, which the job's result, file and error may then quote."""
    caller: str = ""
    """The name of the key that submits the job."""


class Jobs(Records[Job]):
    table = jobs
    noun = "job"
    listed = select(*(column for column in jobs.c if column is not jobs.c.result))

    def submit(self, spec: JobRequest, deps: JobDependencies, key: str | None = None) -> Job:
        """Queue a job. A second request with the same idempotency key returns the first one's job."""
        try:
            with self._database.write() as connection:
                return self._insert(connection, spec, deps, key)
        except (IntegrityError, OverloadedError) as error:
            if existing := self.find_by_key(spec, key):
                return existing
            if isinstance(error, OverloadedError):
                raise
            raise NotFoundError("A dataset or delta of this job has just been deleted.") from error

    def find_by_key(self, spec: JobRequest, key: str | None) -> Job | None:
        if key is None or not (row := self._database.row(select(jobs).filter_by(idempotency_key=key))):
            return None
        if not _is_same_request(row, spec):
            raise ConflictError(f"This Idempotency-Key was used for a different request, {row.id}.")
        return self._from_row(row)

    def get(self, id_: str, param: str | None = None, *, with_result: bool = True) -> Job:
        return self._from_row(self._row(select(jobs) if with_result else self.listed, id_, param))

    def is_from_log(self, id_: str) -> bool:
        return bool(self._database.scalar(select(jobs.c.from_log).filter_by(id=id_)))

    def events(self, id_: str, after: int) -> JobEvents:
        """Return the job's events numbered above `after`, and whether the job has ended."""
        status = self._row(select(jobs.c.status), id_).status  # first, so no last event is lost
        query = select(job_events).filter_by(job=id_).where(job_events.c.number > after).order_by(job_events.c.number)
        fallbacks = {"id": id_, "status": status, "attempts": 0, "progress": None, "error": None}
        events = [(row.number, parse_row(JobState, row.state, **fallbacks)) for row in self._database.rows(query)]
        return events, status not in ACTIVE_STATUSES

    def changes(self, seen: Mapping[str, int]) -> dict[str, JobEvents]:
        """Return `events` for the jobs that have ended or have an event above their number in `seen`.

        While nothing changes this takes one query. A job that has been deleted counts as ended.
        """
        # Reading all the open jobs, whose number is bounded, costs far less than binding hundreds of ids.
        open_jobs = self._database.rows(select(jobs.c.id, jobs.c.events).where(_IS_OPEN))
        idle = {id_ for id_, latest in open_jobs if latest <= seen.get(id_, -1)}
        changed: dict[str, JobEvents] = dict.fromkeys(seen.keys() - idle, ([], True))
        for id_ in changed:
            with suppress(NotFoundError):
                changed[id_] = self.events(id_, seen[id_])
        return changed

    def page(self, limit: int, after: str | None, status: Status | None = None, *, with_log: bool = True) -> Page[Job]:
        query = self.listed
        if status:
            query = query.filter_by(status=status)
        if not with_log:
            query = query.filter_by(from_log=False)
        return self._page(query, limit, after)

    def export(self, id_: str) -> Iterator[bytes]:
        if (token := self._database.scalar(select(jobs.c.token).filter_by(id=id_).where(HAS_CONTENT))) is None:
            job = self.get(id_)
            raise ConflictError(
                f"Only an export or a decide job that has succeeded has content, and {id_} is {job.type}, {job.status}."
            )
        return self._files.stream(export_key(id_, token))

    def counts(self) -> dict[tuple[str, str], int]:
        """Count the jobs by type and status."""
        query = select(jobs.c.type, jobs.c.status, func.count()).group_by(jobs.c.type, jobs.c.status)
        return {(kind, status): count for kind, status, count in self._database.rows(query)}

    def cancel(self, id_: str) -> Job:
        """Mark the job as cancelled at once. The worker's next heartbeat then ends its process."""
        with self._database.write() as connection:
            change_jobs(connection, update(jobs).filter_by(id=id_).where(_IS_OPEN), status="cancelled", **ENDED)
        job = self.get(id_)
        if job.status != "cancelled":
            raise ConflictError(f"The job {id_} has already {job.status}, so it cannot be cancelled.")
        return job

    def delete(self, id_: str) -> None:
        """Delete an ended job with its journals and exports. A delta that it made stays."""
        self._row(self.listed, id_)  # an unknown id must not become the key of a folder
        with self._pending.changing(journal_folder(id_)), self._pending.changing(export_folder(id_)):
            with self._database.write() as connection:
                keep_description(connection, id_)
                deleted = connection.execute(delete(jobs).filter_by(id=id_).where(~_IS_OPEN)).rowcount
            if not deleted:
                raise ConflictError(f"The job {id_} is {self.get(id_).status}. Cancel it first.")

    def _insert(self, connection: Connection, spec: JobRequest, deps: JobDependencies, key: str | None) -> Job:
        by_caller = select(jobs.c.caller, func.count()).filter_by(status="queued").group_by(jobs.c.caller)
        queued = dict(connection.execute(by_caller).all())
        if not has_room(queued, deps.caller, 1, self._settings.max_queued_jobs):
            total = sum(queued.values())
            raise OverloadedError(f"{total} jobs are already queued (NASA_MAX_QUEUED_JOBS). Try again later.")

        new = insert(jobs).values(
            id=f"job-{secrets.token_hex(12)}",
            type=spec.type,
            priority=spec.priority,
            name=spec.name,
            spec=spec.model_dump(mode="json"),
            idempotency_key=key,
            created_at=NOW,
            status="queued",
            attempts=0,
            token=0,
            events=0,
            **deps.model_dump(exclude={"datasets", "deltas"}),
        )
        job = self._from_row(connection.execute(new.returning(jobs)).one())

        needs = insert(job_inputs).values(job=job.id)
        for dataset in deps.datasets:
            connection.execute(needs.values(dataset=dataset))
        for delta in deps.deltas:
            connection.execute(needs.values(delta=delta))
        change_jobs(connection, update(jobs).filter_by(id=job.id))
        return job

    def _from_row(self, row: Row) -> Job:
        fields = sendable(row.spec) | row._asdict() | {"caller": row.caller or None}
        if_damaged = dict.fromkeys(("dataset", "timeout_seconds", "progress", "error", "result"))
        return parse_row(Job, fields, **if_damaged, model="", options={}, dataset_names=())


def change_jobs(connection: Connection, which: Update, **values: Any) -> list[str]:
    """Update some jobs, record a numbered event for each, and return their ids. One that ends releases its inputs."""
    statement = which.values(events=jobs.c.events + 1, **values)
    rows = connection.execute(statement.returning(*jobs.c["events", *JobState.model_fields])).all()
    for row in rows:
        state = row._asdict()
        number = state.pop("events")
        connection.execute(insert(job_events).values(job=row.id, number=number, state=state))
        if row.status not in ACTIVE_STATUSES:
            connection.execute(delete(job_inputs).filter_by(job=row.id))
    return [row.id for row in rows]


def _is_same_request(row: Row, spec: JobRequest) -> bool:
    # A refit is stored with its rows filled in, so it is known again by its model alone.
    if spec.type == row.type == "refit":
        return bool(row.spec.get("model") == spec.model)
    try:
        return JOB_REQUEST.validate_python(row.spec) == spec
    except ValidationError:
        return False
