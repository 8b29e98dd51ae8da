"""Printing each figure beside its bar. A benchmark exits with 1 if it misses one."""

import math
import sys


class Targets:
    def __init__(self) -> None:
        self._missed = 0

    def check(self, name: str, value: float, *, least: float = -math.inf, most: float = math.inf) -> None:
        met = least <= value <= most
        self._missed += not met
        bar = " and ".join(
            f"at {word} {limit:g}" for word, limit in [("least", least), ("most", most)] if math.isfinite(limit)
        )
        verdict, bar = ("met" if met else "MISSED", f" (bar: {bar})") if bar else ("", "")
        print(f"{verdict:6} {name}: {value:.3f}{bar}", flush=True)

    def exit(self) -> None:
        sys.exit(1 if self._missed else 0)
