"""Every costly result of a study, kept under a hash of what it depends on, so that a second run goes on."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from nasa.errors import OptionError
from nasa.files import atomic

Arrays = Mapping[str, NDArray[Any]]
_FORMAT_VERSION = 1


def digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


class Notebook:
    """`model` stands for the weights and their precision. A damaged entry is worked out again."""

    def __init__(self, folder: Path, model: object) -> None:
        self._folder, self._model = folder, model

    def path(self, key: object) -> Path:
        return self._folder / f"{digest([_FORMAT_VERSION, self._model, key])}.safetensors"

    def kept(self, key: object, work: Callable[[], Arrays]) -> Arrays:
        path = self.path(key)
        with suppress(OSError, SafetensorError):
            return load_file(path)
        arrays = {name: np.ascontiguousarray(values) for name, values in work().items()}
        try:
            with atomic(path) as stream:
                stream.write(save(arrays))
        except OSError as error:
            raise OptionError(f"Cannot save the study's progress in {self._folder}: {error.strerror}.") from error
        return arrays
