"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nasa.errors import OptionError


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only when the block ends well."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Fail before long work, not after it, if its result could not be saved."""
    try:
        if path.is_dir():
            raise OptionError(f"Cannot write {path}: it is a folder. Name a file.")
        parent = next(folder for folder in path.absolute().parents if folder.exists())
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}.") from error
    if not parent.is_dir():
        raise OptionError(f"Cannot write {path}: {parent} is a file, not a folder.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise OptionError(f"Cannot write {path}: no permission to write in {parent}.")
