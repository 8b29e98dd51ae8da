"""Shared storage: a folder or S3. A file is written whole before any row points to it, and never changes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nasa.core.files import atomic
from nasa.core.storage import as_os_errors, cause_of, open_storage
from worker.settings import Settings

_log = logging.getLogger(__name__)
_CHUNK = 2**20


class Files:
    """Every failure is an OSError."""

    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.home / "files")
        self._remote = url.startswith("s3://")
        self._system, self._root = open_storage(url)

    def put(self, key: str, source: Path) -> None:
        if self._remote:
            with as_os_errors():  # an object appears whole or not at all
                self._system.put_file(str(source), self._path(key))
        else:
            with source.open("rb") as given, atomic(Path(self._path(key))) as stored:
                shutil.copyfileobj(given, stored)

    def fetch(self, key: str, copy: Path) -> Path:
        with as_os_errors():
            self._system.get_file(self._path(key), str(copy))
        return copy

    def stream(self, key: str) -> Iterator[bytes]:
        """Opens the file at once, so that a failure comes before a response has begun."""
        with as_os_errors():
            file = self._system.open(self._path(key), "rb")

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(_CHUNK), b"")

        return chunks()

    def discard(self, key: str) -> None:
        """Remove a file or a folder that no row points to. A failure costs only space."""
        try:
            with suppress(FileNotFoundError), as_os_errors():
                self._system.rm(self._path(key), recursive=True)
        except OSError as error:
            _log.warning("A stored file could not be removed", extra={"file": key, "cause": cause_of(error)})

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


def journals(job: str) -> str:
    """The stored folder of a job's journals, which has no use once the job has ended."""
    return f"journals/{job}"


def exports(job: str) -> str:
    """The stored folder of an export job's zip files, one for each token. The last token's is the result."""
    return f"exports/{job}"
