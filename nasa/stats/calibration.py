"""Calibration: from a logit, or a score for each option, to probabilities that mean what they say.

Arrays are [items, options]. An item with fewer options than the widest is padded with -inf.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import scipy  # loads a submodule on first use
from pydantic import Field

from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.options import OutOfDomain
from nasa.core.values import FrozenModel, omitted
from nasa.stats.budget import Budget, ConfidenceBudget

_SLOPE_BOUNDS = (1e-3, 1e3)
"""The bounds on the slope are positive, so that calibration never reverses the model's ranking of the items."""
_CERTAIN = 1e6
"""A logit that stands for infinity."""
_MIN_GAP = 1e-3


class DecisionArrays(NamedTuple):
    """The decisions on some items, with an entry for each item in every array."""

    log_odds: Floats
    yes: Bools
    """Whether the answer is Yes. For an abstention, whether Yes is the likelier side."""
    decided: Bools
    ranking: Floats
    """The scores that AUROC ranks the items by. They are the log-odds, unless each fold had its own calibration."""

    def take(self, rows: list[int] | Ints | Bools) -> "DecisionArrays":
        return DecisionArrays(self.log_odds[rows], self.yes[rows], self.decided[rows], self.ranking[rows])

    def overwrite(self, row: int, log_odds: float, yes: bool) -> None:
        """Put another model's answer in place of an item's own."""
        self.log_odds[row] = self.ranking[row] = log_odds
        self.yes[row] = yes
        self.decided[row] = True

    def likeliest(self, row: int, options: Sequence[str]) -> tuple[bool, float]:
        """Return an item's side, and the probability of that."""
        return bool(self.yes[row]), float(sigmoid(self.log_odds[row] if self.yes[row] else -self.log_odds[row]))


class Calibration(FrozenModel):
    """The probability of Yes is `sigmoid(slope * logit + offset)`. The default changes nothing."""

    slope: float = Field(1.0, gt=0)
    offset: float = 0.0
    yes_share: float | None = Field(None, gt=0, lt=1)
    """The share of Yes that the probabilities assume."""
    budget: Budget | None = None
    """The thresholds of an error budget. Without a budget, the likelier side is taken."""
    min_confidence: float = omitted(0.0)
    """The probability of the likelier side below which it abstains, with or without a budget."""

    def apply(self, logit: Floats) -> Floats:
        return self.slope * logit + self.offset

    def confidence(self, logit: Floats) -> Floats:
        return sigmoid(abs(self.apply(logit)))

    def decide(self, logit: Floats) -> DecisionArrays:
        log_odds = self.apply(logit)
        yes = log_odds > 0
        decided = ~(self.confidence(logit) < self.min_confidence)
        if self.budget:
            accepted = logit > self.budget.accept_above
            rejected = logit <= self.budget.reject_up_to
            yes = accepted | (yes & ~rejected)
            decided &= accepted | rejected
        return DecisionArrays(log_odds, yes, decided, log_odds)


def sigmoid(logit: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logit))


def balancing_weights(labels: Bools) -> Floats:
    """Return item weights, with a mean of one, that give each label half of the total."""
    share = labels.mean()
    weights: Floats = 0.5 / np.where(labels, share, 1 - share)
    return weights


def balanced_loss(logit: Floats, labels: Bools) -> float:
    """Return the cross-entropy, with both labels weighing the same."""
    return float(np.mean(balancing_weights(labels) * np.logaddexp(0, np.where(labels, -logit, logit))))


def fit_calibration(logit: Floats, labels: Bools, yes_share: float = 0.5) -> Calibration:
    """Fit Platt scaling with both labels weighing the same, then shift it to the given share of Yes."""
    # Targets just short of 0 and 1 keep the slope finite when a few rows separate perfectly.
    smoothing = 1 / (min(labels.sum(), (~labels).sum()) + 2)
    targets = np.where(labels, 1 - smoothing, smoothing)
    weights = balancing_weights(labels) / len(labels)
    centre = float(logit.mean())

    def loss(point: Floats) -> tuple[float, Floats]:
        scaled = point[0] * (logit - centre) + point[1]
        error = weights * (sigmoid(scaled) - targets)
        value = weights @ (np.logaddexp(0, scaled) - targets * scaled)
        return float(value), np.array([error @ (logit - centre), error.sum()])

    result = scipy.optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[_SLOPE_BOUNDS, (None, None)], tol=1e-12)
    slope, offset = result.x
    prior = np.log(yes_share / (1 - yes_share))
    return Calibration(slope=slope, offset=offset - slope * centre + prior, yes_share=yes_share)


