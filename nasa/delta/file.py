"""The delta as one safetensors file. docs/formats.md describes it."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nasa.core.errors import DeltaError, explain
from nasa.core.files import FilePath, atomic_write
from nasa.core.heads import HeadSlice
from nasa.delta.manifest import FORMAT_VERSION, Manifest

Tensors = Mapping[HeadSlice, NDArray[np.float32]]  # [head_dim, hidden] each
_FORMAT = "nasa-delta"


@dataclass(frozen=True)
class Delta:
    id: str
    manifest: Manifest
    tensors: Tensors

    @classmethod
    def create(cls, manifest: Manifest, tensors: Tensors) -> Self:
        return cls(_content_id(_canonical_json(manifest), tensors), manifest, tensors)


def write_delta(delta: Delta, path: Path) -> None:
    metadata = {
        "format": _FORMAT,
        "id": delta.id,
        "manifest": _canonical_json(delta.manifest),
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    # safetensors copies memory as it lies, whatever the strides.
    tensors = {head_slice.name: np.ascontiguousarray(tensor) for head_slice, tensor in delta.tensors.items()}
    try:
        with atomic_write(path) as stream:
            stream.write(save(tensors, metadata))
    except OSError as error:
        raise DeltaError(f"Cannot write the delta to {path}: {error.strerror}.", passing=True) from error


def read_delta(source: FilePath, name: str | None = None) -> Delta:
    """Read a delta and check it against its id. Errors call the file `name`."""
    path = Path(source)
    name = name or str(path)
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        raise DeltaError(f"The delta file {name} does not exist.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise DeltaError(f"{name} is a safetensors file, but not a delta. `nasa align` makes one.")
            manifest = _parse_manifest(metadata["manifest"], name)
            tensors = {HeadSlice.parse(key): file.get_tensor(key) for key in list(file.keys())}
        _check_tensors(tensors, manifest)
    except ValidationError as error:
        raise DeltaError(f"The delta {name} is damaged: {explain(error)}.") from error
    except (SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DeltaError(f"{name} is damaged or not a delta: {error}.") from error
    # The stored text is hashed, so that an id outlasts additions to the manifest.
    if _content_id(metadata["manifest"], tensors) != metadata.get("id"):
        raise DeltaError(f"The delta {name} is damaged: its content does not match its id.")
    return Delta(metadata["id"], manifest, tensors)


def as_delta(delta: FilePath | Delta | None) -> Delta | None:
    return delta if delta is None or isinstance(delta, Delta) else read_delta(delta)


def _parse_manifest(text: str, name: str) -> Manifest:
    fields = json.loads(text)
    if fields["format_version"] > FORMAT_VERSION:
        raise DeltaError(
            f"{name} has delta format {fields['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade nasa-align."
        )
    return Manifest.model_validate(fields)


def _check_tensors(tensors: Tensors, manifest: Manifest) -> None:
    for head_slice, tensor in tensors.items():
        if tensor.dtype != np.float32 or not np.isfinite(tensor).all():
            raise ValueError(f"the tensor {head_slice.name} is not finite float32")
    queries = {HeadSlice(head.layer, "q", head.head) for head in manifest.heads}
    layers = {head_slice.layer for head_slice in queries}
    if {head_slice for head_slice in tensors if head_slice.kind == "q" or head_slice.layer not in layers} != queries:
        raise ValueError("its tensors are not those of the heads that it lists")


def _canonical_json(manifest: Manifest) -> str:
    return json.dumps(manifest.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))


def _content_id(manifest: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(manifest.encode())
    for head_slice, tensor in sorted(tensors.items()):
        digest.update(f"{head_slice.name}{list(tensor.shape)}".encode())
        digest.update(tensor.astype("<f4").tobytes())
    return f"delta-{digest.hexdigest()[:24]}"
