"""Uploaded datasets. Each is kept byte for byte, after a process of its own has read it once without fault."""

import hashlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import select

from nasa.core.errors import DataError, OptionError
from nasa.core.options import Reading
from nasa.core.text import interface
from nasa.data.readers.state import MAX_BYTES, FileTooLargeError, TooManyRowsError
from nasa.schemas.stored import DatasetPreview, StoredDataset
from nasa.workflows.refit import FEEDBACK_COLUMNS
from worker.errors import OverloadedError, TooLargeError
from worker.reading import MAX_SECONDS, ReadRequest
from worker.store.content_store import ContentStore
from worker.store.database import Row
from worker.store.json_column import parse_row, sendable
from worker.store.tables import datasets

_log = logging.getLogger(__name__)
_READING_AT_ONCE = 2
_WAITING_AT_ONCE = 8
NOT_FROM_LOG = datasets.c.mapping.is_distinct_from(FEEDBACK_COLUMNS)


@dataclass(eq=False)
class Datasets(ContentStore[StoredDataset]):
    table = datasets
    noun = "dataset"
    listed = select(datasets)

    def __post_init__(self) -> None:
        self._admitted = threading.Semaphore(_READING_AT_ONCE + _WAITING_AT_ONCE)
        self._reading = threading.Semaphore(_READING_AT_ONCE)

    def preview(self, source: Path, name: str, reading: Reading, remembered: Reading | None = None) -> DatasetPreview:
        """Read the first rows of a file as `add` would, and store nothing."""
        shown = self._read(path=source, name=name, reading=reading, remembered=remembered, preview=True)
        return DatasetPreview.model_validate(shown)

    def _describe(self, source: Path, name: str, **readings: Reading | None) -> dict[str, Any]:
        figures = self._read(path=source, name=name, **readings)
        reading = Reading.model_validate(figures.pop("reading"))
        own = {"id": _content_id(source, name, reading), "name": name}
        return reading.model_dump() | figures | own | {"mapping": reading.columns, "row_path": reading.rows}

    def _read(self, **asked: Any) -> dict[str, Any]:
        """Have a child process answer the `ReadRequest` with these fields. It gets none of this process's secrets."""
        max_bytes = min(self._settings.max_upload_bytes, MAX_BYTES)
        request = ReadRequest(**asked, interface=interface(), max_rows=self._settings.max_rows, max_bytes=max_bytes)
        name = request.name
        variables = {key: value for key, value in os.environ.items() if not key.startswith(("NASA_", "AWS_", "HF_"))}
        variables |= {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}  # they would reserve memory
        if not self._admitted.acquire(blocking=False):
            raise OverloadedError("Too many uploads are being read. Try again in a moment.")
        try:
            with self._reading:
                command = [sys.executable, "-P", "-m", "worker.reading"]
                child = subprocess.run(
                    command, input=request.model_dump_json().encode(), capture_output=True, env=variables, check=False
                )
        finally:
            self._admitted.release()
        if child.returncode == -signal.SIGPROF:
            raise TooLargeError(
                f"{name} takes far longer to read than a file of its size should: the limits are "
                f"{request.opening_seconds:.1f} s for its first row, and {MAX_SECONDS} s in all."
            )
        if child.returncode:
            _log.error("An upload's reader failed", extra={"status": child.returncode})
            raise DataError(f"{name} cannot be read. It is damaged, or needs more memory than the service has.")

        result: dict[str, Any] = sendable(json.loads(child.stdout))
        message = result.get("message", "")
        match result.get("raised"):
            case None:
                return result
            case "MemoryError":
                raise TooLargeError(
                    f"{name} needs more than the limit of {request.max_memory:,} bytes of memory to read."
                )
            case FileTooLargeError.__name__:
                raise TooLargeError(f"{message} NASA_MAX_UPLOAD_BYTES sets the limit, up to 1 GiB.")
            case TooManyRowsError.__name__:
                raise TooLargeError(f"{message} NASA_MAX_ROWS sets the limit.")
            case kind:
                raise (OptionError if kind == OptionError.__name__ else DataError)(message)

    def _id_of(self, copy: Path, row: Row) -> str:
        return _content_id(copy, row.name, self._from_row(row).reading)

    def _from_row(self, row: Row) -> StoredDataset:
        warnings = list(map(str, row.warnings))
        return parse_row(StoredDataset, row._asdict() | {"warnings": warnings}, columns={}, fields=())


def is_from_log(dataset: StoredDataset) -> bool:
    """Return whether the dataset is a refit's feedback, and so holds the text of logged decisions."""
    return dataset.mapping == FEEDBACK_COLUMNS


def _content_id(source: Path, name: str, reading: Reading) -> str:
    # An option that is not given adds nothing to the hash, so a new option leaves the existing ids as they are.
    options = [value if option == "columns" else f"{option}={value}" for option, value in reading.form().items()]
    prefix = "".join(f"{part}\0" for part in (name, *options) if part)
    with source.open("rb") as file:
        return f"dataset-{hashlib.file_digest(file, lambda: hashlib.sha256(prefix.encode())).hexdigest()[:24]}"
