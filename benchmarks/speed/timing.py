"""Timing several systems in turns, so that a slow minute on a shared machine costs them all alike."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    for card in range(torch.cuda.device_count()):
        torch.cuda.synchronize(card)
    return time.perf_counter() - start


def time_in_turns(systems: Mapping[str, Callable], rounds: Sequence) -> dict[str, np.ndarray]:
    """Return each system's seconds in each round. Every other round runs them in reverse order."""
    times = {name: np.zeros(len(rounds)) for name in systems}
    for number, inputs in enumerate(rounds):
        for name in list(systems)[:: -1 if number % 2 else 1]:
            times[name][number] = seconds(systems[name], inputs)
    return times


def ratio(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, str]:
    """Return our speed-up over all rounds, and its range over single rounds as text."""
    each = theirs / ours
    return theirs.sum() / ours.sum(), f"({each.min():.2f} to {each.max():.2f} by round)"
