import numpy as np
import pytest

import nasa
from nasa.reports.formatting import describe_bias
from nasa.reports.verdict import beats_chance, judge
from nasa.stats.bootstrap import Interval
from tests.synthetic import SyntheticBackend, synthetic_rows


def judged(value, half_width, count):
    gain = Interval(value=value, low=value - half_width, high=value + half_width)
    return judge(gain, count, "Tuning", cross_validated=False)


def test_a_narrow_interval_is_a_tie_and_a_wide_one_says_how_many_more_rows_would_tell():
    assert (judged(0.01, 0.03, 600).rows_needed, judged(0.01, 0.03, 600).summary[:11]) == (None, "Tuning tied")
    wide = judged(0.06, 0.12, 50)
    assert (wide.verdict, wide.rows_needed, wide.summary[:20]) == ("tied", 360, "Too few rows to tell")
    assert judged(0.06, 0.12 * (50 / 410) ** 0.5, 410).verdict == "beat"
    assert judged(0, 0, 10).rows_needed > 0


@pytest.mark.parametrize("copies", [1, 10])
def test_a_perfect_ranking_of_four_items_is_no_proof_however_often_they_are_copied(copies):
    perfect = Interval(value=1, low=1, high=1)
    samples = [np.repeat(np.arange(n), copies) for n in (4, 12)]
    found = [beats_chance(one, one > one.mean(), one.astype(str), perfect, cross_validated=False) for one in samples]
    assert found == [False, True]


@pytest.mark.parametrize(("signal", "words"), [(0, "leans No"), (12, "has no clear bias")])
def test_a_bias_is_named_only_if_its_interval_leaves_out_zero(out, signal, words):
    report = nasa.Model(SyntheticBackend(logit_signal=signal)).align(synthetic_rows(60), out=out, method="calibrate")
    assert words in report.bias_summary
    intervals = report.evaluation.intervals["base"].model_copy(update={"bias": Interval(value=0.3, low=-0.1, high=0.6)})
    assert "no clear bias" in describe_bias(report.evaluation.base, intervals)


def test_a_flat_calibration_is_unusable_and_warns_wherever_the_delta_answers(out):
    model = nasa.Model(SyntheticBackend(logit_signal=-2))
    report = model.align(synthetic_rows(60), out=out, method="calibrate")
    assert (report.usable, report.evaluation.items) == (False, 60)
    flat, fresh = model.with_delta(out), synthetic_rows(20, start=100)
    for warnings in (report.warnings, flat.warnings, flat.decide(fresh).warnings, flat.evaluate(fresh).warnings):
        assert sum("calibration is flat" in warning for warning in warnings) == 1
