"""Stored deltas. The id is a hash of the content, so storing one twice changes nothing."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, Insert, insert, select
from sqlalchemy.exc import IntegrityError

from nasa.delta.file import read_delta
from nasa.values import Value
from worker.errors import NotFoundError
from worker.store.database import Database
from worker.store.files import Files
from worker.store.pages import Page, read_page
from worker.store.tables import deltas


class StoredDelta(Value):
    id: str
    base: str
    fingerprint: str
    """The base's fingerprint."""
    method: str
    heads: int
    bytes: int
    created_at: float


def is_delta_id(name: str) -> bool:
    return re.fullmatch(r"delta-[0-9a-f]{24}", name) is not None


class Deltas:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def add(self, source: Path, name: str) -> StoredDelta:
        id_, row = self.stage(source, name)
        with self._database.write() as connection:
            publish(connection, row)
        return self.get(id_)

    def stage(self, source: Path, name: str) -> tuple[str, Insert]:
        """Check and store the file. Nobody sees it until its row is given to `publish`."""
        delta = read_delta(source, name)
        self._files.put(_key(delta.id), source)
        return delta.id, insert(deltas).values(
            id=delta.id,
            base=delta.manifest.base.model,
            fingerprint=delta.manifest.base.fingerprint,
            method=delta.manifest.training.method,
            heads=len(delta.manifest.heads),
            bytes=source.stat().st_size,
            created_at=self._database.now,
        )

    def get(self, id_: str, param: str | None = None) -> StoredDelta:
        with self._database.read() as connection:
            row = connection.execute(select(deltas).where(deltas.c.id == id_)).mappings().first()
        if row is None:
            raise NotFoundError(f"There is no delta {id_}. GET /v1/deltas lists them.", param)
        return StoredDelta.model_validate(dict(row))

    def page(self, limit: int, after: str | None) -> Page[StoredDelta]:
        with self._database.read() as connection:
            rows, more = read_page(connection, deltas, select(deltas), limit, after)
        return Page[StoredDelta].model_validate({"data": [dict(row) for row in rows], "has_more": more})

    def of_bases(self, fingerprints: Collection[str] | None = None) -> list[StoredDelta]:
        """The deltas of these bases, or of all, newest first."""
        query = select(deltas).order_by(deltas.c.created_at.desc())
        if fingerprints is not None:
            query = query.where(deltas.c.fingerprint.in_(fingerprints))
        with self._database.read() as connection:
            return [StoredDelta.model_validate(dict(row)) for row in connection.execute(query).mappings()]

    def path(self, delta: StoredDelta) -> Path:
        return self._files.local(_key(delta.id))


def publish(connection: Connection, row: Insert) -> None:
    with suppress(IntegrityError), connection.begin_nested():
        connection.execute(row)


def _key(id_: str) -> str:
    return f"deltas/{id_}.safetensors"
