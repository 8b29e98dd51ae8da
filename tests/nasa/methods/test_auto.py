import random

import numpy as np
import pytest

import nasa
from nasa.delta.file import read_delta
from nasa.methods import auto
from nasa.methods.head_tuning import Joint
from nasa.reports.html import render
from nasa.tasks.predicate import PredicatePool
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import NO_HARM_LIMITS, learnable_rows

QUICK = {"heads": 4, "epochs": 1, "harm_data": [{"question": "What is 2 + 2?", "answer": "4"}]}
NAMES = ["calibrate", "readout", "joint", "joint+readout"]


@pytest.fixture
def tunes_on_few_rows(monkeypatch):
    monkeypatch.setattr(auto, "_MIN_VALIDATION_PER_LABEL", 10)


@pytest.mark.parametrize(("heads", "logit", "kept"), [(1.5, 0, "readout"), (0, 3, "calibrate"), (3, 9, "calibrate")])
def test_the_simplest_that_is_as_good_as_any_is_kept(out, heads, logit, kept):
    report = nasa.Model(SyntheticBackend(heads, logit)).align(synthetic_rows(120), out=out, method="auto")
    assert [(one.method, one.kept) for one in report.candidates] == [(name, name == kept) for name in NAMES]
    assert (report.method, read_delta(out).manifest.training.method, report.out_of_domain) == (kept, kept, "abstain")
    assert (report.evaluation.items, report.evaluation.cross_validated) == (120, True)
    assert "cannot" in report.candidates[2].note
    assert report.candidates[2].note in render(report)


def test_a_result_at_chance_is_an_error_that_holds_the_report_and_writes_nothing(out):
    with pytest.raises(nasa.UnusableError, match="No delta was written") as caught:
        nasa.Model(SyntheticBackend(head_signal=0)).align(synthetic_rows(80), out=out, method="auto")
    assert (caught.value.report.usable, len(caught.value.report.candidates), out.exists()) == (False, 4, False)


@pytest.mark.parametrize("test", [None, synthetic_rows(80, start=500)])
@pytest.mark.parametrize(("heads", "logit"), [(0.7, 0), (0, 3)])
def test_one_verifier_has_one_auroc(out, test, heads, logit):
    report = nasa.Model(SyntheticBackend(heads, logit)).align(synthetic_rows(120), test=test, out=out)
    result, (kept,) = report.evaluation, (one for one in report.candidates if one.kept)
    assert [kept.auroc.value, result.aligned.auroc] == pytest.approx([result.aligned_calibrated.auroc] * 2)
    assert report.candidates[0].auroc.value == pytest.approx(result.base.auroc)


def test_shuffled_labels_are_refused_and_a_weak_signal_in_50_rows_is_kept(out):
    def kept(signal):
        model = nasa.Model(SyntheticBackend(head_signal=signal))
        draws = (synthetic_rows(50, start=50 * n) for n in range(20))
        return sum(model.align(rows, out=out, keep_unusable=True).usable for rows in draws)

    assert kept(0) <= 2
    assert kept(0.72) >= 12, "these read-outs reach an AUROC of 0.70 on fresh rows"


def test_tuning_is_tried_only_where_the_rows_could_show_that_it_wins(model, out):
    few, many = (model.align(learnable_rows(count), out=out, **QUICK, **NO_HARM_LIMITS) for count in (200, 500))
    assert (few.candidates[2].auroc, "too few rows could show" in few.candidates[2].note) == (None, True)
    assert [one.rows for one in many.candidates] == [500, 500, 100, 100]
    assert (many.method, many.heads) == ("readout", ())


def test_tuning_is_kept_where_it_wins_on_merit(model, out):
    """The telling word is lost among others, where only heads that learn to look for it can find it."""
    rng, rows = random.Random(0), []
    for row in range(560):
        words = rng.choices(["the", "words", "Is", "Context", "of", "and", "is", "to"], k=25)
        words[rng.randrange(25)] = "few" if row % 2 else "larger"
        rows.append({"context": " ".join(words), "question": "Is", "label": row % 2 == 0})
    report = model.align(
        rows[:500], out=out, **QUICK | {"heads": 12, "epochs": 4}, learning_rate=0.03, **NO_HARM_LIMITS
    )
    assert (report.method, report.evaluation.verdict, report.evaluation.cross_validated) == ("joint", "beat", False)
    assert report.candidates[1].note.startswith("joint beats it")
    assert model.with_delta(out).score(rows[500:], one_order=True).metrics.auroc > 0.95


@pytest.mark.parametrize(("errors", "kept"), [(1.3, "readout"), (2, "joint")])
def test_a_tuned_candidate_must_win_clearly(model, out, monkeypatch, tunes_on_few_rows, errors, kept):
    """On the 30 validation rows, joint seems better than each other candidate by so many standard errors."""
    draws = PredicatePool.draws

    def lucky(pool, fits, rows):
        if len(rows) > 30:
            return draws(pool, fits, rows)
        return [
            (0.01 * errors + np.array([0, -0.01, 0.01]) * 1.5**0.5) * bool(fit.tensors and not fit.readout)
            for fit in fits
        ]

    monkeypatch.setattr(PredicatePool, "draws", lucky)
    assert model.align(learnable_rows(150), out=out, **QUICK, **NO_HARM_LIMITS).method == kept


@pytest.mark.parametrize("winner", NAMES[2:])
def test_a_tuned_candidate_is_tested_on_held_out_rows_and_served_as_reported(
    model, out, monkeypatch, tunes_on_few_rows, winner
):
    def draws(pool, fits, rows):
        return np.array([[fit.tensors != {} and (fit.readout is None) == (winner == "joint")] for fit in fits], float)

    rows = learnable_rows(190)
    monkeypatch.setattr(PredicatePool, "draws", draws)
    held_out = model.align(rows[:150], out=out, **QUICK, **NO_HARM_LIMITS)
    assert (held_out.method, held_out.evaluation.items, held_out.evaluation.cross_validated) == (winner, 30, False)
    assert (len(held_out.heads), held_out.readout is not None) == (4, winner == "joint+readout")
    report = model.align(rows[:150], test=rows[150:], out=out, **QUICK, **NO_HARM_LIMITS)
    served = model.with_delta(out).score(rows[150:]).metrics
    assert served.brier == pytest.approx(report.evaluation.aligned_calibrated.brier, abs=1e-4)


def test_tuning_that_does_harm_is_noted_and_the_rest_stands(model, out, tunes_on_few_rows):
    report = model.align(learnable_rows(150), out=out, **QUICK, max_kl=0)
    assert (report.method, report.evaluation.items) == ("readout", 150)
    assert "too much harm" in report.candidates[2].note


def test_tuning_is_not_begun_or_is_stopped_at_the_time_limit(model, out, monkeypatch, tunes_on_few_rows):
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
        model.align(learnable_rows(150), out=out, time_limit=5, method="joint")


def test_the_time_limit_never_costs_the_read_out_of_a_large_file(out, monkeypatch):
    monkeypatch.setattr("nasa.tasks.predicate.MAX_POOL", 100)
    report = nasa.Model(SyntheticBackend()).align(synthetic_rows(200), out=out, method="auto", time_limit=1e-6)
    assert (report.method, report.evaluation.cross_validated) == ("readout", False)
