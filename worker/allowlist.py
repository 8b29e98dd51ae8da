"""The check of a job's model against NASA_ALLOWED_MODELS."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from nasa.checkpoints.locations import canonical_name
from worker.errors import ForbiddenError

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def require_allowed(model: str, allowed: str | None) -> None:
    """Refuse a model outside `allowed`: comma-separated hub patterns, S3 prefixes and folders. None allows all."""
    if allowed is not None and not any(_matches(entry.strip(), model) for entry in allowed.split(",") if entry.strip()):
        raise ForbiddenError(f"The model {model} is not among those that this service allows (NASA_ALLOWED_MODELS).")


def _matches(entry: str, model: str) -> bool:
    if entry.startswith("s3://") or model.startswith("s3://"):
        inside = f"{model}/".startswith(f"{entry.rstrip('/*')}/") and entry.startswith("s3://")
        return inside and not {".", ".."} & set(model.split("/")) and not re.search(r"::|[?*\[\\]", model)
    name = canonical_name(model)  # a folder here is what would be loaded, even if its name looks like a hub id
    if _HUB_ID.fullmatch(repository := name.partition("@")[0]):  # a pattern with no revision allows them all
        return any(fnmatchcase(spelling.lower(), entry.lower()) for spelling in (name, repository))
    folder = os.path.expanduser(entry)  # noqa: PTH111 - Path's raises for an unknown user
    is_folder = entry.startswith(("/", ".", "~")) or Path(folder).is_dir()
    return is_folder and Path(os.path.realpath(name)).is_relative_to(os.path.realpath(folder.rstrip("*")))
