"""The building blocks of the built-in set, in which each fact is asked once as a Yes and once as a No."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

Half = Literal["tune", "score"]
HALVES = get_args(Half)


@dataclass(frozen=True, slots=True)
class Pair:
    """Two questions about one fact. `fact` is the same for every way of asking about it."""

    fact: str
    yes: str
    no: str
    context: str | None = None


def ask(fact: str, phrasing: str, *given: object, yes: object, no: object, inverts: bool = False, **named: str) -> Pair:
    """Fill in a phrasing twice. After the `given` values come `yes` and `no`, which change places to make it false.

    A phrasing that `inverts` asks the opposite, as "less" does of "more".
    """
    if inverts:
        yes, no = no, yes
    return Pair(fact, fill(phrasing, *given, yes, no, **named), fill(phrasing, *given, no, yes, **named))


def fill(phrasing: str, *values: object, **named: object) -> str:
    """Fill in a phrasing. "a/an" becomes the article that the next word takes."""
    text = phrasing.format(*values, **named)
    return re.sub("a/an(?= [aeiou])", "an", text).replace("a/an", "a")


def split_commas(text: str) -> Sequence[str]:
    return tuple(" ".join(entry.split()) for entry in text.split(","))
