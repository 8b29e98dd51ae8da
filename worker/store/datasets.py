"""Uploaded datasets. Each is kept byte for byte, after it has been read once without fault."""

import secrets
from pathlib import Path

from sqlalchemy import insert, select

from nasa.data.dataset import read_file
from nasa.values import Value
from worker.errors import NotFoundError
from worker.store.database import Database
from worker.store.files import Files
from worker.store.pages import Page, read_page
from worker.store.tables import datasets


class StoredDataset(Value):
    id: str
    name: str
    rows: int
    items: int
    """A QA row gives two items."""
    bytes: int
    warnings: tuple[str, ...]
    created_at: float


class Datasets:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def add(self, source: Path, name: str) -> StoredDataset:
        data, id_ = read_file(source, name=name), f"dataset-{secrets.token_hex(12)}"
        self._files.put(_key(id_), source)
        with self._database.write() as connection:
            connection.execute(
                insert(datasets).values(
                    id=id_,
                    name=name,
                    rows=data.rows,
                    items=len(data.items),
                    bytes=source.stat().st_size,
                    warnings=data.warnings,
                    created_at=self._database.now,
                )
            )
        return self.get(id_)

    def get(self, id_: str, param: str | None = None) -> StoredDataset:
        with self._database.read() as connection:
            row = connection.execute(select(datasets).where(datasets.c.id == id_)).mappings().first()
        if row is None:
            raise NotFoundError(f"There is no dataset {id_}. POST /v1/datasets takes a file and gives its id.", param)
        return StoredDataset.model_validate(dict(row))

    def page(self, limit: int, after: str | None) -> Page[StoredDataset]:
        with self._database.read() as connection:
            rows, more = read_page(connection, datasets, select(datasets), limit, after)
        return Page[StoredDataset].model_validate({"data": [dict(row) for row in rows], "has_more": more})

    def path(self, dataset: StoredDataset) -> Path:
        return self._files.local(_key(dataset.id))


def _key(id_: str) -> str:
    return f"datasets/{id_}"
