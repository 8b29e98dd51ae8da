import pytest

import nasa
from nasa.delta.file import read_delta
from nasa.methods import auto
from nasa.methods.joint import Joint
from nasa.reports.html import render
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import NO_HARM_LIMITS, learnable_rows

QUICK = {"method": "auto", "heads": 4, "epochs": 1, "harm_data": [{"question": "What is 2 + 2?", "answer": "4"}]}
NAMES = ["calibrate", "readout", "joint", "joint+readout"]


@pytest.mark.parametrize(("heads", "logit", "kept"), [(1.5, 0, "readout"), (0, 3, "calibrate"), (3, 9, "calibrate")])
def test_the_simplest_that_is_as_good_as_any_is_kept(out, heads, logit, kept):
    report = nasa.Model(SyntheticBackend(heads, logit)).align(synthetic_rows(120), out=out, method="auto")
    assert [(one.method, one.kept) for one in report.candidates] == [(name, name == kept) for name in NAMES]
    assert (report.method, read_delta(out).manifest.training.method, report.out_of_domain) == (kept, kept, "base")
    assert (report.evaluation.items, report.evaluation.cross_validated) == (120, True)
    assert "cannot" in report.candidates[2].note
    assert report.candidates[2].note in render(report)


def test_a_result_at_chance_is_an_error_that_holds_the_report_and_writes_nothing(out):
    with pytest.raises(nasa.UnusableError, match="No delta was written") as caught:
        nasa.Model(SyntheticBackend(head_signal=0)).align(synthetic_rows(80), out=out, method="auto")
    assert (caught.value.report.usable, len(caught.value.report.candidates), out.exists()) == (False, 4, False)


def test_rows_that_chose_between_tuning_and_a_read_out_are_not_reported_on(model, out):
    report = model.align(learnable_rows(150), out=out, **QUICK, **NO_HARM_LIMITS)
    assert [one.rows for one in report.candidates] == [120, 120, 30, 30]
    assert (report.method, report.evaluation.items, report.heads) == ("readout", 120, ())


@pytest.mark.parametrize("winner", NAMES[2:])
def test_a_tuned_candidate_is_tested_on_held_out_rows_and_served_as_reported(model, out, monkeypatch, winner):
    choose, rows = auto._choose, learnable_rows(190)
    monkeypatch.setattr(auto, "_choose", lambda trials, *rest: (trials[NAMES.index(winner)], choose(trials, *rest)[1]))
    monkeypatch.setattr(auto.Auto, "refuses_unusable", False)
    held_out = model.align(rows[:150], out=out, **QUICK, **NO_HARM_LIMITS)
    assert (held_out.method, held_out.evaluation.items, held_out.evaluation.cross_validated) == (winner, 30, False)
    assert (len(held_out.heads), held_out.readout is not None) == (4, winner == "joint+readout")
    report = model.align(rows[:150], test=rows[150:], out=out, **QUICK, **NO_HARM_LIMITS)
    served = model.with_delta(out).score(rows[150:]).metrics
    assert served.brier == pytest.approx(report.evaluation.aligned_calibrated.brier, abs=1e-4)


def test_tuning_that_does_harm_is_noted_and_the_rest_stands(model, out):
    report = model.align(learnable_rows(150), out=out, **QUICK, max_kl=0)
    assert (report.method, report.evaluation.items) == ("readout", 150)
    assert "too much harm" in report.candidates[2].note


def test_tuning_is_not_begun_or_is_stopped_at_the_time_limit(model, out, monkeypatch):
    assert (
        "--time-limit does not leave"
        in model.align(learnable_rows(150), out=out, **QUICK, time_limit=1e-3).candidates[2].note
    )
    fit, clock = Joint.fit, auto.time.monotonic

    def late(*arguments):
        monkeypatch.setattr(auto.time, "monotonic", lambda: clock() + 5000)
        return fit(*arguments)

    monkeypatch.setattr(Joint, "fit", late)
    report = model.align(learnable_rows(150), out=out, **QUICK)
    assert (report.method, report.candidates[2].note) == ("readout", "It was stopped at --time-limit.")
    with pytest.raises(nasa.OptionError, match="only the method auto takes a time_limit"):
        model.align(learnable_rows(150), out=out, time_limit=5)


def test_the_time_limit_never_costs_the_read_out_of_a_large_file(out, monkeypatch):
    monkeypatch.setattr("nasa.workflows.align.fit.MAX_POOL", 100)
    report = nasa.Model(SyntheticBackend()).align(synthetic_rows(200), out=out, method="auto", time_limit=1e-6)
    assert (report.method, report.evaluation.cross_validated) == ("readout", False)
