"""Writing a file or a folder whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nasa.core.errors import OptionError

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only if the block raises no exception."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically. A link or a device, such as /dev/stdout, is written through, not replaced."""
    try:
        with (
            path.open("wb")
            if path.is_symlink() or (path.exists() and not path.is_file())
            else atomic_write(path) as stream
        ):
            stream.write(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder whose files move to `folder`, which must be new or empty, if the block succeeds."""
    temporary, created = folder / f".{uuid.uuid4().hex}.part", False
    try:
        if not (created := not folder.exists()) and not all(path.match(".*.part") for path in folder.iterdir()):
            raise OptionError(f"Cannot write to {folder}: it is not empty. Name a new or empty folder.")
        temporary.mkdir(parents=True)
        yield temporary
        for path in list(temporary.iterdir()):
            path.replace(folder / path.name)
    except OSError as error:
        raise OptionError(f"Cannot write to {folder}: {error.strerror or error}.", passing=True) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        if created:
            with suppress(OSError):
                folder.rmdir()  # succeeds only if the folder is still empty


def check_writable(*paths: Path | None) -> None:
    """Fail before long work, not after it, if its results could not be saved."""
    for path in filter(None, paths):
        try:
            if path.is_dir():
                raise OptionError(f"Cannot write {path}: it is a folder. Name a file.")
            if path.exists() and not path.is_file():
                continue
            parent = next(folder for folder in path.absolute().parents if folder.exists())
        except OSError as error:
            raise OptionError(f"Cannot write {path}: {error.strerror}.") from error
        if not parent.is_dir():
            raise OptionError(f"Cannot write {path}: {parent} is a file, not a folder.")
        if not os.access(parent, os.W_OK | os.X_OK):
            raise OptionError(f"Cannot write {path}: no permission to write in {parent}.")
