"""The content-addressed store under datasets and deltas: each row's id is a hash, and it points to one file."""

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select, update
from sqlalchemy.exc import IntegrityError

from nasa.core.errors import NasaError
from nasa.schemas.stored import Page, V
from worker.errors import ConflictError, NotFoundError, StoreError
from worker.store.database import NOW, Row
from worker.store.files import chunks_of
from worker.store.pending import Marker
from worker.store.records import Records


class StagedFile(NamedTuple):
    """A stored file whose row is not yet inserted. Its name is unique, so no other writer or deletion touches it."""

    id: str
    file: str
    publish: Callable[[Connection], None]
    """A function that records the file in a transaction."""
    markers: list[Marker]
    """The marker of this file, and that of the damaged file which it replaces, if there is one."""


class ContentStore(Records[V]):
    used_by = "a job that is queued or running"

    def add(self, source: Path, name: str, **options: Any) -> V:
        """Check and store a file, which error messages call `name`. Storing it again renews its age and its copy."""
        staged = self.stage(source, name, **options)
        with self._database.write() as connection:
            staged.publish(connection)
        self.discard_unpublished(staged)
        return self.get(staged.id)

    def stage(self, source: Path, name: str, **options: Any) -> StagedFile:
        fields = self._describe(source, name, **options)
        id_ = fields["id"]
        file = f"{self.table}/{id_}.{secrets.token_hex(6)}"
        stored = {"file": file, "bytes": source.stat().st_size}
        damaged = self._damaged_file(id_)
        markers = [self._pending.mark(key) for key in (file, damaged) if key]

        def publish(connection: Connection) -> None:
            if damaged:
                connection.execute(update(self.table).filter_by(id=id_, file=damaged).values(stored))
            row = self._database.upsert(self.table, uploaded_again_at=NOW)
            connection.execute(row.values(**fields, **stored, created_at=NOW))
            self._pending.require_in_time(connection, markers[0])

        staged = StagedFile(id_, file, publish, markers)
        try:
            self._files.put(file, source)
        except OSError:
            self.discard_unpublished(staged)
            raise
        return staged

    def discard_unpublished(self, staged: StagedFile) -> None:
        """Remove a staged file unless its row was published, and else the damaged file that it replaced."""
        for marker in staged.markers:
            self._pending.settle(marker)

    def page(self, limit: int, after: str | None, *conditions: ColumnElement[bool]) -> Page[V]:
        return self._page(self.listed.where(*conditions), limit, after)

    def existing(self, ids: Collection[str]) -> set[str]:
        return set(self._database.scalars(select(self.table.c.id).where(self.table.c.id.in_(ids))))

    def fetch(self, id_: str, folder: Path) -> Path:
        """Copy the file into `folder`. A file that is lost, or does not match its id, is a StoreError."""
        row = self._row(self.listed, id_)
        copy = folder / id_
        try:
            self._files.fetch(row.file, copy)
        except FileNotFoundError:
            copy.unlink(missing_ok=True)  # an earlier copy must not hide the loss
        self.verify(row, copy)
        return copy

    def verify(self, row: Row, copy: Path) -> None:
        """Check a copy of a file against its row."""
        if fault := self._fault_of(row, copy):
            name = f"{row.id} ({row.name})" if row.name else row.id
            raise StoreError(f"The stored {self.noun} {name} {fault}. Upload the same file again to restore it.")

    def stream(self, id_: str) -> Iterator[bytes]:
        """Return the chunks of a checked copy, so that a failure comes before a response has begun."""
        with self._files.scratch.folder() as folder:
            return chunks_of(self.fetch(id_, folder).open("rb"))  # an open file outlasts its folder

    def delete(self, id_: str) -> None:
        file = self._row(self.listed, id_).file
        with self._pending.changing(file):
            try:
                with self._database.write() as connection:
                    self._require_unneeded(connection, id_)
                    deleted = connection.scalar(delete(self.table).filter_by(id=id_).returning(self.table.c.file))
            except IntegrityError as error:
                raise ConflictError(f"The {self.noun} {id_} is in use by {self.used_by}.") from error
        if deleted is None:
            raise NotFoundError(f"The {self.noun} {id_} has just been deleted.")
        if deleted != file:  # an upload has just restored it
            self._files.discard(deleted)

    def _damaged_file(self, id_: str) -> str | None:
        """Return the key of the file that is stored under this id, if that file is lost or damaged."""
        file: str | None = self._database.scalar(select(self.table.c.file).filter_by(id=id_))
        try:
            with suppress(NotFoundError), self._files.scratch.folder() as folder:
                self.fetch(id_, folder)
        except (OSError, StoreError):  # a copy that cannot be read is replaced too, which loses nothing
            return file
        return None

    def _fault_of(self, row: Row, copy: Path) -> str | None:
        if not copy.exists():
            return "is missing from storage"
        if (size := copy.stat().st_size) != row.bytes:
            return f"is damaged: it has {size:,} bytes, not {row.bytes:,}"
        try:
            found = self._id_of(copy, row)
        except NasaError as error:
            return f"cannot be read ({str(error).rstrip('.')})"
        return None if found == row.id else "is damaged: its content does not match its id"

    def _require_unneeded(self, connection: Connection, id_: str) -> None:
        """Refuse a deletion for a reason that no foreign key gives."""

    def _id_of(self, copy: Path, row: Row) -> str:
        """Return the id that a copy of the row's file hashes to."""
        raise NotImplementedError

    def _describe(self, source: Path, name: str) -> dict[str, Any]:
        """Check the file, and return its id and the columns that are specific to this table."""
        raise NotImplementedError
