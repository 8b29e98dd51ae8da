"""The delta as one safetensors file. docs/formats.md describes it."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nasa.core.arrays import Floats
from nasa.core.errors import DeltaError, explain
from nasa.core.files import FilePath, atomic_write
from nasa.core.heads import HeadSlice
from nasa.delta.manifest import FORMAT_VERSION, Manifest
from nasa.delta.readout import Guard, Readout

Tensors = Mapping[HeadSlice, NDArray[np.float32]]  # [head_dim, hidden] each
_FORMAT = "nasa-delta"
_TESTED = {"at_fitting", "unusable", "probe_scores"}
"""The fields of the manifest that come from its tests. They are stored beside it, and play no part in the id."""
_READOUT = "readout.weight"
_MEANS = "guard.means"
_SCALES = "guard.scales"


@dataclass(frozen=True)
class Delta:
    id: str
    manifest: Manifest
    tensors: Tensors
    readout: Readout | None = None
    guard: Guard | None = None

    @classmethod
    def create(
        cls, manifest: Manifest, tensors: Tensors, readout: Readout | None = None, guard: Guard | None = None
    ) -> Self:
        parts = {"format_version": FORMAT_VERSION, "readout": readout and readout.info, "guard": guard and guard.info}
        draft = cls("", manifest.model_copy(update=parts), tensors, readout, guard)
        return replace(draft, id=_content_id(_canonical_json(draft.manifest), draft.arrays()))

    def revised(self, **changes: object) -> Self:
        """Return a new delta, with its own id, in which some fields of the manifest are changed."""
        return self.create(self.manifest.model_copy(update=changes), self.tensors, self.readout, self.guard)

    def having_seen(self, keys: Iterable[str]) -> Self:
        """Return a new delta that counts the rows with these keys among those that it was made from."""
        training = self.manifest.training
        return self.revised(
            training=training.model_copy(update={"row_hashes": tuple(sorted({*training.row_hashes, *keys}))})
        )

    def with_options(self, **options: object) -> Self:
        """Return a new delta whose recipe has these options of `align`. One that is None is taken out."""
        if (recipe := self.manifest.recipe) is None:
            return self
        merged = {name: value for name, value in (recipe.options | options).items() if value is not None}
        return self.revised(recipe=recipe.model_copy(update={"options": merged}))

    def arrays(self) -> dict[str, Floats]:
        """Return every tensor under the name that it has in the file."""
        arrays: dict[str, Floats] = {head_slice.name: tensor for head_slice, tensor in self.tensors.items()}
        arrays |= {_READOUT: self.readout.weight} if self.readout else {}
        return arrays | ({_MEANS: self.guard.means, _SCALES: self.guard.scales} if self.guard else {})


def write_delta(delta: Delta, path: Path) -> None:
    metadata = {
        "format": _FORMAT,
        "id": delta.id,
        "manifest": _canonical_json(delta.manifest),
        "tested": (tested := delta.manifest.model_dump_json(include=_TESTED)),
        "tested_hash": _content_id(tested, {}),
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    # safetensors copies memory as it lies, whatever the strides.
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in delta.arrays().items()}
    try:
        with atomic_write(path) as stream:
            stream.write(save(tensors, metadata))
    except OSError as error:
        raise DeltaError(f"Cannot write the delta to {path}: {error.strerror}.", retryable=True) from error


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
            return _parse(metadata, file, name)
    except ValidationError as error:
        raise DeltaError(f"The delta {name} is damaged: {explain(error)}.") from error
    except (SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DeltaError(f"{name} is damaged or not a delta: {error}.") from error


def as_delta(delta: FilePath | Delta | None) -> Delta | None:
    return delta if delta is None or isinstance(delta, Delta) else read_delta(delta)


def _parse(metadata: Mapping[str, str], file: Any, name: str) -> Delta:
    """Build the delta. A file that matches its id but holds something unknown is not damaged: it is newer."""
    fields = json.loads(metadata["manifest"])
    upgrade = f"{name} needs a newer version of nasa-align"
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise DeltaError(f"{upgrade}: it has delta format {version}, and this release reads up to {FORMAT_VERSION}.")
    arrays = {key: file.get_tensor(key) for key in list(file.keys())}
    # The stored text is hashed, so that an id outlasts additions to the manifest.
    intact = _content_id(metadata["manifest"], arrays) == metadata.get("id")
    if metadata.keys() & {"tested", "tested_hash"}:
        intact &= _content_id(metadata["tested"], {}) == metadata["tested_hash"]
        fields |= json.loads(metadata["tested"])
    if version == 2 and fields.get("out_of_domain") == "base":  # it was the default, so nobody need have asked for it
        fields["out_of_domain"] = "abstain"
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        if intact and all(problem["type"] in ("extra_forbidden", "literal_error") for problem in error.errors()):
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise DeltaError(f"{upgrade}: this release does not know its {field}.") from error
        raise
    for key, array in arrays.items():
        if array.dtype != np.float32 or not np.isfinite(array).all():
            raise ValueError(f"the tensor {key} is not finite float32")
    readout = Readout(manifest.readout, arrays.pop(_READOUT)) if manifest.readout else None
    guard = Guard(manifest.guard, arrays.pop(_MEANS), arrays.pop(_SCALES)) if manifest.guard else None
    delta = Delta(metadata.get("id", ""), manifest, {HeadSlice.parse(k): v for k, v in arrays.items()}, readout, guard)
    _check_shapes(delta)
    if not intact:
        raise DeltaError(f"The delta {name} is damaged: its content does not match its id.")
    return delta


def _check_shapes(delta: Delta) -> None:
    queries = {HeadSlice(head.layer, "q", head.head) for head in delta.manifest.heads}
    layers = {head_slice.layer for head_slice in queries}
    if {one for one in delta.tensors if one.kind == "q" or one.layer not in layers} != queries:
        raise ValueError("its tensors are not those of the heads that it lists")
    readout = delta.readout
    guard = delta.guard
    shapes = set()
    if readout:
        shapes.add((readout.info.layers, readout.weight.shape[1:]))
        if {len(readout.weight), len(readout.info.offsets)} != {outputs := delta.manifest.question.outputs}:
            raise ValueError(f"its read-out must have {'one output' if outputs == 1 else f'{outputs} outputs'}")
    if guard:
        shapes.add((guard.info.layers, guard.means.shape[1:]))
        if guard.means.shape != guard.scales.shape or not guard.scales.size or guard.scales.min() <= 0:
            raise ValueError("its guard's scales do not fit its means")
    if len(shapes) > 1 or any(not band or len(shape) != 2 or shape[0] != len(band) for band, shape in shapes):
        raise ValueError("its read-out or guard does not fit the layers that it lists")


def _canonical_json(manifest: Manifest) -> str:
    return json.dumps(manifest.model_dump(mode="json", exclude=_TESTED), sort_keys=True, separators=(",", ":"))


def _content_id(manifest: str, arrays: Mapping[str, Floats]) -> str:
    """Hash the manifest, then the heads' tensors in the order of their numbers, then any others by name."""
    digest = hashlib.sha256(manifest.encode())
    heads = sorted((name for name in arrays if name.startswith("layers.")), key=HeadSlice.parse)
    for name in [*heads, *sorted(arrays.keys() - heads)]:
        digest.update(f"{name}{list(arrays[name].shape)}".encode())
        digest.update(arrays[name].astype("<f4").tobytes())
    return f"delta-{digest.hexdigest()[:24]}"


def seen_rows(delta: Delta | None) -> frozenset[str]:
    """Return the keys of the rows that a delta was made from, whose labels would flatter it."""
    return frozenset(delta.manifest.training.row_hashes if delta else ())
