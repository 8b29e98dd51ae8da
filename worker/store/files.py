"""The folder of stored files. A file is written whole before any row points to it, and never changes."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nasa.files import atomic
from worker.errors import StoreError


class Files:
    def __init__(self, home: Path) -> None:
        self._root, self._scratch = home / "files", home / "scratch"
        try:
            for folder in (self._root, self._scratch):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot keep state in {home}: {error.strerror}. Set NASA_HOME.") from error

    def put(self, key: str, source: Path) -> None:
        with source.open("rb") as given, atomic(self._root / key) as stored:
            shutil.copyfileobj(given, stored)

    def local(self, key: str) -> Path:
        """A path on this machine from which the file can be read."""
        return self._root / key

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder for one upload, or for one attempt at a job."""
        with FileLock(self._scratch / "sweep.lock"):
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            in_use = FileLock(folder / "in-use.lock", thread_local=False)
            in_use.acquire()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            in_use.release()

    def sweep(self) -> None:
        """Remove the scratch folders of processes that were killed."""
        with FileLock(self._scratch / "sweep.lock"):
            for folder in filter(Path.is_dir, self._scratch.iterdir()):
                with suppress(Timeout, OSError), FileLock(folder / "in-use.lock", timeout=0):
                    shutil.rmtree(folder)
