import numpy as np
import pytest

from nasa.stats.calibration import fit_calibration, recentre_calibration


def normal_logits(share, count=40_000):
    """Scores whose true log-odds, at an even share, are `2 * (logit + 3)`."""
    random = np.random.default_rng(0)
    labels = random.random(count) < share
    return random.normal(np.where(labels, 1, -1)) - 3, labels


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_the_true_log_odds_are_recovered_whatever_the_datas_share_of_yes(share):
    calibration = fit_calibration(*normal_logits(share))
    assert calibration.apply(np.array([-3.0, -2.0])) == pytest.approx([0, 2], abs=0.12)


def test_a_stated_share_of_yes_shifts_the_odds():
    even, rare = (fit_calibration(*normal_logits(0.5, 500), share) for share in (0.5, 0.05))
    assert (rare.slope, rare.offset - even.offset) == pytest.approx((even.slope, np.log(0.05 / 0.95)))


def test_a_few_separable_rows_do_not_give_certainty():
    logit = np.array([-2.0, -1.0, 1.0, 2.0])
    assert np.abs(fit_calibration(logit, logit > 0).apply(logit)).max() < 3


def test_a_backward_ranking_is_not_turned_around():
    logit, labels = normal_logits(0.5, 500)
    assert 0 < fit_calibration(-logit, labels).slope < 0.01


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_recentring_undoes_a_shift_without_labels(share):
    logit, labels = normal_logits(share)
    fitted = fit_calibration(logit, labels, share)
    assert recentre_calibration(fitted, logit + 7, share).apply(logit + 7) == pytest.approx(
        fitted.apply(logit), abs=0.1
    )
