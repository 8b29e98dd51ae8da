"""Stored deltas."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, or_, select, update

from nasa.core.errors import DeltaError
from nasa.delta.file import Delta, read_delta
from nasa.schemas.stored import StoredDelta, is_delta_id
from worker.errors import ConflictError
from worker.store.content_store import ContentStore
from worker.store.database import Row
from worker.store.json_column import parse_row
from worker.store.tables import alias_moves, deltas, jobs

_makers = jobs.alias("makers")
_FIRST_MAKER = select(_makers.c.id).where(_makers.c.delta == deltas.c.id).order_by(_makers.c.created_at).limit(1)
_DESCRIBED = select(
    *(column for column in deltas.c if column.name not in ("name", "summary")),
    func.coalesce(deltas.c.name, jobs.c.name).label("name"),
    func.coalesce(deltas.c.summary, jobs.c.summary).label("summary"),
    jobs.c.dataset_names.label("job_dataset_names"),
    jobs.c.id.label("job"),
).outerjoin_from(deltas, jobs, jobs.c.id == _FIRST_MAKER.correlate(deltas).scalar_subquery())
"""The deltas, each with what it takes from the first job that made it."""


class Deltas(ContentStore[StoredDelta]):
    table = deltas
    noun = "delta"
    listed = _DESCRIBED
    used_by = f"an alias, or {ContentStore.used_by}"

    def add(self, source: Path, name: str, **options: Any) -> StoredDelta:
        """Check and store a delta's file. A delta that is new here is named after the file."""
        return super().add(source, name, title=name, **options)

    def read(self, id_: str) -> Delta:
        with self._files.scratch.folder() as folder:
            return read_delta(self.fetch(id_, folder))

    def find(self, name: str, param: str) -> StoredDelta | None:
        """Return the delta that a model's name is the id of, or None if it is the name of a base."""
        return self.get(name, param) if is_delta_id(name) else None

    def for_bases(self, fingerprints: Collection[str]) -> list[StoredDelta]:
        query = _DESCRIBED.where(deltas.c.fingerprint.in_(fingerprints)).order_by(deltas.c.created_at.desc())
        return list(map(self._from_row, self._database.rows(query)))

    def requests(self, id_: str) -> list[dict[str, Any]]:
        """Return the requests that made the delta, oldest first. The first one is kept when its job is deleted."""
        kept = self._database.scalars(select(deltas.c.request).filter_by(id=id_))
        makers = select(jobs.c.spec, jobs.c.target).filter_by(delta=id_).order_by(jobs.c.created_at)
        return [*filter(None, kept), *map(_request, self._database.rows(makers))]

    def _require_unneeded(self, connection: Connection, id_: str) -> None:
        if name := connection.scalar(
            select(alias_moves.c.name).where(or_(alias_moves.c.target == id_, alias_moves.c.fallback == id_))
        ):
            raise ConflictError(f"The delta {id_} is needed by an alias or its history. Delete {name} first.")

    def _id_of(self, copy: Path, row: Row) -> str:
        return read_delta(copy, row.id).id

    def _describe(self, source: Path, name: str, title: str | None = None) -> dict[str, Any]:
        delta = read_delta(source, name)
        manifest = delta.manifest
        if "\0" in manifest.base.model + manifest.base.fingerprint:
            raise DeltaError(f"The delta {name} is damaged: its base's name is not text.")
        return {
            "id": delta.id,
            "name": title,
            "base": manifest.base.model,
            "fingerprint": manifest.base.fingerprint,
            "method": manifest.training.method,
            "heads": len(manifest.heads),
            "fields": list(manifest.template.fields),
            **manifest.question.model_dump(mode="json", include={"type", "values"}),
            "at_fitting": manifest.at_fitting and manifest.at_fitting.model_dump(),
        }

    def _from_row(self, row: Row) -> StoredDelta:
        fields = row._asdict() | {"dataset_names": row.dataset_names or row.job_dataset_names}
        return parse_row(StoredDelta, fields, dataset_names=(), fields=(), values=())


def keep_description(connection: Connection, job: str) -> None:
    """Copy into a delta's row what it takes from the job that made it, so that the job can be deleted."""
    made = _DESCRIBED.add_columns(jobs.c.spec, jobs.c.target).where(jobs.c.id == job, deltas.c.id == jobs.c.delta)
    if row := connection.execute(made).first():
        described = update(deltas).values(
            name=func.coalesce(deltas.c.name, row.name),  # a rename that came since the read stays
            summary=row.summary,
            dataset_names=row.dataset_names or row.job_dataset_names,
            request=row.request or _request(row),
        )
        connection.execute(described.filter_by(id=row.id))


def dataset_ids(request: Mapping[str, Any], *fields: str) -> list[str]:
    """Return the datasets that a stored request names in some fields, of its own or of its options."""
    named = ({**(request.get("options") or {}), **request}.get(field) for field in fields)
    return [id_ for ids in named for id_ in ([ids] if isinstance(ids, str) else ids or ())]


def _request(job: Row) -> dict[str, Any]:
    """Return a job's request, with what its alias pointed at in place of the alias."""
    return {**job.spec, "model": job.target or job.spec.get("model")}
