import numpy as np
import pytest
import scipy
from sklearn import metrics

from nasa import Item
from nasa.stats.budget import fit_confidence_budget
from nasa.stats.calibration import ChoiceArrays, expected_level, fit_ordered, fit_softmax, softmax
from nasa.stats.choice_metrics import Shown, measure_choices, measure_positions

OPTIONS = tuple("abcde")


def sampled(probabilities, rng):
    return (probabilities.cumsum(axis=1) < rng.random((len(probabilities), 1))).sum(axis=1)


@pytest.mark.parametrize("seed", range(4))
def test_the_metrics_equal_scikit_learns_and_scipys(seed):
    rng = np.random.default_rng(seed)
    probabilities = softmax(2 * rng.normal(size=(80, 5)) - 99 * (np.arange(5) == seed))  # one option is never picked
    labels, answers = np.where(rng.random(80) < 0.3, 4, sampled(probabilities, rng)), probabilities.argmax(axis=1)
    items = [Item(str(row), levels=OPTIONS, label=OPTIONS[label]) for row, label in enumerate(labels)]
    ours, score = measure_choices(items, ChoiceArrays(probabilities, np.ones(80, bool))), probabilities @ range(5)
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(labels, answers))
    assert ours.macro_f1 == pytest.approx(metrics.f1_score(labels, answers, average="macro"))
    assert ours.confusion.counts == metrics.confusion_matrix(labels, answers, labels=range(5)).tolist()
    assert ours.mae == pytest.approx(metrics.mean_absolute_error(labels, score))
    assert ours.spearman == pytest.approx(scipy.stats.spearmanr(score, labels).statistic)
    kappa = metrics.cohen_kappa_score(labels, answers, labels=range(5), weights="quadratic")
    assert ours.weighted_kappa == pytest.approx(kappa)
    confidence = probabilities.max(axis=1)
    gaps = scipy.stats.binned_statistic(confidence, confidence - (answers == labels), "sum", 10, (0, 1)).statistic
    assert ours.ece == pytest.approx(np.abs(gaps).sum() / 80)


def test_abstentions_and_rows_without_a_label_count_only_where_they_should():
    items = [Item(str(n), choices=("b", "a"), label=label) for n, label in enumerate(["a", "b", "b", None])]
    ours = measure_choices(items, ChoiceArrays(np.array([[0.9, 0.1]] * 4), np.array([True, True, False, True])))
    assert (ours.accuracy, ours.error_rate, ours.coverage, ours.mae) == (pytest.approx(1 / 3), 0.5, 0.75, None)


def test_a_softmax_calibration_undoes_a_preference_and_a_scale():
    rng = np.random.default_rng(0)
    truth = softmax(scores := 2 * rng.normal(size=(4000, 3)))
    seen = 0.2 * scores + [3, 0, -1]
    assert np.abs(fit_softmax(seen, sampled(truth, rng), offsets=True).apply(seen) - truth).mean() < 0.02


def test_an_ordered_calibration_finds_the_cutpoints_and_never_reverses_the_order():
    rng = np.random.default_rng(0)
    position = rng.normal(size=(5000, 1))
    labels = np.digitize(2 * position[:, 0] + rng.logistic(size=5000), [-1, 0.5, 3])
    fit = fit_ordered(position, labels, 4)
    assert (fit.slope, *fit.cutpoints) == pytest.approx((2, -1, 0.5, 3), abs=0.15)
    assert (np.diff(expected_level(fit_ordered(-position, labels, 4).apply(np.sort(position, axis=0)))) >= 0).all()


def test_an_error_budget_holds_in_at_least_95_percent_of_draws():
    rng, broken, coverages = np.random.default_rng(0), 0, []
    for _ in range(200):
        confidence = rng.uniform(0.5, 1, 600)
        budget = fit_confidence_budget(confidence, rng.random(600) < confidence, 0.15)
        broken += (1 - max(budget.answer_above, 0.5)) / 2 > 0.15
        coverages.append(budget.coverage)
    assert broken <= 10
    assert np.median(coverages) > 0.3


def test_a_model_that_always_picks_the_first_position_is_told_from_one_that_picks_the_label():
    orders = (np.arange(3)[:, None] + np.arange(3)) % 3
    items = [Item(str(row), choices=OPTIONS[:3], label=OPTIONS[row % 3]) for row in range(30)]
    first = measure_positions([Shown(item, orders, np.zeros(3, int)) for item in items])
    assert (first.changes.value, first.favoured, first.accuracy) == (1, (0,), pytest.approx(1 / 3))
    picks = [(orders == row % 3).argmax(axis=1) for row in range(30)]
    right = measure_positions([Shown(item, orders, own) for item, own in zip(items, picks, strict=True)])
    assert (right.changes.value, right.favoured, right.accuracy) == (0, (), 1)
