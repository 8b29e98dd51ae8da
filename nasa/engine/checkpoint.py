"""Finding a checkpoint's files, in a folder, on S3 or on the Hugging Face hub."""

import glob
import json
from dataclasses import dataclass
from pathlib import Path

from nasa.engine.remote import RemoteFolder
from nasa.errors import ModelError

_INDEX = "model.safetensors.index.json"
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt"]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    weights: tuple[Path, ...]
    revision: str | None
    """The hub's commit, or None for a folder of the user's."""


def canonical_name(model: str) -> str:
    """A hub id as it is, and a folder by a path that means the same from anywhere."""
    if model.startswith("s3://"):
        return model.rstrip("/")
    try:
        folder = Path(model).expanduser()
        return str(folder.resolve()) if model and folder.is_dir() else model
    except (OSError, RuntimeError, ValueError):
        return model


def find_checkpoint(model: str, *, with_weights: bool = True) -> Checkpoint:
    """Locate the files, and download those that are missing. Pickled weights are never fetched or read."""
    name = canonical_name(model)
    if Path(name).is_absolute() and Path(name).is_dir():
        folder, revision = Path(name), None
    elif name.startswith("s3://"):
        remote = RemoteFolder(name)
        remote.fetch(_SMALL_FILES)
        folder, revision = remote.copy, None
        remote.fetch([glob.escape(file) for file in _weight_names(folder) if with_weights])
    else:
        folder = _download(name, _SMALL_FILES, None)
        revision = folder.name
        if with_weights and not all((folder / file).is_file() for file in _weight_names(folder)):
            _download(name, _weight_names(folder), revision)
    if not (folder / "config.json").is_file():
        raise ModelError(f"{name} has no config.json, so it is not a transformers checkpoint.")
    weights = tuple(folder / file for file in _weight_names(folder) if with_weights)
    if missing := [path.name for path in weights if not path.is_file()]:
        raise ModelError(f"{name} has no {missing[0]}. Only safetensors weights are loaded, never pickled ones.")
    return Checkpoint(name, folder, weights, revision)


def _weight_names(folder: Path) -> list[str]:
    if (folder / "model.safetensors").is_file() or not (folder / _INDEX).is_file():
        return ["model.safetensors"]
    try:
        names = sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError):
        names = []
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError(f"{folder / _INDEX} is damaged: it does not list the weight files.")
    return names


def _download(name: str, patterns: list[str], revision: str | None) -> Path:
    """Without a revision, ask the hub for the newest. That shows no progress if the model is here already."""
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import tqdm

    class Hidden(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    unknown = f"The model {name} was not found: it is not a folder here, and"
    try:
        cached = revision is None and isinstance(try_to_load_from_cache(name, "config.json"), str)
        bar = Hidden if cached else None
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"], tqdm_class=bar)
        )
    except errors.HFValidationError as error:
        raise ModelError(f"{unknown} not a hub id of the form owner/name.") from error
    except errors.GatedRepoError as error:
        raise ModelError(f"The model {name} is gated. Accept its terms on the hub and set HF_TOKEN.") from error
    except errors.RepositoryNotFoundError as error:
        raise ModelError(f"{unknown} the hub has no such model. For a private one, set HF_TOKEN.") from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise ModelError(f"{unknown} the hub refused it or cannot be reached. Check the name.") from error
    except OSError as error:
        raise ModelError(f"Cannot download {name}: {error.strerror or error}.", passing=True) from error
