from itertools import permutations

import numpy as np
import pytest

import nasa
from nasa import Item
from nasa.backends.local.backend import LocalBackend
from nasa.reports.html import render
from tests.tiny import choice_rows

OPTIONS = ("tea", "coffee", "milk")


def by_value(answer):
    return {one.value: one.probability for one in answer.probabilities}


@pytest.mark.parametrize("orders", ["both", "all", "one"])
def test_the_order_of_the_choices_changes_nothing(model, orders):
    items = [
        Item("Which?", choices=order, descriptions=tuple(map(str.upper, order))) for order in permutations(OPTIONS)
    ]
    answers = model.decide(items, orders=orders).answers
    for item, answer in zip(items, answers, strict=True):
        assert tuple(by_value(answer)) == item.choices
        assert by_value(answer) == pytest.approx(by_value(answers[0]), abs=1e-6)
        assert by_value(answer)[answer.choice] == answer.confidence == max(by_value(answer).values())


def test_an_options_score_is_the_mean_of_its_yes_no_logits_in_both_orders(model):
    questions = [
        Item(f"Which?\nOptions:\n- {first}\n- {second}\nIs the answer {option}?", "Ctx")
        for option in "ab"
        for first, second in ("ab", "ba")
    ]
    a, b = np.reshape([answer.logit for answer in model.decide(questions).answers], (2, 2)).mean(axis=1)
    (answer,) = model.decide([Item("Which?", "Ctx", choices=("b", "a"))]).answers
    assert by_value(answer)["a"] == pytest.approx(1 / (1 + np.exp(b - a)), abs=1e-5)


def test_a_score_is_the_expected_level(model):
    (answer,) = model.decide({"question": "How good?", "levels": ["poor", "fair", "good"]}, type="score").answers
    assert [(one.value, one.label) for one in answer.probabilities] == [(0, "poor"), (1, "fair"), (2, "good")]
    assert answer.score == pytest.approx(sum(one.value * one.probability for one in answer.probabilities))


def test_255_options_get_a_probability_each(model):
    (answer,) = model.decide([Item("Which?", choices=tuple(map(str, range(255))))]).answers
    assert (len(by_value(answer)), sum(by_value(answer).values())) == (255, pytest.approx(1))


def test_mixed_types_share_one_pass_and_get_the_answers_that_they_get_alone(model, monkeypatch):
    items = [Item("Which?", "Ctx", choices=OPTIONS), Item("Is it?", "Ctx"), Item("How?", "Ctx", levels=("lo", "hi"))]
    alone, passes, predict = [model.decide([item]).answers[0] for item in items], [], LocalBackend.predict
    monkeypatch.setattr(LocalBackend, "predict", lambda *args, **kw: passes.append(1) or predict(*args, **kw))
    together = model.decide(items).answers
    assert (len(passes), [answer.type for answer in together]) == (1, ["choice", "predicate", "score"])
    assert [one.confidence for one in together] == pytest.approx([one.confidence for one in alone], abs=1e-5)


def test_a_layout_shows_the_options_after_its_fields(tiny):
    model = nasa.load(tiny, template=nasa.Template(layout="Ticket: {text}"), dtype="float32")
    rows = [{"text": text} for text in ("It is late.", "I paid twice {text}.")]
    first, second = model.decide(rows, type="choice", choices=["billing", "delivery"]).answers
    assert set(by_value(first)) == {"billing", "delivery"}
    assert by_value(first) != by_value(second)


@pytest.mark.parametrize(("kind", "field"), [("choice", "choices"), ("score", "levels")])
def test_a_score_report_measures_position_bias_with_letters(model, kind, field):
    report = model.score(choice_rows(12, field, ("few", "<b>larger", "words")), type=kind)
    assert (report.position_bias.items, sum(report.position_bias.shares)) == (12, pytest.approx(1))
    assert np.sum(report.metrics.confusion.counts) == 12
    assert (report.metrics.mae is not None) == (kind == "score")
    assert "&lt;b&gt;larger" in (page := render(report))
    assert "<b>larger" not in page
    assert model.score(choice_rows(3, field), type=kind, one_order=True).position_bias is None


def test_a_long_context_is_refused_or_cut(tiny, model):
    item = Item("Which?", "word " * 600, choices=OPTIONS)
    with pytest.raises(nasa.PromptError, match="--truncate"):
        model.decide([item])
    assert any("cut" in text for text in nasa.load(tiny, truncate=True).decide([item]).warnings)


def test_the_gate_checks_a_scores_error_its_order_changes_and_its_change_from_a_baseline(model):
    rows = choice_rows(12, "levels")
    score = model.score(rows, type="score")
    report = nasa.gate(model, rows, type="score", baseline=score, max_order_changes=1, max_mae=9)
    expected = {
        "max_order_changes": score.position_bias.changes.value,
        "max_mae": score.metrics.mae,
        "max_mae_increase": 0,
    }
    assert {check.name: check.value for check in report.checks} == pytest.approx(expected, abs=1e-6)
    assert report.passed