def calibrated_loss(logit: Floats, labels: Bools) -> float:
    """Return the balanced loss after calibration, which is what would be served. Epochs are chosen by it."""
    return balanced_loss(fit_calibration(logit, labels).apply(logit), labels)


def recentre_calibration(old: Calibration, logit: Floats, yes_share: float) -> Calibration:
    """Keep the slope, and find the offset at which the mean probability is the share of Yes."""
    scaled = old.slope * logit
    prior = np.log(yes_share / (1 - yes_share))
    bracket = prior - scaled.max() - 1, prior - scaled.min() + 1
    offset = scipy.optimize.brentq(lambda offset: sigmoid(scaled + offset).mean() - yes_share, *bracket)
    return Calibration(slope=old.slope, offset=offset, yes_share=yes_share)


def logit_range(logit: Floats, bounded: Bools) -> tuple[Floats, Floats]:
    """Return the lowest and highest that each logit can be. One that is a bound is open on the side away from zero."""
    return np.where(bounded & (logit <= 0), -_CERTAIN, logit), np.where(bounded & (logit >= 0), _CERTAIN, logit)


class ChoiceArrays(NamedTuple):
    """The decisions on some choices or scores."""

    probabilities: Floats  # [items, options]: in the order of `Item.options`, and padded with zeros
    decided: Bools

    def take(self, rows: Sequence[int] | Ints | Bools) -> "ChoiceArrays":
        return ChoiceArrays(self.probabilities[rows], self.decided[rows])

    def likeliest(self, row: int, options: Sequence[str]) -> tuple[str, float]:
        return options[self.probabilities[row].argmax()], float(self.probabilities[row].max())


class ChoiceCalibration(FrozenModel):
    """The probabilities are `softmax(slope * scores + offsets)`, unless there are `cutpoints`."""

    slope: float = Field(1.0, gt=0)
    offsets: tuple[float, ...] = ()
    """A constant for each of the delta's options. There are none where each row has its own options."""
    cutpoints: tuple[float, ...] = ()
    """For a score, the probability of level k or lower is `sigmoid(cutpoints[k] - slope * x)`. Here x is a read-out's
    one output, or else the expected level before calibration."""
    budget: ConfidenceBudget | None = None
    min_confidence: float = omitted(0.0)
    """The probability of the likeliest option below which it abstains, with or without a budget."""

    def apply(self, scores: Floats) -> Floats:
        """Return the options' probabilities."""
        if self.cutpoints:
            return _level_probabilities(np.array(self.cutpoints), self.slope * _position(scores))
        return softmax(self.slope * scores + (np.array(self.offsets) if self.offsets else 0))

    def confidence(self, scores: Floats) -> Floats:
        return np.asarray(self.apply(scores).max(axis=1))

    def decide(self, scores: Floats) -> ChoiceArrays:
        """Return the options' probabilities, and which items are sure enough to be answered."""
        probabilities = self.apply(scores)
        confidence = probabilities.max(axis=1)
        keeps_budget = confidence > (self.budget.answer_above if self.budget else 0)
        return ChoiceArrays(probabilities, keeps_budget & (confidence >= self.min_confidence))


C = TypeVar("C", Calibration, ChoiceCalibration)


def abstaining(calibration: C, scores: Floats, share: float | None) -> C:
    """Return the calibration that abstains on this share of items with such scores, the least sure ones."""
    least = float(np.quantile(calibration.confidence(scores), share)) if share else 0.0
    return calibration.model_copy(update={"min_confidence": least})


def softmax(scores: Floats) -> Floats:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def expected_level(probabilities: Floats) -> Floats:  # [items]
    return probabilities @ np.arange(probabilities.shape[-1])


