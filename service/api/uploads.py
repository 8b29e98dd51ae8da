"""Saving an uploaded file to a scratch folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from fastapi import UploadFile

from worker.store import Store


@contextmanager
def saved_upload(store: Store, file: UploadFile) -> Iterator[tuple[Path, str]]:
    """Yield a temporary copy of the upload, and a name for messages. The client's file name never becomes a path."""
    name = "".join(filter(str.isprintable, PureWindowsPath(file.filename or "").name))[-200:]
    with store.scratch.folder() as folder:
        with (folder / "upload").open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
        yield folder / "upload", name or "the upload"
