"""The built-in probe set: short yes/no questions whose labels are true by construction."""

from collections.abc import Callable
from functools import cache

from nasa.core.errors import OptionError
from nasa.core.items import Item
from nasa.data.builtin import arithmetic, comparison, context, geography, logic, science
from nasa.data.builtin.pairs import HALVES, Half, Pair
from nasa.data.stable_random import StableRandom

__all__ = ["VERSION", "builtin_items"]

VERSION = 1
"""Raised with any change to an item or to the order, since scores then stop being comparable."""

_PAIRS_PER_DOMAIN = 100
_DOMAINS: dict[str, Callable[[Half], list[Pair]]] = {
    "geography": geography.pairs,
    "science": science.pairs,
    "comparison": comparison.pairs,
    "arithmetic": arithmetic.pairs,
    "logic": logic.pairs,
    "context": context.pairs,
}


@cache
def builtin_items(half: Half) -> tuple[Item, ...]:
    """Return the 1,200 items of the "tune" or the "score" half. The halves share no fact.

    In any first N items, Yes and No differ in number by at most one, overall and in each domain.
    """
    if half not in HALVES:
        raise OptionError(f"The built-in probe set has no half {half!r}. Choose 'tune' or 'score'.")
    rng = StableRandom("order", half)
    pairs = {domain: rng.sample(make(half), _PAIRS_PER_DOMAIN) for domain, make in _DOMAINS.items()}
    items = []
    for block in range(_PAIRS_PER_DOMAIN):
        domains = rng.shuffled(_DOMAINS)
        # Each domain comes up twice in a block, once with each label, and the labels alternate.
        for turn in range(2):
            for place, domain in enumerate(domains):
                label = (place + turn) % 2 == 0
                # A pair's No comes half the set away from its Yes, so a short prefix repeats no fact.
                number = block if label else (block + _PAIRS_PER_DOMAIN // 2) % _PAIRS_PER_DOMAIN
                items.append(_item(pairs[domain][number], f"{half}-{domain}-{number}", domain, label=label))
    return tuple(items)


def _item(pair: Pair, name: str, domain: str, *, label: bool) -> Item:
    return Item(
        question=pair.yes if label else pair.no,
        context=pair.context,
        label=label,
        id=f"{name}:{'yes' if label else 'no'}",
        domain=domain,
    )
