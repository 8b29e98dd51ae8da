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

_COPIES_KEPT = 4
_IN_USE_SECONDS = 3600
"""Another job may still be fetching or loading a copy that is younger."""


class RemoteFolder:
    """The copy is named after the files' versions, so a checkpoint that is overwritten is fetched again."""

    def __init__(self, url: str) -> None:
        from huggingface_hub import cached_assets_path

        self._url = url
        with self._as_model_error():
            self._system, path = open_storage(url)
            listed = [entry for entry in self._system.ls(path, detail=True) if entry["type"] == "file"]
            self._files = {entry["name"].rpartition("/")[2]: entry for entry in listed}
            versions = [
                [name, e["size"], e.get("ETag"), e.get("LastModified")] for name, e in sorted(self._files.items())
            ]
            self._cache = cached_assets_path("nasa-align", "s3")
        self.copy = self._cache / hashlib.sha256(json.dumps([url, versions], default=str).encode()).hexdigest()[:32]

    def fetch(self, patterns: Sequence[str]) -> None:
        with self._as_model_error():
            self.copy.mkdir(exist_ok=True)
            self.copy.touch()
            self._make_room()
        with self._as_model_error(), FileLock(self.copy / ".lock"):
            for name, entry in self._files.items():
                if any(fnmatchcase(name, pattern) for pattern in patterns) and not (self.copy / name).exists():
                    self._system.get_file(entry["name"], str(self.copy / ".part"))
                    (self.copy / ".part").replace(self.copy / name)

    def _make_room(self) -> None:
        with FileLock(self._cache / ".lock"):
            used = sorted(
                ((copy.stat().st_mtime, copy) for copy in self._cache.iterdir() if copy.is_dir()), reverse=True
            )
            for when, copy in used[_COPIES_KEPT:]:
                if time.time() - when > _IN_USE_SECONDS:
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
            passing = not isinstance(error, PermissionError | ValueError)
            raise ModelError(
                f"Cannot fetch {self._url}: {cause}. Check the AWS_* variables.", passing=passing
            ) from error
