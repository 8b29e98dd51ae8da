import pytest

import nasa
from nasa.delta.file import read_delta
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
