"""Timing contestants in turns, so that a slow minute on a shared machine costs them all alike."""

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


def race(contestants: Mapping[str, Callable], rounds: Sequence) -> dict[str, np.ndarray]:
    """Each one's seconds in each round. Every other round runs them in reverse order."""
    times = {name: np.zeros(len(rounds)) for name in contestants}
    for number, given in enumerate(rounds):
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            times[name][number] = seconds(contestants[name], given)
    return times


def ratio(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, str]:
    """How many times as fast we are over all rounds, and the range of single rounds."""
    each = theirs / ours
    return theirs.sum() / ours.sum(), f"({each.min():.2f} to {each.max():.2f} by round)"
