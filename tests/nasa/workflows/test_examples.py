import pytest

import nasa
from nasa.core.runs import silent
from nasa.delta.file import read_delta
from nasa.methods.registry import AlignOptions
from nasa.workflows.refit import refit
from tests.tiny import labelled_rows

ROWS = labelled_rows(90)


def test_examples_are_in_every_prompt_and_in_no_test(model, out):
    report = model.align(ROWS[:60], examples=4, method="readout", keep_unusable=True, out=out)
    template = read_delta(out).manifest.template
    labels = {row["question"]: row["label"] == "yes" for row in ROWS[:60]}
    assert [one["label"] for one in template.examples] == [labels[one["question"]] for one in template.examples]
    assert sorted(one["label"] for one in template.examples) == [False, False, True, True]
    assert report.evaluation.items == 56
    assert model.with_delta(out).evaluate(ROWS).items == 30

    logits = [one.decide(ROWS[60:62]).answers[0].logit for one in (model.with_delta(out), model)]
    assert logits[0] != pytest.approx(logits[1], abs=1e-4)
    assert model.align(ROWS[:60], test=ROWS, examples=4, keep_unusable=True, out=out).evaluation.items == 30


def test_no_row_enters_a_delta_unasked_and_too_many_examples_are_refused(model, out):
    model.align(ROWS[:60], keep_unusable=True, out=out)
    assert not any(row["question"].encode() in out.read_bytes() for row in ROWS[:60])
    with pytest.raises(nasa.DataError, match="too few labelled rows to spare 32"):
        model.align(ROWS[:60], examples=32, out=out)


def test_a_refit_draws_no_examples_from_logged_decisions(model, out):
    files = {"feedback": ROWS, "test": None, "harm_data": None, "out": out}
    with pytest.raises(nasa.OptionError, match="could show logged decisions"):
        refit(model._source, None, AlignOptions(examples=4), silent, **files)
