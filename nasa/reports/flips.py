"""The items that two treatments put on different sides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nasa.core.items import Item
from nasa.core.values import FrozenModel
from nasa.stats.calibration import DecisionArrays, sigmoid

_MAX_SHOWN = 25
_MAX_CHARACTERS = 300


class Flip(FrozenModel):
    """An item that changed sides, with long texts shortened. `before` and `after` are its probabilities of Yes."""

    id: str | int | None
    question: str
    context: str | None
    candidate: str | None
    label: bool | None
    yes: bool
    """Whether the item is now answered Yes."""
    before: float
    after: float

    @property
    def right(self) -> bool | None:
        return None if self.label is None else self.label == self.yes


class Flips(FrozenModel):
    count: int
    fixed: int
    broken: int
    """The number of labelled items that changed sides and are now wrong. `fixed` counts those now right."""
    items: tuple[Flip, ...]
    """The 25 broken items that moved furthest, then the 25 such fixed ones, then the 25 such unlabelled ones."""


def flips(items: Sequence[Item], before: DecisionArrays, after: DecisionArrays) -> Flips:
    old, new = sigmoid(before.log_odds), sigmoid(after.log_odds)
    rows = sorted(np.flatnonzero(before.yes != after.yes).tolist(), key=lambda row: -abs(new[row] - old[row]))
    broken = [row for row in rows if items[row].label == before.yes[row]]
    fixed = [row for row in rows if items[row].label == after.yes[row]]
    unlabelled = [row for row in rows if items[row].label is None]

    def flip(row: int) -> Flip:
        item = items[row]
        texts = shortened_texts(item)
        return Flip(id=item.id, label=item.label, yes=bool(after.yes[row]), before=old[row], after=new[row], **texts)

    shown = broken[:_MAX_SHOWN] + fixed[:_MAX_SHOWN] + unlabelled[:_MAX_SHOWN]
    return Flips(count=len(rows), fixed=len(fixed), broken=len(broken), items=tuple(map(flip, shown)))


def shortened_texts(item: Item) -> dict[str, Any]:
    return {name: _shorten(getattr(item, name)) for name in ("question", "context", "candidate")}


def _shorten(text: str | None) -> str | None:
    return f"{text[:_MAX_CHARACTERS]}…" if text and len(text) > _MAX_CHARACTERS else text