def fit_softmax(scores: Floats, labels: Ints, *, offsets: bool) -> ChoiceCalibration:
    """Fit a slope, and with `offsets` a constant for each option. The labels' own shares are kept."""
    present = np.isfinite(scores)
    count, width = scores.shape
    values = np.where(present, scores, 0)
    centre = values.mean(axis=0) if offsets else np.zeros(width)
    scale = float((values - centre)[present].std()) or 1.0
    values = (values - centre) / scale
    # One made-up item that is spread over the options keeps the fit finite when the rows separate perfectly.
    targets = (np.eye(width)[labels] * count + present / present.sum(axis=1, keepdims=True)) / (count + 1)

    def loss(point: Floats) -> tuple[float, Floats]:
        log_probs = scipy.special.log_softmax(np.where(present, point[0] * values + point[1:], -np.inf), axis=1)
        error = np.exp(log_probs) - targets
        value = -(targets * np.where(present, log_probs, 0)).sum() + point[1:] @ point[1:] / 2
        return float(value), np.array([(error * values).sum(), *(error.sum(axis=0) + point[1:])])

    bounds = [_SLOPE_BOUNDS, *[(None, None) if offsets else (0, 0)] * width]
    point = scipy.optimize.minimize(loss, [1.0, *np.zeros(width)], jac=True, bounds=bounds, tol=1e-10).x
    slope = point[0] / scale
    return ChoiceCalibration(slope=slope, offsets=tuple(point[1:] - slope * centre) if offsets else ())


def fit_ordered(scores: Floats, labels: Ints, levels: int) -> ChoiceCalibration:
    """Fit an ordered logit, under which a higher score can only move probability towards higher levels."""
    position = _position(scores)
    centre = position.mean()
    scale = position.std() or 1.0
    position = (position - centre) / scale
    targets = (np.eye(levels)[labels] * len(labels) + 1 / levels) / (len(labels) + 1)

    def loss(point: Floats) -> tuple[float, Floats]:
        """The point is the slope, the first cutpoint, and the gap to each later one."""
        probabilities = _level_probabilities(point[1:].cumsum(), point[0] * position).clip(1e-300)
        below = probabilities.cumsum(axis=1)[:, :-1]
        ratio = targets / probabilities
        by_cutpoint = np.diff(ratio, axis=1) * below * (1 - below)
        by_gap = by_cutpoint.sum(axis=0)[::-1].cumsum()[::-1]
        return -float((targets * np.log(probabilities)).sum()), np.array([-by_cutpoint.sum(axis=1) @ position, *by_gap])

    start = np.diff(scipy.special.logit(targets.mean(axis=0).cumsum()[:-1]), prepend=0)
    bounds = [(_SLOPE_BOUNDS[0], 30), (None, None), *[(_MIN_GAP, None)] * (levels - 2)]
    point = scipy.optimize.minimize(loss, [0.5, *start], jac=True, bounds=bounds, tol=1e-10).x
    slope = point[0] / scale
    return ChoiceCalibration(slope=slope, cutpoints=tuple(point[1:].cumsum() + slope * centre))


def _position(scores: Floats) -> Floats:  # [items]
    return scores[:, 0] if scores.shape[1] == 1 else expected_level(softmax(scores))


def _level_probabilities(cutpoints: Floats, position: Floats) -> Floats:
    return np.diff(sigmoid(cutpoints - position[:, None]), axis=1, prepend=0, append=1)


def apply_policy(
    decisions: DecisionArrays, flags: Bools | None, policy: OutOfDomain, logit: Floats, budget: Budget | None
) -> DecisionArrays:
    """Return the decisions with the flagged items left as they are, abstained on, or decided by `logit` alone.

    That is the base's logit or the delta's own score, as the policy says. It may not give an answer that an error
    budget limits, because the budget was not set on such answers: that item becomes an abstention.
    """
    if flags is None or policy == "answer":
        return decisions
    if policy == "abstain":
        return decisions._replace(decided=decisions.decided & ~flags)
    yes = logit > 0
    limited = np.where(yes, bool(budget and budget.max_false_accept), bool(budget and budget.max_false_reject))
    log_odds = np.where(flags, logit, decisions.log_odds)
    return DecisionArrays(
        log_odds=log_odds,
        yes=np.where(flags, yes, decisions.yes),
        decided=np.where(flags, ~limited, decisions.decided),
        ranking=log_odds if policy == "base" and flags.any() else decisions.ranking,
    )
