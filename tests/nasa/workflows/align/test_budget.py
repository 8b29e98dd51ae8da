import re

import numpy as np
import pytest

import nasa
from nasa.core.groups import group_keys
from nasa.methods.registry import AlignOptions
from nasa.workflows.align.plan import plan
from tests.tiny import labelled_rows

LABELS = np.arange(400) % 2 == 0


@pytest.mark.parametrize("method", ["joint", "calibrate"])
def test_what_is_served_is_what_the_report_measured(model, out, method):
    rows, budgets = labelled_rows(560), {"max_false_accept": 0.25, "max_false_reject": 0.25}
    train, test = ([row for at, row in enumerate(rows) if (at % 14 < 4) == held] for held in (False, True))
    report = model.align(train, test=test, out=out, method=method, epochs=1, **budgets)
    answers, labels = model.with_delta(out).decide(test).answers, LABELS[:160]
    decisions, probability = (np.array([getattr(a, name) for a in answers]) for name in ("decision", "probability"))
    measured, abstained = report.evaluation.aligned_calibrated, decisions == "abstain"
    assert set(decisions) == {"yes", "no", "abstain"}
    assert measured.coverage == pytest.approx(1 - abstained.mean())
    assert measured.false_accept_rate == np.mean(decisions[~labels] == "yes")
    assert measured.brier == pytest.approx(np.mean((probability - labels) ** 2))
    side = np.where(abstained, probability > 0.5, decisions == "yes")
    assert measured.accuracy == np.mean(side == labels)
    assert [a.confidence for a in answers] == pytest.approx(np.where(side, probability, 1 - probability))


def test_one_budget_never_abstains(model, out):
    report = model.align(labelled_rows(300), out=out, method="calibrate", max_false_accept=0.05)
    assert report.evaluation.aligned_calibrated.coverage == 1
    assert report.evaluation.aligned_calibrated.yes_rate < 0.2


def test_a_budgets_rows_are_apart_from_all_others_and_count_a_question_once():
    splits = plan(labelled_rows(400) * 2, None, None, AlignOptions(max_false_accept=0.1), parent=None).splits
    keys = group_keys(splits.budget)
    assert len(set(keys)) == len(keys) > 58
    assert not set(keys) & set(group_keys(splits.train + splits.validation + splits.test))


@pytest.mark.parametrize("method", ["joint", "calibrate"])
@pytest.mark.parametrize("count", [20, 100])
def test_too_few_rows_for_a_budget_are_refused_with_a_number_that_works(method, count):
    options = AlignOptions(max_false_accept=0.05, method=method)
    with pytest.raises(nasa.DataError, match="needs 59 held-out gold-No") as refusal:
        plan(labelled_rows(count), None, None, options, parent=None)
    enough = int(re.search(r"about (\d+)", str(refusal.value))[1])
    assert plan(labelled_rows(enough), None, None, options, parent=None).splits.budget
    assert enough < 700


def test_many_wrong_candidates_for_a_question_neither_starve_a_budget_nor_bias_it_by_their_order():
    rows = [{"question": f"{q}?", "candidate": rank, "label": rank == 0} for q in range(1000) for rank in range(10)]
    budget = plan(rows, None, None, AlignOptions(max_false_accept=0.05), parent=None).splits.budget
    ranks = [int(item.candidate) for item in budget if not item.label]
    assert (len(ranks), np.mean(ranks)) == pytest.approx((295, 5), rel=0.1)
