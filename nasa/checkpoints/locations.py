"""Where a model's files are: in a folder, on the Hugging Face hub, or on S3, from where they are copied to a cache."""

import glob
import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock

from nasa.core.errors import ModelError
from nasa.core.files import as_os_errors, cause_of, open_storage

_MAX_COPIES = 4
_IN_USE_SECONDS = 3600
"""Age below which a copy is never evicted, since another job may still be fetching or loading it."""
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt"]
_MODEL_FILES = (
    "*model*.safetensors*",
    "*model*.bin*",
    "*config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*.jinja",
)


def canonical_name(model: str) -> str:
    """Return a hub id unchanged, and a folder as an absolute path."""
    if model.startswith("s3://"):
        return model.rstrip("/")
    try:
        folder = Path(model).expanduser()
        return str(folder.resolve()) if model and folder.is_dir() else model
    except (OSError, RuntimeError, ValueError):
        return model


class Location:
    """A model's files. Creating one fetches the small files into `folder`. A hub id may end in `@revision`."""

    def __init__(self, name: str) -> None:
        self.name = self.pinned_name = canonical_name(name)
        self.revision: str | None = None  # the hub's commit, which `pinned_name` includes and `name` does not
        self._remote = RemoteFolder(self.name) if self.name.startswith("s3://") else None
        if self._remote:
            self._remote.fetch(_SMALL_FILES)
            self.folder = self._remote.folder
        elif Path(self.name).is_absolute() and Path(self.name).is_dir():
            self.folder = Path(self.name)
        else:
            self.name, _, revision = self.name.partition("@")
            self.folder = _download(self.name, _SMALL_FILES, revision or None)
            self.revision = self.folder.name
            self.pinned_name = f"{self.name}@{self.revision}"

    def has_any(self, *files: str) -> bool:
        return any((self.folder / file).is_file() for file in files)

    def fetch(self, files: Sequence[str]) -> None:
        """Download the named files, skipping any that the location lacks."""
        patterns = [glob.escape(file) for file in files if not self.has_any(file)]
        if patterns and self._remote:
            self._remote.fetch(patterns)
        elif patterns and self.revision:
            _download(self.name, [*patterns, "config.json"], self.revision)  # the hub warns if nothing matches


def model_files(name: str) -> list[Path]:
    """Return the weights, settings and tokenizer of a model that is a local folder."""
    folder = Path(canonical_name(name))
    return [file for pattern in _MODEL_FILES for file in folder.glob(pattern)] if folder.is_absolute() else []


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
            partial = self.folder / ".part"
            with FileLock(self.folder / ".lock"):
                for name, entry in self._files.items():
                    if any(fnmatchcase(name, pattern) for pattern in patterns) and not (self.folder / name).exists():
                        self._filesystem.get_file(entry["name"], str(partial))
                        partial.replace(self.folder / name)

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
            raise ModelError(message, retryable=retryable) from error


def _download(name: str, patterns: list[str], revision: str | None) -> Path:
    """Download the matching files of a revision, or of the newest. Small files of a cached model show no progress."""
    from huggingface_hub import constants, errors, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import tqdm

    class SilentTqdm(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    not_found = f"The model {name}{f'@{revision}' if revision else ''} was not found: it is not a folder here, and"
    try:
        cached = isinstance(try_to_load_from_cache(name, "config.json", revision=revision), str)
        bar = SilentTqdm if cached and not any(name.endswith(".safetensors") for name in patterns) else None
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"], tqdm_class=bar)
        )
    except errors.HFValidationError as error:
        raise ModelError(f"{not_found} not a hub id of the form owner/name.") from error
    except errors.GatedRepoError as error:
        raise ModelError(f"The model {name} is gated. Accept its terms on the hub and set HF_TOKEN.") from error
    except errors.RevisionNotFoundError as error:
        raise ModelError(f"The model {name} has no revision {revision}. Name a branch, a tag or a commit.") from error
    except errors.RepositoryNotFoundError as error:
        raise ModelError(f"{not_found} the hub has no such model. For a private one, set HF_TOKEN.") from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", 503)
        retryable = not constants.HF_HUB_OFFLINE and (status == 429 or status >= 500)
        message = f"{not_found} the hub refused it or cannot be reached. Check the name."
        raise ModelError(message, retryable=retryable) from error
    except Exception as error:  # a full disk, a proxy and a broken transfer each have a type of their own
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"Cannot download {name}: {cause}.", retryable=True) from error
