"""Telling a change in a stream of answers from chance.

Each answer is a code. A predicate's is y, n or a. A choice's is c, and a score's s, followed by its option's number
or by a for an abstention. An f follows if a fallback answered. Capitals stand for an item that the guard flagged.
So the codes hold none of users' text.
The code o is in stores of database version 7, for a choice or a score whose option was not noted.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

RECENT = 100
"""How many of the last answers are compared with the past."""
_MIN_PAST = 30
_MAX_PAST = 300
_STEP = 10
MIN_COUNT = 10
_Z = 3.29
"""Chance gives a larger change once in a thousand times."""
_LEAST_MOVE = 0.2
_LEAST_RISE_OF_ABSTENTIONS = 0.1
_CODE = re.compile(r"(?:[ynao]|[cs](?:a|\d+))f?", re.IGNORECASE)
_TYPES = {"c": "choice", "s": "score"}
_OUTCOMES = {"y": "yes", "n": "no", "a": "abstain"}


class Move(NamedTuple):
    """A share that has changed, among the answers to one type of question."""

    type: str
    outcome: str
    now: float
    items: int
    before: float


def split_codes(codes: str) -> list[str]:
    return _CODE.findall(codes)


def tally(codes: Sequence[str]) -> dict[str, Counter[str]]:
    """Count the outcomes of each type: yes, no, abstain, or an option's number."""
    counts = defaultdict[str, Counter[str]](Counter)
    for code, count in Counter(code.lower().removesuffix("f") for code in codes).items():
        if code != "o":
            outcome = code[1:] or code
            counts[_TYPES.get(code[0], "predicate")][_OUTCOMES.get(outcome, outcome)] += count
    return dict(counts)


def by_fallback(codes: Sequence[str]) -> int:
    return sum(code[-1] in "fF" for code in codes)


def is_beyond_chance(now: float, count: int, before: float, earlier_count: int) -> bool:
    pooled = (now * count + before * earlier_count) / (count + earlier_count)
    error = math.sqrt(pooled * (1 - pooled) * (1 / count + 1 / earlier_count))
    return min(count, earlier_count) >= MIN_COUNT and abs(now - before) > _Z * error


def moves(past: Sequence[str], recent: Sequence[str]) -> Iterator[Move]:
    """Yield the shares that have moved far, and further than chance would move them."""
    if past and recent:
        before, now = (by_fallback(codes) / len(codes) for codes in (past, recent))
        if now - before >= _LEAST_RISE_OF_ABSTENTIONS and is_beyond_chance(now, len(recent), before, len(past)):
            yield Move("any", "the fallback's answer", now, len(recent), before)

    earlier = tally(past)
    for kind, counts in tally(recent).items():
        if not (old := earlier.get(kind)):
            continue
        count = counts.total()
        for outcome in sorted((counts | old).keys() - {"no"}):
            now = counts[outcome] / count
            before = old[outcome] / old.total()
            change = now - before
            is_far = change >= _LEAST_RISE_OF_ABSTENTIONS if outcome == "abstain" else abs(change) >= _LEAST_MOVE
            if is_far and is_beyond_chance(now, count, before, old.total()):
                yield Move(kind, outcome, now, count, before)


def advance(past: Sequence[str], recent: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the past and the recent codes after some new ones.

    What leaves the recent ones joins the past until that is full, but not while they differ from it. So the past never
    takes in a change, and an alarm cannot wear off.
    """
    past = list(past)
    stream = [*recent, *new]
    leaving = max(len(stream) - RECENT, 0)
    for start in range(0, leaving, _STEP):
        if len(past) >= _MAX_PAST:
            break
        end = min(start + _STEP, leaving)
        if len(past) < _MIN_PAST or not any(moves(past, stream[end : end + RECENT])):
            past += stream[start:end]
    return past, stream[leaving:]
