import numpy as np
import pytest

import nasa
from nasa.reports.html import render
from nasa.stats.words import word_kernel
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import choice_rows, write_rows


class ReadsTheContext(SyntheticBackend):
    """The truth lies in the context's last letter, so that no two rows share a word which tells it."""

    def encode(self, items):
        return super().encode([nasa.Item(f"a {one.context} {one.context[-1] == 'y'}", id=one.id) for one in items])


def rows_of(count, telling, start=0):
    random = np.random.default_rng(start)
    labels = [n % 2 == 0 for n in range(count)]
    said = labels if telling else random.permutation(labels)
    return [
        {
            "question": "Is it so?",
            "context": f"{start + n}{'ny'[label]}",
            "candidate": f"It {['is not', 'surely is'][int(word)]} {start + n}",
            "label": label,
        }
        for n, (label, word) in enumerate(zip(labels, said, strict=True))
    ]


@pytest.mark.parametrize("telling", [True, False])
def test_the_verdict_says_when_the_labels_can_be_told_from_the_wording(telling, out):
    report = nasa.Model(ReadsTheContext()).align(rows_of(100, telling), out=out)
    assert report.usable
    assert report.wording.is_close == ("told almost as well from the wording" in report.evaluation.summary) == telling
    assert report.wording.figure.value == pytest.approx(1 if telling else 0.5, abs=0.1)
    assert "With no model" in render(report)


def test_the_rival_is_tested_on_the_deltas_own_test_rows(out):
    report = nasa.Model(ReadsTheContext()).align(rows_of(100, True), test=rows_of(80, False, start=500), out=out)
    assert (report.wording.items, report.wording.is_close) == (80, False)
    assert report.wording.figure.low < 0.5 < report.wording.figure.high


def test_a_choice_has_a_rival_too(model, out):
    report = model.align(choice_rows(30), type="choice", method="readout", keep_unusable=True, out=out)
    assert (report.wording.field, report.wording.figure.value) == ("context", 1)


def test_text_without_spaces_has_words():
    kernel = word_kernel(["白いキッチン", "黒いキッチン", "海", ""])
    assert (kernel[0, 1] > 0.5, kernel[0, 2], kernel[3].sum()) == (True, 0, 0)


def test_a_domain_whose_labels_mean_the_opposite_fails_when_it_is_left_out(out):
    contrary = [row | {"label": not row["label"]} for row in synthetic_rows(30, start=200, domain="contrary")]
    rows = [*synthetic_rows(70, domain="one"), *synthetic_rows(70, start=100, domain="two"), *contrary]
    report = nasa.Model(SyntheticBackend(head_signal=3)).align(rows, method="readout", out=out)
    assert report.left_out["contrary"].without_it.high < 0.5 < report.left_out["one"].without_it.low
    assert "On a domain that the fit has not seen" in render(report)


def test_figures_on_a_judges_labels_are_called_agreement(tmp_path, out):
    unlabelled = write_rows(tmp_path / "rows.jsonl", [{"question": row["question"]} for row in synthetic_rows(80)])
    nasa.Model(SyntheticBackend(logit_signal=8)).decide(unlabelled, out=(judged := tmp_path / "judged.jsonl"))
    student, named = nasa.Model(SyntheticBackend()), {"columns": "label=decision", "labels": "abstain=skip"}
    assert "agreement with that judge" in student.align(judged, out=out, **named).evaluation.summary
    true = write_rows(tmp_path / "true.jsonl", synthetic_rows(40, start=100))
    assert "agreement" not in student.align(judged, test=true, out=out, **named).evaluation.summary
