"""Drawing rows in a seeded order."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def shuffled(values: Iterable[T], seed: int | np.random.Generator) -> list[T]:
    result = list(values)
    np.random.default_rng(seed).shuffle(result)
    return result
