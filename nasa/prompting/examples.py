"""Labelled items, ready for the engine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nasa.backends.base import Bools
from nasa.core.items import Item
from nasa.prompting.prompts import Prompt, Prompter
from nasa.stats.metrics import labels_of


@dataclass(frozen=True)
class Examples:
    items: Sequence[Item]
    prompts: Sequence[Prompt]

    @classmethod
    def of(cls, items: Sequence[Item], prompter: Prompter) -> Self:
        return cls(items, [prompter.build(item) for item in items])

    @property
    def labels(self) -> Bools:
        return labels_of(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)([self.items[row] for row in rows], [self.prompts[row] for row in rows])

    def where(self, chosen: Bools) -> Self:
        return self.take(np.flatnonzero(chosen))

    def sample(self, label: bool, most: int, random: np.random.Generator) -> list[int]:
        """Up to `most` rows with the label."""
        return [int(row) for row in random.permutation(np.flatnonzero(self.labels == label))[:most]]
