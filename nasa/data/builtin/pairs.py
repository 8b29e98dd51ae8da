"""The pair: one fact, asked once so that the answer is Yes and once, in the same words, so that it is No."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from nasa.data.stable_random import StableRandom

T = TypeVar("T")
Half = Literal["tune", "score"]
HALVES: tuple[Half, Half] = ("tune", "score")


@dataclass(frozen=True, slots=True)
class Pair:
    """Two questions about one fact. `fact` is the same for every way of asking about it."""

    fact: str
    yes: str
    no: str
    context: str | None = None


def share(options: Iterable[T], half: Half, name: str) -> list[T]:
    """Deal out a table, and return what falls to one half."""
    return StableRandom("share", name).shuffled(options)[HALVES.index(half) :: 2]


def generate(rule: Callable[[StableRandom], Pair], half: Half, name: str, count: int) -> list[Pair]:
    """Run a rule until it has given `count` facts. A fact's hash fixes its half, whichever rule made it."""
    rng = StableRandom("generate", name, half)
    found: dict[str, Pair] = {}
    for _ in range(100 * count):
        pair = rule(rng)
        if StableRandom("half", pair.fact).pick(HALVES) == half:
            found.setdefault(pair.fact, pair)
        if len(found) == count:
            return list(found.values())
    raise AssertionError(f"The rule {name!r} has {len(found)} facts for the {half} half, not {count}.")


def ask(phrasing: str, *values: object, **named: object) -> str:
    """Fill in a phrasing. "a/an" becomes the article that the next word takes."""
    text = phrasing.format(*values, **named)
    return re.sub(r"a/an (\w)", lambda match: f"{'an' if match[1] in 'aeiou' else 'a'} {match[1]}", text)


def listed(text: str) -> Sequence[str]:
    """Read a list that is written with commas."""
    return tuple(" ".join(entry.split()) for entry in text.split(","))
