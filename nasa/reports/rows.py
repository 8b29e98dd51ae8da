"""The items of a run with their answers, for a caller that wants to list them. A report itself holds only figures."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nasa.core.arrays import Bools
from nasa.core.items import Item, unseen
from nasa.reports.answers import AnyAnswer
from nasa.stats.calibration import ChoiceArrays, DecisionArrays


class AnsweredItem(NamedTuple):
    item: Item
    answer: bool | str | None
    """None for an abstention."""
    confidence: float | None
    repeat: bool = False
    """Whether the delta was made from this item, whose label would then flatter it."""


Receiver = Callable[[Iterator[AnsweredItem]], None]
_receiver: ContextVar[Receiver | None] = ContextVar("rows", default=None)


@contextmanager
def receiving_rows(receiver: Receiver) -> Iterator[None]:
    """Hand over the first items that are answered or tested in this block. Later ones are a rival's."""
    token = _receiver.set(receiver)
    try:
        yield
    finally:
        _receiver.reset(token)


def offer_answers(items: Iterable[Item], answers: Iterable[AnyAnswer], seen: Collection[str]) -> None:
    _offer(
        AnsweredItem(item, None if one.outcome == "abstain" else one.likeliest, one.confidence, _repeats(item, seen))
        for item, one in zip(items, answers, strict=True)
    )


def offer_decisions(
    items: Iterable[Item],
    decisions: DecisionArrays | ChoiceArrays,
    repeats: Bools | None = None,
    *,
    has_confidence: bool,
) -> None:
    def answered(row: int, item: Item) -> AnsweredItem:
        answer, confidence = decisions.likeliest(row, item.options)
        return AnsweredItem(
            item,
            answer if decisions.decided[row] else None,
            confidence if has_confidence else None,
            repeats is not None and item.label is not None and bool(repeats[row]),
        )

    _offer(answered(row, item) for row, item in enumerate(items))


def _repeats(item: Item, seen: Collection[str]) -> bool:
    return bool(seen) and item.label is not None and not unseen([item], seen)


def _offer(rows: Iterator[AnsweredItem]) -> None:
    if receiver := _receiver.get():
        _receiver.set(None)
        receiver(rows)
