"""Printing each figure beside its target. A benchmark exits with 1 if it misses one."""

import math
import sys


class Targets:
    def __init__(self) -> None:
        self._missed = 0

    def check(self, name: str, value: float, *, minimum: float = -math.inf, maximum: float = math.inf) -> None:
        met = minimum <= value <= maximum
        self._missed += not met
        limits = [("at least", minimum), ("at most", maximum)]
        target = " and ".join(f"{words} {limit:g}" for words, limit in limits if math.isfinite(limit))
        verdict, suffix = ("met" if met else "MISSED", f" (target: {target})") if target else ("", "")
        print(f"{verdict:6} {name}: {value:.3f}{suffix}", flush=True)

    def exit(self) -> None:
        sys.exit(1 if self._missed else 0)
