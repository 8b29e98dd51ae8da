"""Pseudo-random choices that come out the same on every platform and Python version."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


class StableRandom:
    """A stream of choices fixed by a key. `random` promises a stable stream for `random()` alone."""

    def __init__(self, *key: str | int) -> None:
        self._state = "\x1f".join(map(str, key)).encode(errors="surrogatepass")

    def below(self, bound: int) -> int:
        """Draw an integer from 0 up to, but not including, `bound`."""
        self._state = hashlib.sha256(self._state).digest()
        return int.from_bytes(self._state[:8], "big") % bound

    def between(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high`, both included."""
        return low + self.below(high - low + 1)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def sample(self, options: Iterable[T], count: int) -> list[T]:
        """Draw `count` options without replacement."""
        pool = list(options)
        for index in range(count):
            other = self.between(index, len(pool) - 1)
            pool[index], pool[other] = pool[other], pool[index]
        return pool[:count]

    def shuffled(self, options: Iterable[T]) -> list[T]:
        pool = list(options)
        return self.sample(pool, len(pool))
