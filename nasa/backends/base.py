"""What a model made of some prompts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Readings:
    """In the prompts' order."""

    logit: Floats  # [prompts]
    label_mass: Floats  # [prompts]
    nas: Floats  # [prompts, layers, heads], with no layers unless NAS was asked for

    @property
    def item_nas(self) -> Floats:
        total: Floats = self.nas.sum(axis=(1, 2), dtype=np.float64)
        return total

    @property
    def head_nas(self) -> Floats:  # [layers, heads]
        mean: Floats = self.nas.mean(axis=0, dtype=np.float64)
        return mean
