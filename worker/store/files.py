"""Shared storage: a folder or S3. A file is written whole before any row points to it, and never changes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nasa.core.files import atomic_write
from nasa.core.storage import as_os_errors, cause_of, open_storage
from worker.settings import Settings

_log = logging.getLogger(__name__)
_CHUNK_BYTES = 2**20


class Files:
    """The stored files, by key. Every storage failure is raised as an OSError."""

    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.home / "files")
        self._remote = url.startswith("s3://")
        self._filesystem, self._root = open_storage(url)

    def put(self, key: str, source: Path) -> None:
        if self._remote:
            with as_os_errors():  # an object appears whole or not at all
                self._filesystem.put_file(str(source), self._path(key))
        else:
            with source.open("rb") as reader, atomic_write(Path(self._path(key))) as writer:
                shutil.copyfileobj(reader, writer)

    def fetch(self, key: str, destination: Path) -> Path:
        with as_os_errors():
            self._filesystem.get_file(self._path(key), str(destination))
        return destination

    def stream(self, key: str) -> Iterator[bytes]:
        """Return the file's chunks. The file is opened at once, so a failure comes before a response has begun."""
        with as_os_errors():
            file = self._filesystem.open(self._path(key), "rb")

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

        return chunks()

    def discard(self, key: str) -> None:
        """Remove a file or a folder that no row points to. A failure costs only space."""
        try:
            with suppress(FileNotFoundError), as_os_errors():
                self._filesystem.rm(self._path(key), recursive=True)
        except OSError as error:
            _log.warning("A stored file could not be removed", extra={"file": key, "cause": cause_of(error)})

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


def journal_folder(job: str) -> str:
    """Return the key of the folder for a job's tuning journals, which can be removed once the job has ended."""
    return f"journals/{job}"


def export_folder(job: str) -> str:
    """Return the key of the folder for an export job's zip files, each named after its attempt's token."""
    return f"exports/{job}"
