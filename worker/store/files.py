"""Shared storage: a folder or S3. A file is written whole before any row points to it, and never changes."""

import hashlib
import logging
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from nasa.core.files import as_os_errors, atomic_write, cause_of, open_storage
from worker.errors import StoreError
from worker.settings import Settings
from worker.store.scratch import Scratch

_log = logging.getLogger(__name__)
CHECKSUM_ENDING = ".sha256"
_CHUNK_BYTES = 2**20
_PARTIAL = f".{'[0-9a-f]' * 32}.part"
"""A glob for the temporary files of `atomic_write`."""
_FOLDERS = {"datasets": "", "deltas": "", "journals": "job-*/", "exports": "job-*/", "pending": "*/"}
"""The folders of the storage, each with a glob for those inside it that hold the files."""


class Files:
    """The stored files, by key. Every storage failure is an OSError, and only a lost file a FileNotFoundError."""

    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.home / "files")
        self._remote = url.startswith("s3://")
        self._filesystem, self._root = open_storage(url)
        self.scratch = Scratch(settings.home)
        self.local_folders = {} if self._remote else {Path(self._root, name): glob for name, glob in _FOLDERS.items()}
        for folder in self.local_folders:
            with suppress(OSError):
                make_private(folder)

    def put(self, key: str, source: Path) -> None:
        if self._remote:
            with as_os_errors():  # an object appears whole or not at all
                self._filesystem.put_file(str(source), self._path(key))
        else:
            with source.open("rb") as reader, self._local_writer(key) as writer:
                shutil.copyfileobj(reader, writer)

    def put_with_checksum(self, key: str, source: Path) -> None:
        """Store a file whose key is not a hash, with its size and hash in a second file, which `stream` checks."""
        with source.open("rb") as file:
            checksum = f"{source.stat().st_size} {hashlib.file_digest(file, 'sha256').hexdigest()}"
        self.write(key + CHECKSUM_ENDING, checksum.encode())
        self.put(key, source)

    def write(self, key: str, content: bytes) -> None:
        if self._remote:
            with as_os_errors():
                self._filesystem.pipe_file(self._path(key), content)
        else:
            with self._local_writer(key) as writer:
                writer.write(content)

    def fetch(self, key: str, destination: Path) -> Path:
        with self._reading():
            self._filesystem.get_file(self._path(key), str(destination))
        return destination

    def stream(self, key: str) -> Iterator[bytes]:
        """Return the file's chunks. A lost or short file fails at once, and an altered one before its last chunk."""
        size = digest = ""
        with suppress(FileNotFoundError), self._reading():  # earlier releases stored no checksum
            size, _, digest = (
                self._filesystem.cat_file(self._path(key + CHECKSUM_ENDING)).decode("latin1").partition(" ")
            )
        damaged = StoreError(f"The stored file {key} is missing or damaged. Run its job again.")
        try:
            with self._reading():
                if size and str(self._filesystem.size(self._path(key))) != size:
                    raise damaged
                chunks = chunks_of(self._filesystem.open(self._path(key), "rb"))
        except FileNotFoundError as error:
            raise damaged from error
        return _checked(chunks, digest, damaged) if digest else chunks

    def names(self, folder: str) -> list[str]:
        """Return the names of the files and folders that are directly in a folder."""
        with suppress(FileNotFoundError, NotADirectoryError), as_os_errors():
            return [path.rpartition("/")[2] for path in self._filesystem.ls(self._path(folder), detail=False)]
        return []

    def discard(self, key: str) -> bool:
        """Remove a file or a folder that no row points to, and return whether it is gone."""
        if key.startswith("exports/") and key.count("/") == 2:
            self.discard_file(key + CHECKSUM_ENDING)
        with _costing_only_space(key):
            with suppress(FileNotFoundError):
                self._filesystem.rm(self._path(key), recursive=True)
            return True
        return False

    def discard_file(self, key: str) -> None:
        """Remove one file, which on S3 takes one request."""
        with _costing_only_space(key):
            self._filesystem.rm_file(self._path(key))

    def discard_partial(self, older_than: float) -> None:
        """Remove the half-written files in a local folder that nothing has written to for this many seconds."""
        for folder, inside in self.local_folders.items():
            for path in folder.glob(inside + _PARTIAL):
                with _costing_only_space(path.name):
                    if path.stat().st_mtime < time.time() - older_than:
                        path.unlink()

    def abort_uploads(self, key: str) -> None:
        """Abort a key's unfinished multipart uploads, whose parts S3 keeps and charges for but does not list."""
        if not self._remote:
            return
        bucket, _, name = self._path(key).partition("/")
        with _costing_only_space(key):
            listed = self._filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=name)
            for upload in listed.get("Uploads", ()):
                if upload["Key"] == name:
                    self._filesystem.abort_mpu(bucket, name, upload["UploadId"])

    def _local_writer(self, key: str) -> AbstractContextManager[BinaryIO]:
        folder = Path(self._root, key.partition("/")[0])
        folder.mkdir(parents=True, exist_ok=True)
        return atomic_write(Path(self._root, key), make_private(folder) & 0o666)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Tell a lost file from a bucket that is not there or a folder that is not mounted, which are outages."""
        try:
            with as_os_errors():
                yield
        except FileNotFoundError as error:
            if self._remote:
                with as_os_errors():
                    self._require_bucket()
            elif not self.names(""):
                raise OSError(f"the folder {self._root} is missing or empty") from error
            raise

    def _require_bucket(self) -> None:
        bucket, _, prefix = self._path("").partition("/")
        try:
            self._filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except FileNotFoundError as error:
            raise OSError(f"there is no bucket {bucket}") from error

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def journal_folder(job: str) -> str:
    """Return the key of the folder for a job's tuning journals, which can be removed once the job has ended."""
    return f"journals/{job}"


def export_folder(job: str) -> str:
    """Return the key of the folder for an export job's zip files, each named after its attempt's token."""
    return f"exports/{job}"


def export_key(job: str, token: int) -> str:
    return f"{export_folder(job)}/{token}"


def make_private(path: Path) -> int:
    """Take all access from the group and from others unless they may write, and return the mode.

    Every role writes, so a store that roles share under a common group stays open to that group.
    """
    before = mode = stat.S_IMODE(path.stat().st_mode)
    for write, everything in ((stat.S_IWGRP, stat.S_IRWXG), (stat.S_IWOTH, stat.S_IRWXO)):
        mode &= ~0 if mode & write else ~everything
    if mode != before:
        with suppress(OSError):  # it is another role's, or on a mount that has no modes
            path.chmod(mode)
    return mode


def _checked(chunks: Iterator[bytes], digest: str, damaged: StoreError) -> Iterator[bytes]:
    """Yield each chunk only once the next is read, so that a download of a damaged file never completes."""
    hashed = hashlib.sha256()
    held = b""
    for chunk in chunks:
        if held:
            yield held
        hashed.update(held := chunk)
    if hashed.hexdigest() != digest:
        raise damaged
    yield held


@contextmanager
def _costing_only_space(key: str) -> Iterator[None]:
    """Log a failure to remove something, and go on."""
    try:
        with suppress(FileNotFoundError), as_os_errors():
            yield
    except OSError as error:
        _log.warning("A stored file could not be removed", extra={"file": key, "cause": cause_of(error)})
