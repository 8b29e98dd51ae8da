"""The items that two treatments put on different sides."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from nasa.core.items import Item
from nasa.core.values import FrozenModel
from nasa.stats.calibration import DecisionArrays, sigmoid

_SHOWN = 25
_CHARACTERS = 300


class Flip(FrozenModel):
    """Long texts are cut."""

    id: str | int | None
    question: str
    context: str | None
    candidate: str | None
    label: bool | None
    yes: bool
    """The new side."""
    before: float
    after: float
    """With `before`, the probability of Yes."""

    @property
    def right(self) -> bool | None:
        return None if self.label is None else self.label == self.yes


class Flips(FrozenModel):
    count: int
    fixed: int
    broken: int
    """With `fixed`, the labelled items among them that are now wrong, or right."""
    items: tuple[Flip, ...]
    """The 25 that moved furthest of the broken, then of the fixed, then of the unlabelled."""


def flips(items: Sequence[Item], before: DecisionArrays, after: DecisionArrays) -> Flips:
    old, new = sigmoid(before.log_odds), sigmoid(after.log_odds)
    rows = sorted(np.flatnonzero(before.yes != after.yes).tolist(), key=lambda row: -abs(new[row] - old[row]))
    broken = [row for row in rows if items[row].label == before.yes[row]]
    fixed = [row for row in rows if items[row].label == after.yes[row]]
    bare = [row for row in rows if items[row].label is None]

    def flip(row: int) -> Flip:
        item = items[row]
        texts = {name: _cut(getattr(item, name)) for name in ("question", "context", "candidate")}
        return Flip(id=item.id, label=item.label, yes=bool(after.yes[row]), before=old[row], after=new[row], **texts)

    shown = chain(broken[:_SHOWN], fixed[:_SHOWN], bare[:_SHOWN])
    return Flips(count=len(rows), fixed=len(fixed), broken=len(broken), items=tuple(map(flip, shown)))


def _cut(text: str | None) -> str | None:
    return f"{text[:_CHARACTERS]}…" if text and len(text) > _CHARACTERS else text
