"""A study's costly results, each stored under a hash of what it depends on, so that a second run can resume."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from nasa.core.errors import OptionError
from nasa.core.files import atomic_write

Arrays = Mapping[str, NDArray[Any]]
_FORMAT_VERSION = 1
_HASHES = "marks"  # the stored name of the array that holds each row's hash


def digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


class ResultCache:
    """A folder of cached arrays. `model` identifies the weights and precision. A damaged entry is computed again."""

    def __init__(self, folder: Path, model: object) -> None:
        self._folder, self._model = folder, model

    def path(self, key: object) -> Path:
        return self._folder / f"{digest([_FORMAT_VERSION, self._model, key])}.safetensors"

    def get_or_compute(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        return self._load(key) or self._save(key, compute())

    def get_or_compute_rows(self, key: object, ids: Sequence[object], compute: Callable[[list[int]], Arrays]) -> Arrays:
        """Return arrays with a row for each of `ids`. `compute` is given the indices of those that are not cached."""
        cached, hashes = self._load(key), [digest(id_) for id_ in ids]
        known = [stored.tobytes().hex() for stored in cached.get(_HASHES, ())]
        indices = {hash_: index for index, hash_ in enumerate(hashes)}
        if missing := sorted(indices[hash_] for hash_ in indices.keys() - known):
            known += [hashes[index] for index in missing]
            added = {k: np.concatenate([cached[k], rows]) if cached else rows for k, rows in compute(missing).items()}
            cached = self._save(key, added | {_HASHES: np.array([list(bytes.fromhex(h)) for h in known], np.uint8)})
        row = {hash_: index for index, hash_ in enumerate(known)}
        return {name: rows[[row[hash_] for hash_ in hashes]] for name, rows in cached.items() if name != _HASHES}

    def _load(self, key: object) -> Arrays:
        with suppress(OSError, SafetensorError):
            return load_file(self.path(key))
        return {}

    def _save(self, key: object, arrays: Arrays) -> Arrays:
        arrays = {name: np.ascontiguousarray(values) for name, values in arrays.items()}
        try:
            with atomic_write(self.path(key)) as stream:
                stream.write(save(arrays))
        except OSError as error:
            raise OptionError(f"Cannot save the study's progress in {self._folder}: {error.strerror}.") from error
        return arrays
