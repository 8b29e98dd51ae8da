"""Labelled items together with their prompts, and ways to sample and batch them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nasa.core.arrays import Bools
from nasa.core.items import Item
from nasa.prompting.prompts import Prompt
from nasa.stats.metrics import labels_of

_MAX_RUN = 4


@dataclass(frozen=True)
class Examples:
    items: Sequence[Item]
    prompts: Sequence[Prompt]

    @property
    def labels(self) -> Bools:
        return labels_of(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __add__(self, other: Self) -> Self:
        return type(self)([*self.items, *other.items], [*self.prompts, *other.prompts])

    def take(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)([self.items[row] for row in rows], [self.prompts[row] for row in rows])

    def where(self, mask: Bools) -> Self:
        return self.take(np.flatnonzero(mask))

    def sample(self, label: bool, limit: int, rng: np.random.Generator) -> list[int]:
        """Draw up to `limit` random rows that have the label."""
        return [int(row) for row in rng.permutation(np.flatnonzero(self.labels == label))[:limit]]

    def batches(self, size: int, rng: np.random.Generator) -> list[list[int]]:
        """Shuffle the rows into even batches of at most `size`.

        The candidates of one question stay side by side. Its tokens are then computed once, and the gradient comes
        from what sets the right candidate apart.
        """
        groups: dict[object, list[int]] = {}
        for row in rng.permutation(len(self)).tolist():
            groups.setdefault((self.items[row].context, self.items[row].question), []).append(row)
        runs = [rows[start : start + _MAX_RUN] for rows in groups.values() for start in range(0, len(rows), _MAX_RUN)]
        shuffled = [row for index in rng.permutation(len(runs)) for row in runs[index]]
        return [rows.tolist() for rows in np.array_split(shuffled, -(-len(shuffled) // size))]
