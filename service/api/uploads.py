"""Taking an uploaded file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from fastapi import UploadFile

from worker.store import Store


@contextmanager
def received(store: Store, file: UploadFile) -> Iterator[tuple[Path, str]]:
    """A local copy, and a name for messages. The client's name never becomes a path."""
    name = "".join(filter(str.isprintable, PureWindowsPath(file.filename or "").name))[-200:]
    with store.scratch.folder() as folder:
        with (folder / "upload").open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
        yield folder / "upload", name or "the upload"
