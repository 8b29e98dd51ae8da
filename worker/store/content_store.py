"""What datasets and deltas have in common: a row, named after its content, that points to one stored file."""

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
from worker.store.pages import read_page


@dataclass(frozen=True)
class Staged:
    """A stored file that nobody can see yet. Its name is its own, so no other writer or deletion can touch it."""

    id: str
    file: str
    row: Insert

    def publish(self, connection: Connection) -> None:
        with suppress(IntegrityError), connection.begin_nested():  # the same content is there already
            connection.execute(self.row)


class ContentStore(Generic[V]):
    table: ClassVar[Table]
    noun: ClassVar[str]
    users: ClassVar[str] = "a job that is queued or running"
    kind: type[V]

    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def add(self, source: Path, name: str, **how: Any) -> V:
        """Check and store a file. Errors call it `name`. Storing the same again changes nothing."""
        staged = self.stage(source, name, **how)
        with self._database.write() as connection:
            staged.publish(connection)
        self.settle(staged)
        return self.get(staged.id)

    def stage(self, source: Path, name: str, **how: Any) -> Staged:
        fields = self._describe(source, name, **how)
        file = f"{self.table.name}/{fields['id']}.{secrets.token_hex(6)}"
        self._files.put(file, source)
        row = insert(self.table).values(**fields, file=file, bytes=source.stat().st_size, created_at=self._database.now)
        return Staged(fields["id"], file, row)

    def settle(self, staged: Staged) -> None:
        """Remove a staged file unless its row was published."""
        with self._database.read() as connection:
            published = connection.scalar(select(self.table.c.file).where(self.table.c.id == staged.id))
        if published != staged.file:
            self._files.discard(staged.file)

    def get(self, id_: str, param: str | None = None) -> V:
        return self._value(self._row(id_, param))

    def page(self, limit: int, after: str | None) -> Page[V]:
        with self._database.read() as connection:
            rows, more = read_page(connection, self.table, select(self.table), limit, after)
        return Page(data=tuple(map(self._value, rows)), has_more=more)

    def fetch(self, id_: str, folder: Path) -> Path:
        file = self._row(id_)["file"]
        return self._files.fetch(file, folder / id_)

    def stream(self, id_: str) -> Iterator[bytes]:
        return self._files.stream(self._row(id_)["file"])

    def delete(self, id_: str) -> None:
        try:
            with self._database.write() as connection:
                file = connection.scalar(delete(self.table).where(self.table.c.id == id_).returning(self.table.c.file))
        except IntegrityError as error:
            raise ConflictError(f"The {self.noun} {id_} is in use by {self.users}.") from error
        if file is None:
            raise self._missing(id_, None)
        self._files.discard(file)

    def _describe(self, source: Path, name: str) -> dict[str, Any]:
        """Read the file, and give its id and its row's own columns."""
        raise NotImplementedError

    def _row(self, id_: str, param: str | None = None) -> RowMapping:
        with self._database.read() as connection:
            row = connection.execute(select(self.table).where(self.table.c.id == id_)).mappings().first()
        if row is None:
            raise self._missing(id_, param)
        return row

    def _value(self, row: RowMapping) -> V:
        return self.kind.model_validate({name: row[name] for name in self.kind.model_fields})

    def _missing(self, id_: str, param: str | None) -> NotFoundError:
        return NotFoundError(f"There is no {self.noun} {id_}. GET /v1/{self.table.name} lists them.", param)
