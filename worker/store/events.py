"""Every change that a job's watcher should see goes through here, and leaves a numbered event."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, insert, update

from nasa.schemas.jobs import OPEN, JobState, Status
from worker.store.tables import job_events, job_inputs, jobs


def change(connection: Connection, which: ColumnElement[bool], **values: Any) -> list[str]:
    """Update the jobs that match, and return their ids."""
    changed = update(jobs).where(which).values(events=jobs.c.events + 1, **values)
    columns = [jobs.c[name] for name in JobState.model_fields]
    rows = connection.execute(changed.returning(jobs.c.events, *columns)).mappings().all()
    for row in rows:
        state = {name: row[name] for name in JobState.model_fields}
        connection.execute(insert(job_events).values(job=row["id"], number=row["events"], state=state))
        if row["status"] not in OPEN:
            connection.execute(delete(job_inputs).where(job_inputs.c.job == row["id"]))
    return [row["id"] for row in rows]


def ending(status: Status, now: ColumnElement[float]) -> dict[str, Any]:
    return {"status": status, "lease_until": None, "journal": None, "finished_at": now}
