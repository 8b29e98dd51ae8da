import numpy as np
import pytest
from scipy.stats import binomtest, norm

from nasa.stats.budget import fit_budget, items_needed
from nasa.stats.calibration import Calibration

LABELS = np.arange(400) % 2 == 0


def logits(seed, gap=1.0):
    return np.random.default_rng(seed).normal(np.where(LABELS, gap / 2, -gap / 2))


def test_each_budget_holds_95_times_in_100_and_is_not_far_stricter():
    fitted = [fit_budget(logits(seed), LABELS, 0, 0.05, 0.1) for seed in range(2000)]
    false_accepts = norm.sf([budget.accept_above for budget in fitted], loc=-0.5)
    false_rejects = norm.cdf([budget.reject_up_to for budget in fitted], loc=0.5)
    assert 0.95 <= np.mean(false_accepts <= 0.05) <= 0.99
    assert 0.95 <= np.mean(false_rejects <= 0.1) <= 0.99


def test_the_threshold_is_the_loosest_that_clopper_pearson_allows():
    def upper(count):
        return binomtest(count, 200, alternative="less").proportion_ci(0.95, "exact").high

    through = int((logits(0)[~LABELS] > fit_budget(logits(0), LABELS, -9, 0.05, None).accept_above).sum())
    assert upper(through) <= 0.05 < upper(through + 1)


def test_a_budget_of_5_percent_needs_59_items():
    assert [items_needed(budget) for budget in (0.05, 0.01)] == [59, 299]


@pytest.mark.parametrize("budgets", [(0.05, None), (None, 0.05), (0.05, 0.05)])
def test_a_slack_budget_leaves_the_threshold_where_it_was(budgets):
    fitted = fit_budget(logits(0, gap=10), LABELS, 0.25, *budgets)
    assert fitted.accept_above == fitted.reject_up_to == 0.25


def test_tied_logits_cannot_break_a_budget():
    same = np.zeros(len(LABELS))
    assert not Calibration(budget=fit_budget(same, LABELS, -1, 0.05, 0.05)).decide(same).decided.any()
