import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from nasa import Item
from nasa.core.errors import InvalidRequestError
from nasa.reports.answers import Answer
from service.traffic.drift import drift_of
from worker.errors import ConflictError, NotFoundError
from worker.retention import expire
from worker.store import Store, reviews
from worker.store.decisions import log_row, new_id
from worker.store.traffic import Answered


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def logged(store, count, model="judge", age=0, item=None, **fields):
    """Log Yes answers whose confidence rises from 0.5, and return their ids."""
    rows, now = [], time.time() - age
    for n in range(count):
        sure = 0.5 + n / count / 2
        answer = Answer(
            **{"id": n, "decision": "yes", "probability": sure, "confidence": sure, "logit": 0, "label_mass": 1}
            | fields
        )
        rows.append(log_row(new_id(now), model, None, now, item or Item(f"Is {n}\0 {new_id(now)}?"), answer))
    store.decisions.add(rows)
    store.traffic.add([Answered(model, None, now, "y" * count)])
    return [row["id"] for row in rows]


def test_reviews_mix_the_hardest_with_a_marked_random_sample(store):
    logged(store, 300), logged(store, 4, out_of_domain=True), logged(store, 9, "other", decision="abstain")
    offered = store.reviews.offer("judge", 30, "me")
    assert offered == store.reviews.offer("judge", 30, "me")
    assert [one.random for one in offered] == [False, True, False] * 10
    hard = [one for one in offered if not one.random]
    assert (hard[0].reason, hard[-1].reason, hard[-1].answer.confidence < 0.56) == ("out_of_domain", "near_call", True)
    assert max(one.answer.confidence for one in offered) > 0.8
    store.decisions.label(offered[0].decision_id, "no")
    assert offered[0] not in store.reviews.offer("judge", 30, "me")
    assert "abstained" in {one.reason for one in store.reviews.offer(None, 30)}


def test_complaints_and_hard_cases_do_not_bend_the_estimates(store):
    ids = logged(store, 400)
    wrong = set(ids[:80])  # the judge says Yes to all, and is wrong on its least sure fifth
    for id_ in wrong:
        assert not store.decisions.label(id_, False).random
    assert drift_of(store, "judge", 1)[0].recent.accuracy is None
    for one in store.reviews.offer("judge", 150):
        store.decisions.label(one.decision_id, True)
    (drift,) = drift_of(store, "judge", 1)
    assert (drift.labelled, drift.reviewed > 50, drift.recent.accuracy) == (230, True, pytest.approx(0.8, abs=0.1))
    assert drift.true_yes_share.low < 0.8 < drift.true_yes_share.high < 1
    assert sum(period.items for period in drift.history) == 400


def test_a_label_must_answer_its_question_and_can_be_taken_back(store):
    (plain,), (score,) = logged(store, 1), logged(store, 1, item=Item("How?", levels=("1", "2", "top")))
    assert [store.decisions.label(plain, given, replace=True).correct for given in ("YES", False, None)] == [
        True,
        False,
        None,
    ]
    assert [one.decision_id for one in store.reviews.offer(None, 9)].count(plain) == 1
    assert [store.decisions.label(score, given, replace=True).label for given in ("top", 0, "2")] == ["top", "1", "2"]
    for id_, given in ((plain, "maybe"), (score, True), (score, 1), (score, 7)):
        with pytest.raises(InvalidRequestError, match="label"):
            store.decisions.label(id_, given)


def test_labels_expire_only_on_request_and_a_default_is_not_applied_to_another_process(store):
    def role(**settings):
        return closing(Store(store.settings.model_copy(update=settings)))

    def left(by):
        expire(by)
        return {one.decision_id for one in store.decisions.page(None, 9, None).data}

    (stale, labelled), (fresh,) = logged(store, 2, age=40 * 86_400), logged(store, 1)
    store.decisions.label(labelled, True)
    with role(decision_log_days=365) as server, role(decision_log_days=35) as shorter, role(label_days=35) as strict:
        (for_a_year,) = logged(server, 1, age=40 * 86_400)
        assert left(server) == {stale, labelled, fresh, for_a_year}
        assert left(store) == {labelled, fresh, for_a_year}
        assert left(shorter) == {labelled, fresh}
        assert left(strict) == {fresh}
    with pytest.raises(NotFoundError, match="expired"):
        store.decisions.label(stale, True)


def test_reviewers_get_different_items_and_overwrite_no_label(store, monkeypatch):
    logged(store, 200)
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: [one.decision_id for one in store.reviews.offer("judge", 15)], range(4)))
    assert len({id_ for share in shares for id_ in share}) == 60

    store.decisions.label(first := shares[0][0], True), store.decisions.label(first, "yes")
    with pytest.raises(ConflictError, match="another label"):
        store.decisions.label(first, False)
    assert store.decisions.get(first).label is True

    later = time.time() + reviews.HOLD_SECONDS + 1
    monkeypatch.setattr(reviews.time, "time", lambda: later)
    assert shares[0][1] in {one.decision_id for one in store.reviews.offer("judge", 61)}


def test_a_repeat_is_asked_once_and_follows_its_label(store):
    logged(store, 120, item=Item("Is it the same?"))
    (only,) = store.reviews.offer("judge", 20)
    assert store.reviews.offer("judge", 20) == []
    for label in (True, False):
        store.decisions.label(only.decision_id, label, replace=True)
        assert store.reviews.offer("judge", 20) == []
        (drift,) = drift_of(store, "judge", 1)
        assert (drift.labelled, drift.true_yes_share.value, drift.reviewed > 15) == (1, label, True)
    copy = next(one for one in store.decisions.labelled("judge") if one.decision_id != only.decision_id)
    store.decisions.label(copy.decision_id, True, replace=True)
    assert {one.label for one in store.decisions.labelled("judge")} == {True}


def test_a_label_that_is_taken_back_takes_its_copies_with_it(store):
    logged(store, 120, item=Item("Is it the same?"))
    (only,) = store.reviews.offer("judge", 20)
    store.decisions.label(only.decision_id, True)
    assert store.reviews.offer("judge", 20) == []
    assert len(list(store.decisions.labelled("judge"))) > 15
    store.decisions.label(only.decision_id, None)
    assert list(store.decisions.labelled("judge")) == []


def test_a_sample_speaks_only_for_the_traffic_that_it_was_drawn_from(store):
    def review(count):
        for one in store.reviews.offer("judge", count):
            store.decisions.label(one.decision_id, one.decision_id in early)
        return drift_of(store, "judge", 1)[0]

    early = set(logged(store, 100))
    assert review(100).true_yes_share.value == 1
    logged(store, 300)
    stale = review(0)
    assert (stale.true_yes_share, stale.recent.accuracy) == (None, None)
    share = review(150).true_yes_share
    assert share.low < 0.25 < share.high < 0.6


def test_traffic_from_before_the_log_was_on_gets_no_estimate_from_it(store):
    store.traffic.add([Answered("judge", None, time.time() - 7200, "n" * 1000)])
    logged(store, 200)
    for one in store.reviews.offer("judge", 200):
        store.decisions.label(one.decision_id, True)
    assert drift_of(store, "judge", 1)[0].true_yes_share is None
