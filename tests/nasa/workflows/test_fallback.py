"""The first model is a tiny one that learns a little, and the fallback a server that knows every answer."""

import json

import numpy as np
import pytest

import nasa
from nasa.delta.file import read_delta
from nasa.reports.html import render
from nasa.stats.drift import moves, split_codes
from tests.endpoint_server import NAME, EndpointServer
from tests.processes import Service, eventually
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import choice_rows, labelled_rows, write_rows

ROWS = labelled_rows(140)
FRESH = ROWS[60:]


@pytest.fixture(scope="module")
def unsure(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("unsure") / "small.safetensors"
    model.align(ROWS[:60], method="calibrate", abstain_share=0.4, out_of_domain="answer", keep_unusable=True, out=out)
    return out


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setenv("NASA_ENDPOINT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NASA_ENDPOINT_RETRIES", "0")
    with EndpointServer() as server:
        yield server


@pytest.fixture
def both(tiny, unsure, judge):
    return nasa.load(tiny, unsure, dtype="float32", fallback=NAME, fallback_endpoint=judge.url)


def test_a_delta_abstains_on_its_share_of_new_items_and_is_right_more_often_on_the_rest(out):
    model, fresh = nasa.Model(SyntheticBackend(head_signal=0.8)), synthetic_rows(1000, start=500)
    report = model.align(synthetic_rows(300), abstain_share=0.3, out_of_domain="answer", out=out)
    answers = model.with_delta(out).decide(fresh).answers
    held = np.array([one.abstain_reason == "unsure" for one in answers])
    right = np.array([one.likeliest == row["label"] for one, row in zip(answers, fresh, strict=True)])
    assert (held.mean(), report.evaluation.aligned_calibrated.coverage) == pytest.approx((0.3, 0.7), abs=0.06)
    assert right[~held].mean() > right[held].mean() + 0.1

    unlabelled = [{"question": row["question"]} for row in fresh]
    for share in (0.1, 0):
        model.with_delta(out).align(unlabelled, abstain_share=share, out=(revised := out.with_name(str(share))))
        assert model.with_delta(revised).score(fresh).metrics.coverage == pytest.approx(1 - share, abs=0.002)


def test_a_share_is_taken_away_with_no_rows_and_never_set_on_the_built_in_ones(model, unsure, out):
    with pytest.raises(nasa.DataError, match="give at least 20 rows"):
        model.with_delta(unsure).align(abstain_share=0.2, out=out)
    assert "now answered" in model.with_delta(unsure).align(abstain_share=0, out=out).summary
    assert "abstain" not in {one.decision for one in model.with_delta(out).decide(FRESH).answers}


def test_a_fallback_that_abstains_too_is_warned_of(tiny, unsure):
    result = nasa.load(tiny, unsure, dtype="float32", fallback=unsure).decide(FRESH)
    count = sum(one.decision == "abstain" for one in result.answers)
    assert any(f"could not answer {count} items" in one and "abstained too" in one for one in result.warnings)


def test_a_choice_abstains_on_its_share_and_its_own_base_can_answer_those(model, tiny, out):
    options = {"type": "choice", "method": "readout", "out_of_domain": "answer", "keep_unusable": True}
    model.align(choice_rows(45), abstain_share=0.5, out=out, **options)
    fresh = choice_rows(30, start=45)
    alone = model.with_delta(out).decide(fresh, type="choice").answers
    assert 5 < sum(one.abstain_reason == "unsure" for one in alone) < 28

    both = nasa.load(tiny, out, dtype="float32", fallback=tiny)
    base = model.decide(fresh, type="choice").answers
    expected = [
        theirs if ours.abstained and not theirs.abstained else ours for ours, theirs in zip(alone, base, strict=True)
    ]
    answers = both.decide(fresh, type="choice").answers
    assert [one.choice for one in answers] == [one.choice for one in expected]
    accuracy = np.mean([one.choice == row["label"] for one, row in zip(answers, fresh, strict=True)])
    assert both.score(fresh, type="choice", one_order=True).metrics.accuracy == pytest.approx(accuracy)


def test_only_the_abstentions_go_to_the_fallback(both, model, unsure, judge, tmp_path):
    alone, result = model.with_delta(unsure).decide(FRESH).answers, both.decide(FRESH)
    for own, answer, row in zip(alone, result.answers, FRESH, strict=True):
        expected = ("fallback", row["label"]) if own.decision == "abstain" else ("delta", own.decision)
        assert (answer.answered_by, answer.decision, answer.id) == (*expected, row["id"])
    assert 0 < len(judge.rows_answered()) == sum(one.decision == "abstain" for one in alone) < len(FRESH)

    both.decide(FRESH, out=tmp_path / "answers.jsonl")
    written = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    assert [row["decision"] for row in written] == [one.decision for one in result.answers]


def test_the_score_the_gate_and_the_evaluation_measure_the_answers_that_are_given(both, model, unsure):
    accuracy = np.mean(
        [one.decision == row["label"] for one, row in zip(both.decide(FRESH).answers, FRESH, strict=True)]
    )
    score, alone = both.score(FRESH, one_order=True), model.with_delta(unsure).score(FRESH, one_order=True)
    assert (score.metrics.accuracy, score.metrics.coverage) == (pytest.approx(accuracy), 1)
    limit = (accuracy + alone.metrics.accuracy) / 2
    assert (
        bool(nasa.gate(both, FRESH, min_accuracy=limit)),
        bool(nasa.gate(model.with_delta(unsure), FRESH, min_accuracy=limit)),
    ) == (True, False)

    result = both.evaluate(FRESH)
    now, (first, *_, last) = result.cascade.now, result.cascade.curve
    assert (now.share, now.accuracy.value) == pytest.approx((1 - alone.metrics.coverage, accuracy))
    assert (first.accuracy.value, last.accuracy.value) == pytest.approx((alone.metrics.accuracy, 1))
    assert "sent on to the fallback" in render(result)


def test_a_fallback_that_is_down_gives_abstentions_and_no_figures(both, model, unsure, judge):
    judge.fault = lambda handler: handler.reply(503, {"error": "full"})
    result = both.decide(FRESH)
    assert result.answers == model.with_delta(unsure).decide(FRESH).answers
    assert "The fallback could not answer" in " ".join(result.warnings)
    with pytest.raises(nasa.EndpointError, match="503"):
        nasa.gate(both, FRESH, min_accuracy=0.1)


def test_a_fallback_that_was_down_is_left_alone_and_its_misses_are_counted(both, judge):
    judge.fault = lambda handler: handler.reply(503, {"error": "full"})
    count = sum(one.decision == "abstain" for one in both.decide(FRESH).answers)
    judge.fault = lambda handler: False
    assert any(f"could not answer {2 * count} items" in one and "503" in one for one in both.decide(FRESH).warnings)


def test_an_item_that_is_too_long_for_the_fallback_holds_up_no_other(both, judge):
    sent = [one.id for one in both.decide(FRESH).answers if one.answered_by == "fallback"]
    long = next(row["question"] for row in FRESH if row["id"] == sent[0])
    judge.fault = lambda handler: long in handler.text and handler.reply(400, {"error": "the prompt is too long"})
    assert [one.id for one in both.decide(FRESH).answers if one.answered_by == "fallback"] == sent[1:]


def test_a_fallback_that_reads_other_fields_is_refused(tiny, unsure):
    with pytest.raises(nasa.OptionError, match="Fit both with the same fields"):
        nasa.load(tiny, template="grounding", dtype="float32", fallback=unsure)


def test_an_alias_and_a_job_send_abstentions_on(tiny, model, unsure, judge, tmp_path):
    alone = model.with_delta(unsure).decide(FRESH[:20]).answers
    expected = ["fallback" if one.decision == "abstain" else "delta" for one in alone]
    arguments = ["--model", tiny, "--model", NAME, "--delta", unsure]
    with Service(tmp_path / "home", *arguments, endpoints=f"{NAME}={judge.url}", fallback_seconds=1) as service:
        http, id_, alias = service.ready().http, read_delta(unsure).id, "/v1/aliases/verifier"
        questions = [{"type": "predicate", "instructions": row["question"]} for row in FRESH[:20]]

        def ask():
            return http.post("/v1/decisions", json={"model": "verifier", "input": "", "questions": questions}).json()

        assert http.put(alias, json={"target": id_, "fallback": "owner/unserved"}).status_code == 409
        http.put(alias, json={"target": id_, "fallback": NAME}).raise_for_status()
        assert http.put(alias, json={"target": id_}).json()["fallback"] == NAME
        assert http.put("/v1/aliases/copy", json={"target": "verifier"}).json()["fallback"] == NAME
        assert [one["answered_by"] for one in ask()["answers"]] == expected
        [drift] = eventually(lambda: http.get("/v1/drift").json()["data"])
        assert drift["recent"]["fallback"] == drift["history"][0]["fallback"] == expected.count("fallback") / 20
        assert (
            f'nasa_fallback_answers_total{{model="verifier"}} {expected.count("fallback")}.0'
            in http.get("/metrics").text
        )

        job = service.submit(
            "decide", id_, service.upload(write_rows(tmp_path / "rows.jsonl", FRESH[:20])), fallback=NAME
        )
        assert [one["answered_by"] for one in service.finished(job)["result"]["answers"]] == expected

        judge.fault = lambda handler: judge.closing.wait(60)
        reply = ask()
        assert [one["decision"] for one in reply["answers"]] == [one.decision for one in alone]
        assert "The fallback gave no answer" in " ".join(reply["warnings"])
        judge.closing.set()

        assert http.put(alias, json={"target": id_, "fallback": ""}).json()["fallback"] is None
        assert {one["answered_by"] for one in ask()["answers"]} == {"delta"}
        assert http.post(f"{alias}/rollback").json()["fallback"] == NAME


def test_a_rise_in_the_fallbacks_share_is_drift():
    usual, harder = (split_codes(codes * 10) for codes in ("ynynynynynf", "ynynyfnfyfnfyfNF"))
    assert [(move.type, move.before, move.now) for move in moves(usual, harder)] == [("any", 0.1, 0.6)]
    assert not list(moves(usual, usual))
