"""What datasets, deltas and jobs share: each is a row with an id and a name, and may point to stored files."""

from dataclasses import dataclass
from typing import ClassVar, Generic

from sqlalchemy import Table, select, tuple_, update

from nasa.schemas.stored import Page, V
from worker.errors import NotFoundError
from worker.settings import Settings
from worker.store.database import Database, Query, Row
from worker.store.files import Files
from worker.store.pending import PendingFiles


@dataclass(eq=False)
class Records(Generic[V]):
    table: ClassVar[Table]
    noun: ClassVar[str]
    listed: ClassVar[Query]
    """The query for the rows that `_from_row` takes."""

    _database: Database
    _files: Files
    _pending: PendingFiles
    _settings: Settings

    def get(self, id_: str, param: str | None = None) -> V:
        return self._from_row(self._row(self.listed, id_, param))

    def rename(self, id_: str, name: str | None) -> V:
        self._database.execute(update(self.table).filter_by(id=id_).values(name=name))
        return self.get(id_)

    def _page(self, query: Query, limit: int, after: str | None) -> Page[V]:
        """Return a page of the query's rows, newest first, from the one that follows the id `after`."""
        created_at, id_ = self.table.c["created_at", "id"]
        if after is not None:
            created = self._row(select(created_at), after, "after").created_at
            query = query.where(tuple_(created_at, id_) < (created, after))
        return self._database.page(query.order_by(created_at.desc(), id_.desc()), limit, self._from_row)

    def _row(self, query: Query, id_: str, param: str | None = None) -> Row:
        if not (row := self._database.row(query.where(self.table.c.id == id_))):
            raise NotFoundError(f"There is no {self.noun} {id_}. GET /v1/{self.table} lists them.", param)
        return row

    def _from_row(self, row: Row) -> V:
        raise NotImplementedError
