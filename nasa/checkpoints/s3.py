"""Checkpoints on S3, copied to a cache on this machine."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase

from filelock import FileLock

from nasa.core.errors import ModelError
from nasa.core.storage import as_os_errors, cause_of, open_storage

_MAX_COPIES = 4
_IN_USE_SECONDS = 3600
"""Age below which a copy is never evicted, since another job may still be fetching or loading it."""


class RemoteFolder:
    """An S3 folder with a local copy. The copy is named after the files' versions, so changed files are refetched."""

    def __init__(self, url: str) -> None:
        from huggingface_hub import cached_assets_path

        self._url = url
        with self._as_model_error():
            self._filesystem, path = open_storage(url)
            listed = [entry for entry in self._filesystem.ls(path, detail=True) if entry["type"] == "file"]
            self._files = {entry["name"].rpartition("/")[2]: entry for entry in listed}
            entries = sorted(self._files.items())
            versions = [[name, entry["size"], entry.get("ETag"), entry.get("LastModified")] for name, entry in entries]
            self._cache = cached_assets_path("nasa-align", "s3")
        self.folder = self._cache / hashlib.sha256(json.dumps([url, versions], default=str).encode()).hexdigest()[:32]

    def fetch(self, patterns: Sequence[str]) -> None:
        with self._as_model_error():
            self.folder.mkdir(exist_ok=True)
            self.folder.touch()
            self._evict_old_copies()
        with self._as_model_error(), FileLock(self.folder / ".lock"):
            for name, entry in self._files.items():
                if any(fnmatchcase(name, pattern) for pattern in patterns) and not (self.folder / name).exists():
                    self._filesystem.get_file(entry["name"], str(self.folder / ".part"))
                    (self.folder / ".part").replace(self.folder / name)

    def _evict_old_copies(self) -> None:
        with FileLock(self._cache / ".lock"):
            copies = [(copy.stat().st_mtime, copy) for copy in self._cache.iterdir() if copy.is_dir()]
            for last_used, copy in sorted(copies, reverse=True)[_MAX_COPIES:]:
                if time.time() - last_used > _IN_USE_SECONDS:
                    shutil.rmtree(copy, ignore_errors=True)

    @contextmanager
    def _as_model_error(self) -> Iterator[None]:
        try:
            with as_os_errors():
                yield
        except FileNotFoundError as error:
            raise ModelError(f"The model {self._url} was not found: there are no files under that prefix.") from error
        except (OSError, ValueError) as error:
            cause = cause_of(error) if isinstance(error, OSError) else error
            retryable = not isinstance(error, PermissionError | ValueError)
            message = f"Cannot fetch {self._url}: {cause}. Check the AWS_* variables."
            raise ModelError(message, passing=retryable) from error
