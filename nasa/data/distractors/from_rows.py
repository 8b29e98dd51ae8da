"""Wrong answers borrowed from other rows."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nasa.data.stable_random import StableRandom

_CUE = re.compile(
    r"\b(?:(who|whom|whose|where)\b"
    r"|(?:what|which)\s+(?:(?:is|was|are|were|the|an?|name|type|kind|sort|of|other|famous)\s+)*(\w+))"
)
_TRIES = 6


@dataclass(frozen=True, slots=True)
class Lender:
    """A row's answer, with what is needed to tell its kind."""

    question: str
    answer: str
    aliases: tuple[str, ...]
    domain: str | None


class Lenders:
    """Answers shelved by kind and length, so that finding a like one takes no scan."""

    def __init__(self, lenders: Iterable[Lender]) -> None:
        self._shelves: dict[tuple[object, ...], list[Lender]] = defaultdict(list)
        # A common answer stays common here. Lent less often than it is right, it would signal Yes.
        ordered = sorted(lenders, key=lambda lender: (len(lender.answer), lender.answer, lender.question))
        for lender in ordered:
            for kind in _kinds(lender):
                self._shelves[kind].append(lender)
        self._distinct = list({lender.answer: lender for lender in ordered}.values())

    def like(self, borrower: Lender, rng: StableRandom) -> Iterator[Lender]:
        """Yield lenders of the borrower's kind and length first, then ever less like it, then all."""
        length = len(borrower.answer)
        for kind in _kinds(borrower):
            shelf = self._shelves.get(kind, [])
            slack = 1 + length // 12
            low = bisect_left(shelf, length - slack, key=_length)
            high = bisect_right(shelf, length + slack, key=_length)
            for _ in range(min(_TRIES, 2 * (high - low) - 1)):
                yield shelf[rng.between(low, high - 1)]
        middle = bisect_left(self._distinct, length, key=_length)
        for distance in range(len(self._distinct)):
            places = (middle + distance, middle - distance - 1)
            yield from (self._distinct[place] for place in places if 0 <= place < len(self._distinct))


def _length(lender: Lender) -> int:
    return len(lender.answer)


def _kinds(lender: Lender) -> list[tuple[object, ...]]:
    """List an answer's kinds, narrowest first: what was asked for ("who", "city") and how it is written."""
    answer = lender.answer
    capitals = "all" if answer.isupper() else "none" if answer.islower() else "some"
    form = (capitals, answer.endswith("."), answer[0].isalnum(), "\\" in answer)
    size = min(len(answer.split()), 5)
    found = _CUE.search(lender.question.lower())
    cue = (found[1] or found[2]) if found else None
    return [(form, size, cue, lender.domain), (form, cue), (form, size), (form,)]
