"""Figures whose bounds can be had for any number of rows, so that one can say how many rows would settle a limit."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # loads a submodule on first use

from nasa.core.arrays import Bools, Floats
from nasa.stats.bootstrap import ALPHA, Interval, resample
from nasa.stats.metrics import calibration_gaps

_MAX_FACTOR = 1e6


class Uncertain(NamedTuple):
    value: float
    bounds: Callable[[float], tuple[float, float]]
    """Gives the bounds that the same figure would have on some multiple of the rows."""

    def size(self) -> "Uncertain":
        """Return the figure's absolute value."""

        def bounds(factor: float) -> tuple[float, float]:
            low, high = self.bounds(factor)
            return max(low, -high, 0), max(high, -low)

        return Uncertain(abs(self.value), bounds)

    def factor_to_settle(self, limit: float) -> float:
        """Return the multiple of the rows at which the bounds leave the limit out. It is from 1 to infinity."""

        def is_open(factor: float) -> bool:
            low, high = self.bounds(factor)
            return low < limit < high

        if not is_open(1):
            return 1
        if is_open(_MAX_FACTOR):
            return math.inf
        return math.exp(scipy.optimize.bisect(lambda x: is_open(math.exp(x)) - 0.5, 0, math.log(_MAX_FACTOR)))


def share(hits: Bools, groups: Sequence[str]) -> Uncertain:
    value = hits.mean()
    return binomial(value, len(hits) / _design_effect(hits - value, groups))


def binomial(value: float, count: float) -> Uncertain:
    """Return a share of so many independent rows, with exact one-sided 95% bounds, as an error budget has them."""

    def bounds(factor: float) -> tuple[float, float]:
        yes = value * count * factor
        no = (1 - value) * count * factor
        low, high = scipy.special.betaincinv([yes or 1, yes + 1], [no + 1, no or 1], [ALPHA, 1 - ALPHA])
        return float(low) if yes else 0, float(high) if no else 1

    return Uncertain(value, bounds)


def bias(correct: Bools, labels: Bools, groups: Sequence[str], alpha: float = ALPHA) -> Uncertain:
    """Return the bias with Newcombe's interval for a difference of two shares, which holds for few rows too."""
    counts = np.bincount(labels)  # [No, Yes]
    rates = np.bincount(labels, correct) / counts
    side = labels.astype(int)
    effective = counts / _design_effect((correct - rates[side]) / counts[side] * (1 - 2 * side), groups)
    value = float(rates[0] - rates[1])
    z = -scipy.special.ndtri(alpha / 2)

    def bounds(factor: float) -> tuple[float, float]:
        pull = z * z / (effective * factor)
        centre = (rates + pull / 2) / (1 + pull)
        half = np.sqrt(pull * (rates * (1 - rates) + pull / 4)) / (1 + pull)
        down = rates - centre + half
        up = centre + half - rates
        return value - math.hypot(down[0], up[1]), value + math.hypot(up[0], down[1])

    return Uncertain(value, bounds)


def from_interval(figure: Interval, groups: Sequence[str], top: float = math.inf) -> Uncertain:
    """Return a figure with a bootstrap's interval, widened to 3/n, since it cannot show what no row did."""
    count = len(set(groups))
    value = figure.value

    def bounds(factor: float) -> tuple[float, float]:
        reaches = (value - figure.low, figure.high - value)
        down, up = (max(reach / math.sqrt(factor), 3 / (count * factor)) for reach in reaches)
        return value - down, min(value + up, top)

    return Uncertain(value, bounds)


def calibration_error(confidence: Floats, correct: Bools, groups: Sequence[str], seed: int) -> Uncertain:
    """Return ECE. Noise in each bin raises it, so its lower bound allows for all of that noise together."""
    excess = calibration_gaps(confidence, correct)
    sums = np.vstack(
        [weights @ excess / weights.sum(axis=1, keepdims=True) for weights in resample(groups, None, seed)]
    )
    draws = np.abs(sums).sum(axis=1)
    noise = np.quantile(np.abs(sums - sums[0]).sum(axis=1), 1 - ALPHA)
    value = draws[0]
    return from_interval(Interval(value=value, low=value - noise, high=value + 2 * draws.std()), groups, 1)


def _design_effect(residuals: Floats, groups: Sequence[str]) -> float:
    """Return how many times the variance of a sum grows because the items of a group err together."""
    independent = residuals @ residuals
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    return max(1.0, float(by_group @ by_group / independent)) if independent else len(groups) / len(by_group)
