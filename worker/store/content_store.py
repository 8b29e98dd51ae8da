"""The content-addressed store under datasets and deltas: each row's id is a hash, and it points to one file."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic

from sqlalchemy import Connection, Insert, RowMapping, Table, delete, insert, select
from sqlalchemy.exc import IntegrityError

from nasa.schemas.stored import Page, V
from worker.errors import ConflictError, NotFoundError
from worker.store.database import Database
from worker.store.files import Files


@dataclass(frozen=True)
class StagedFile:
    """A stored file whose row is not yet inserted. Its name is unique, so no other writer or deletion touches it."""

    id: str
    file: str
    row: Insert

    def publish(self, connection: Connection) -> None:
        with suppress(IntegrityError), connection.begin_nested():  # the same content is there already
            connection.execute(self.row)


class ContentStore(Generic[V]):
    table: ClassVar[Table]
    noun: ClassVar[str]
    used_by: ClassVar[str] = "a job that is queued or running"
    schema: type[V]

    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def add(self, source: Path, name: str, **options: Any) -> V:
        """Check and store a file, which error messages call `name`. Storing the same file again changes nothing."""
        staged = self.stage(source, name, **options)
        with self._database.write() as connection:
            staged.publish(connection)
        self.discard_unpublished(staged)
        return self.get(staged.id)

    def stage(self, source: Path, name: str, **options: Any) -> StagedFile:
        fields = self._describe(source, name, **options)
        file = f"{self.table.name}/{fields['id']}.{secrets.token_hex(6)}"
        self._files.put(file, source)
        row = insert(self.table).values(**fields, file=file, bytes=source.stat().st_size, created_at=self._database.now)
        return StagedFile(fields["id"], file, row)

    def discard_unpublished(self, staged: StagedFile) -> None:
        """Remove a staged file unless its row was published."""
        if self._database.scalar(select(self.table.c.file).where(self.table.c.id == staged.id)) != staged.file:
            self._files.discard(staged.file)

    def get(self, id_: str, param: str | None = None) -> V:
        return self._from_row(self._row(id_, param))

    def page(self, limit: int, after: str | None) -> Page[V]:
        rows, has_more = self._database.page(self.table, select(self.table), limit, after)
        return Page(data=tuple(map(self._from_row, rows)), has_more=has_more)

    def fetch(self, id_: str, folder: Path) -> Path:
        return self._files.fetch(self._row(id_)["file"], folder / id_)

    def stream(self, id_: str) -> Iterator[bytes]:
        return self._files.stream(self._row(id_)["file"])

    def delete(self, id_: str) -> None:
        try:
            with self._database.write() as connection:
                file = connection.scalar(delete(self.table).where(self.table.c.id == id_).returning(self.table.c.file))
        except IntegrityError as error:
            raise ConflictError(f"The {self.noun} {id_} is in use by {self.used_by}.") from error
        if file is None:
            raise self._not_found(id_, None)
        self._files.discard(file)

    def _describe(self, source: Path, name: str) -> dict[str, Any]:
        """Check the file, and return its id and the columns that are specific to this table."""
        raise NotImplementedError

    def _row(self, id_: str, param: str | None = None) -> RowMapping:
        if not (rows := self._database.rows(select(self.table).where(self.table.c.id == id_))):
            raise self._not_found(id_, param)
        return rows[0]

    def _from_row(self, row: RowMapping) -> V:
        return self.schema.model_validate({name: row[name] for name in self.schema.model_fields})

    def _not_found(self, id_: str, param: str | None) -> NotFoundError:
        return NotFoundError(f"There is no {self.noun} {id_}. GET /v1/{self.table.name} lists them.", param)
