from dataclasses import replace

import numpy as np
import pytest

import nasa
from nasa.delta.file import read_delta
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import NO_HARM_LIMITS, labelled_rows, learnable_rows

OWN, OTHER = synthetic_rows(1000, start=10_000), synthetic_rows(40, "b")
ODD = {"context": "zq " * 60, "question": "Why?", "candidate": "xx"}


def aligned(out, rows=None, **options):
    model = nasa.Model(backend := SyntheticBackend(logit_signal=options.pop("logit_signal", 0)))
    model.align(rows or synthetic_rows(400), out=out, **{"method": "readout"} | options)
    backend.passes.clear()
    return model, model.with_delta(out), backend


def share_flagged(model, rows):
    return np.mean([one.out_of_domain for one in model.decide(rows).answers])


@pytest.mark.parametrize("count", [40, 400])
def test_few_own_items_and_all_others_are_flagged(out, count):
    _, model, _ = aligned(out, synthetic_rows(count))
    assert 0 < share_flagged(model, OWN) < 0.05
    assert share_flagged(model, OTHER) == 1


def test_on_request_a_flagged_item_gets_the_bases_own_answer_and_only_it_takes_a_second_pass(out):
    base, model, backend = aligned(out, out_of_domain="base")
    result = model.decide(OWN[3:6] + OTHER)
    assert backend.passes == [(43, True), (40, False)]
    assert [one.answered_by for one in result.answers] == ["delta"] * 3 + ["base"] * 40
    fields = {"decision", "probability", "logit", "label_mass"}
    expected = [one.model_dump(include=fields) for one in base.decide(OTHER).answers]
    assert [one.model_dump(include=fields) for one in result.answers[3:]] == expected
    assert "40 of the 43 items are unlike" in result.warnings[0]
    evaluation = model.evaluate(OTHER)
    assert (evaluation.out_of_domain, evaluation.aligned_calibrated) == (40, evaluation.base)


@pytest.mark.parametrize("method", ["auto", "readout", "calibrate"])
def test_by_default_a_flagged_item_gets_no_answer_and_is_told_why(out, method):
    _, model, backend = aligned(out, method=method, logit_signal=2)
    answers = model.decide(OTHER).answers
    assert {(one.decision, one.abstain_reason, one.answered_by) for one in answers} == {
        ("abstain", "out_of_domain", "delta")
    }
    assert len(backend.passes) == 1


def test_on_request_a_flagged_item_is_answered_anyway(out):
    result = aligned(out, method="calibrate", logit_signal=2, out_of_domain="answer")[1].decide(OTHER)
    assert {(one.abstain_reason, one.answered_by, one.out_of_domain) for one in result.answers} == {
        (None, "delta", True)
    }
    assert "answered anyway" in result.warnings[0]


def test_a_gate_does_not_pass_on_items_that_the_delta_withheld(out):
    _, model, _ = aligned(out)
    report = nasa.gate(model, OTHER + OWN[:40], max_false_accept=0.5)
    assert [check.outcome for check in report.checks] == ["passed", "cannot tell"]
    assert (report.passed, nasa.gate(model, OWN[:80], max_false_accept=0.5).passed) == (False, True)


def test_the_paper_method_answers_a_flagged_item_with_its_heads_and_no_calibration(model, out):
    model.align(labelled_rows(60), out=out, method="paper", select="effect", epochs=1, heads=2, **NO_HARM_LIMITS)
    rows = [labelled_rows(1)[0], ODD | {"label": False}]
    own, odd = model.with_delta(out).decide(rows).answers
    assert (odd.out_of_domain, odd.answered_by, odd.decision) == (True, "delta", "yes" if odd.logit > 0 else "no")
    assert odd.probability == pytest.approx(1 / (1 + np.exp(-odd.logit)))
    assert own.probability != pytest.approx(1 / (1 + np.exp(-own.logit)), abs=1e-3)
    assert model.with_delta(out).score(rows).decisions().log_odds[1] == pytest.approx(odd.logit, abs=1e-4)


def test_a_joint_delta_abstains_on_another_task_and_another_type_of_question(model, out):
    model.align(labelled_rows(60), out=out, method="joint", epochs=1, heads=2, **NO_HARM_LIMITS)
    answers = model.with_delta(out).decide([nasa.Item(**ODD), nasa.Item("Is", choices=("a", "b"))]).answers
    assert [one.abstain_reason for one in answers] == ["out_of_domain", "other_question"]


def test_a_split_context_is_out_of_the_domain_of_a_delta_that_saw_only_whole_ones(tiny, out):
    nasa.load(tiny).align(learnable_rows(60), out=out)
    delta = read_delta(out)
    blind = replace(delta, guard=None).revised()
    row = {"context": "Fact is here. " * 200, "question": "Is 4 larger"}
    (answer,) = nasa.load(tiny, blind, chunk="any").decide(row).answers
    assert (answer.abstain_reason, answer.part.count > 1) == ("out_of_domain", True)


