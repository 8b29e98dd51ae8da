"""The metrics of choices and scores, and position bias. An abstention counts as its likeliest option."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # loads a submodule on first use

from nasa.core.arrays import Floats, Ints
from nasa.core.items import Item, group_keys
from nasa.core.values import FrozenModel
from nasa.stats.bootstrap import ALPHA, Interval, resample
from nasa.stats.calibration import ChoiceArrays, expected_level
from nasa.stats.metrics import calibration_gaps


class Confusion(FrozenModel):
    values: tuple[str, ...]
    counts: list[list[int]]
    """A row for each label, and in it a count for each answer."""


class ChoiceMetrics(FrozenModel):
    """A model's metrics on choices or scores, each null where the type or the labels do not define it."""

    accuracy: float | None = None
    macro_f1: float | None = None
    """The mean F1 of the options that are a label or an answer. It is null where each row has its own options."""
    ece: float | None = None
    mae: float | None = None
    """The mean distance of a score, which is the expected level, from its label."""
    spearman: float | None = None
    weighted_kappa: float | None = None
    """Cohen's kappa of the likeliest level, with quadratic weights."""
    coverage: float
    """The share of items that got an answer."""
    error_rate: float | None = None
    """The share of the answers given that are wrong. Here an abstention does not count."""
    confusion: Confusion | None = None


def label_indices(items: Sequence[Item]) -> Ints:
    """Return each label's place among its item's options, or -1 where there is no label."""
    return np.array([item.options.index(item.label) if isinstance(item.label, str) else -1 for item in items], int)


def shared_options(items: Sequence[Item]) -> tuple[str, ...]:
    """Return the options that every item has, or none if some item has others."""
    given = {item.levels or item.choices: item for item in items}
    options = {item.options for item in given.values()}
    return options.pop() if len(options) == 1 else ()


def measure_choices(items: Sequence[Item], decisions: ChoiceArrays) -> ChoiceMetrics:
    labels = label_indices(items)
    coverage = decisions.decided.mean()
    if not (labelled := labels >= 0).any():
        return ChoiceMetrics(coverage=coverage)
    probabilities, decided = decisions.take(labelled)
    labels = labels[labelled]
    answers = probabilities.argmax(axis=1)
    correct = answers == labels
    figures = {
        "accuracy": correct.mean(),
        "ece": np.abs(calibration_gaps(probabilities.max(axis=1), correct).mean(axis=0)).sum(),
        "error_rate": 1 - correct[decided].mean() if decided.any() else None,
    }
    if values := shared_options(items):
        counts = np.zeros((len(values), len(values)), int)
        np.add.at(counts, (labels, answers), 1)
        figures["macro_f1"] = macro_f1(labels, answers, np.ones(len(labels)))
        figures["confusion"] = Confusion(values=values, counts=counts.tolist())
    if items[0].levels:
        score = expected_level(probabilities)
        figures["mae"] = abs(score - labels).mean()
        # The mean squared distance of a label from an answer, if the two were independent.
        if by_chance := labels.var() + answers.var() + (labels.mean() - answers.mean()) ** 2:
            figures["weighted_kappa"] = 1 - np.square(labels - answers).mean() / by_chance
        if np.ptp(score) and np.ptp(labels):
            figures["spearman"] = scipy.stats.spearmanr(score, labels).statistic
    return ChoiceMetrics(coverage=coverage, **figures)


def draw_merits(treatments: Sequence[ChoiceArrays], items: Sequence[Item], seed: int, figure: str) -> Floats:
    """Return each treatment's accuracy, or minus its mean absolute error, on the items and on resamples of them."""
    labels = label_indices(items)
    merits = [
        -abs(expected_level(probabilities) - labels) if figure == "mae" else probabilities.argmax(axis=1) == labels
        for probabilities, _ in treatments
    ]
    return draw_means(np.array(merits, float), items, seed)


def draw_means(values: Floats, items: Sequence[Item], seed: int) -> Floats:  # [series, items] -> [series, 1 + draws]
    """Return each series' mean on the items themselves, and then on each of the same resamples."""
    blocks = resample(group_keys(items), None, seed)
    return np.hstack([values @ weights.T / weights.sum(axis=1) for weights in blocks])


class PositionBias(FrozenModel):
    items: int
    """The number of items that were sampled for it."""
    orders: int
    """The most orders in which one item was shown."""
    changes: Interval
    """The share of items whose answer changed with the order."""
    shares: tuple[float, ...]
    """The share of the answers that each position got, from the first on."""
    favoured: tuple[int, ...]
    """The positions, counted from 0, that got more answers than chance explains."""
    accuracy: float | None
    """The accuracy of an answer from one order."""


class Shown(NamedTuple):
    """An item that was asked with lettered options."""

    item: Item
    orders: Ints  # [orders, options]
    picks: Ints
    """The position that was picked in each order."""


def measure_positions(shown: Sequence[Shown]) -> PositionBias:
    """Levels are shown only forwards and backwards, so each of their positions is compared with its mirror image."""
    count = len(shown)
    width = max(len(one.item.options) for one in shown)
    shares, expected = np.zeros((2, width))
    changed = 0
    right = []
    for item, orders, picks in shown:
        answers = [item.options[order[pick]] for order, pick in zip(orders, picks, strict=True)]
        own = np.bincount(picks, minlength=len(item.options)) / len(picks)
        shares[: len(own)] += own / count
        expected[: len(own)] += ((own + own[::-1]) / 2 if item.levels else 1 / len(own)) / count
        changed += len(set(answers)) > 1
        if item.label is not None:
            right.append(answers.count(str(item.label)) / len(answers))
    p_values = scipy.stats.binom.sf(np.floor(shares * count + 1e-9) - 1, count, expected.clip(max=1))
    low, high = scipy.stats.binomtest(changed, count).proportion_ci(method="wilson")
    return PositionBias(
        items=count,
        orders=max(len(one.picks) for one in shown),
        changes=Interval(value=changed / count, low=low, high=high),
        shares=shares.tolist(),
        favoured=np.flatnonzero(p_values < ALPHA / width).tolist(),
        accuracy=np.mean(right) if right else None,
    )


def macro_f1(labels: Ints, answers: Ints, weights: Floats) -> float:
    sizes = np.bincount(np.append(labels, answers), np.tile(weights, 2))
    right = np.bincount(labels, weights * (labels == answers), len(sizes))
    return float(np.mean(2 * right[sizes > 0] / sizes[sizes > 0]))
