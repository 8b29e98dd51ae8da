"""Every costly result of a study, kept under a hash of what it depends on, so that a second run goes on."""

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
from nasa.core.files import atomic

Arrays = Mapping[str, NDArray[Any]]
_FORMAT_VERSION = 1
_MARKS = "marks"


def digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


class ResultCache:
    """`model` stands for the weights and their precision. A damaged entry is worked out again."""

    def __init__(self, folder: Path, model: object) -> None:
        self._folder, self._model = folder, model

    def path(self, key: object) -> Path:
        return self._folder / f"{digest([_FORMAT_VERSION, self._model, key])}.safetensors"

    def kept(self, key: object, work: Callable[[], Arrays]) -> Arrays:
        return self._load(key) or self._save(key, work())

    def rows(self, key: object, wanted: Sequence[object], work: Callable[[list[int]], Arrays]) -> Arrays:
        """Arrays with a row for each of `wanted`. `work` is given the places of those that have none yet."""
        kept, marks = self._load(key), [digest(own) for own in wanted]
        known = [own.tobytes().hex() for own in kept.get(_MARKS, ())]
        places = {mark: place for place, mark in enumerate(marks)}
        if missing := sorted(places[mark] for mark in places.keys() - known):
            known += [marks[place] for place in missing]
            added = {name: np.concatenate([kept[name], own]) if kept else own for name, own in work(missing).items()}
            kept = self._save(key, added | {_MARKS: np.array([list(bytes.fromhex(own)) for own in known], np.uint8)})
        row = {mark: index for index, mark in enumerate(known)}
        return {name: own[[row[mark] for mark in marks]] for name, own in kept.items() if name != _MARKS}

    def _load(self, key: object) -> Arrays:
        with suppress(OSError, SafetensorError):
            return load_file(self.path(key))
        return {}

    def _save(self, key: object, arrays: Arrays) -> Arrays:
        arrays = {name: np.ascontiguousarray(values) for name, values in arrays.items()}
        try:
            with atomic(self.path(key)) as stream:
                stream.write(save(arrays))
        except OSError as error:
            raise OptionError(f"Cannot save the study's progress in {self._folder}: {error.strerror}.") from error
        return arrays