def test_the_base_may_not_give_the_answer_that_an_error_budget_limits(out):
    base, model, _ = aligned(out, synthetic_rows(600), max_false_accept=0.1, out_of_domain="base")
    pairs = zip(base.decide(OTHER).answers, model.decide(OTHER).answers, strict=True)
    assert {(theirs.decision, ours.decision) for theirs, ours in pairs} == {("no", "no"), ("yes", "abstain")}


def test_distance_is_measured_from_the_nearest_domain(out):
    _, model, _ = aligned(out, synthetic_rows(150, "a", domain="one") + synthetic_rows(150, "c", domain="two"))
    assert max(share_flagged(model, synthetic_rows(200, topic, 5000)) for topic in "ac") < 0.08
    assert share_flagged(model, OTHER) == 1


@pytest.mark.parametrize("method", ["joint", "paper", "calibrate"])
def test_every_methods_delta_has_a_guard_and_a_base_has_none(model, out, method):
    model.align(labelled_rows(60), out=out, method=method, epochs=1, heads=2, **NO_HARM_LIMITS)
    odd = [{"context": "zq " * 60, "question": "Why?", "candidate": "xx"}]
    assert share_flagged(model.with_delta(out), labelled_rows(60)) < 0.1
    [answer], [plain] = model.with_delta(out).decide(odd).answers, model.decide(odd).answers
    assert (answer.out_of_domain, answer.answered_by, plain.out_of_domain, plain.answered_by) == (
        True,
        "delta",
        None,
        "base",
    )


def test_a_saved_score_gives_the_decisions_that_were_served(model, out):
    model.align(labelled_rows(60), out=out, method="joint", epochs=1, heads=2, out_of_domain="base", **NO_HARM_LIMITS)
    rows = [*labelled_rows(70)[60:], {"context": "zq " * 60, "question": "Why?", "candidate": "xx", "label": True}]
    score, answers = model.with_delta(out).score(rows), model.with_delta(out).decide(rows).answers
    assert answers[-1].logit == pytest.approx(model.decide(rows[-1:]).answers[0].logit, abs=1e-4)
    served = type(score).model_validate_json(score.model_dump_json()).decisions().log_odds
    assert 1 / (1 + np.exp(-served)) == pytest.approx([one.probability for one in answers], abs=1e-4)


@pytest.mark.parametrize(("count", "strays"), [(150, 4), (60, 1)])
def test_a_few_stray_training_rows_do_not_switch_the_guard_off(out, count, strays):
    _, model, _ = aligned(out, synthetic_rows(count) + synthetic_rows(strays, "c"))
    assert (share_flagged(model, OWN[:200]), share_flagged(model, OTHER)) == (0, 1)


@pytest.mark.parametrize("kind", ["predicate", "choice"])
def test_what_all_training_rows_had_is_needed_whatever_the_guard_says(model, out, kind):
    options = {"choices": ["few", "many"]} if kind == "choice" else {}
    rows = [
        {"context": row["question"], "question": "Is it unsafe?", "label": row["label"]} for row in learnable_rows(60)
    ]
    rows = [row | options | {"label": ["few", "many"][row["label"]]} for row in rows] if options else rows
    model.align(rows, out=out, type=kind, method="calibrate", keep_unusable=True)
    unguarded = model.with_delta(replace(read_delta(out), guard=None).revised(guard=None))
    result = unguarded.decide([rows[0], rows[0] | {"question": "Is it safe?"}, rows[0] | {"context": ""}], type=kind)
    assert [one.abstain_reason for one in result.answers] == [None, "out_of_domain", "out_of_domain"]
    assert any("all asked one question" in warning for warning in result.warnings)


def test_a_gate_does_not_fail_on_answers_that_were_withheld(out):
    report = nasa.gate(aligned(out)[1], OTHER, min_accuracy=0.99)
    assert (report.passed, report.failed) == (False, False)


def test_recentring_on_labelled_items_that_the_delta_cannot_judge_is_refused(out):
    _, model, _ = aligned(out)
    reversed_ = [row | {"label": not row["label"]} for row in synthetic_rows(60, "b")]
    with pytest.raises(nasa.UnusableError, match="run against the labels"):
        model.align(reversed_, out=out.with_name("moved"), recentre=True, yes_share=0.5)
    bare = [{"question": row["question"]} for row in reversed_]
    assert "No labels showed" in model.align(bare, out=out.with_name("moved"), recentre=True, yes_share=0.5).warnings[0]
