"""Uploaded datasets. Each is kept byte for byte, after it has been read once without fault."""

import hashlib
from pathlib import Path
from typing import Any

from nasa.data.dataset import read_file
from nasa.values import Value
from worker.errors import TooLargeError
from worker.store.database import Database
from worker.store.files import Files
from worker.store.shelf import Shelf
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


class Datasets(Shelf[StoredDataset]):
    table, noun, kind = datasets, "dataset", StoredDataset

    def __init__(self, database: Database, files: Files, max_rows: int) -> None:
        super().__init__(database, files)
        self._max_rows = max_rows

    def _describe(self, source: Path, name: str) -> dict[str, Any]:
        data = read_file(source, self._max_rows + 1, name)
        if data.rows > self._max_rows:
            raise TooLargeError(f"{name} has more than {self._max_rows:,} rows (NASA_MAX_ROWS). Split it.")
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(f"{name}\0".encode())).hexdigest()
        counts = {"rows": data.rows, "items": len(data.items)}
        return {"id": f"dataset-{digest[:24]}", "name": name, "warnings": data.warnings, **counts}
