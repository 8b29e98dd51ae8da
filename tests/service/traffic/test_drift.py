import time
from contextlib import closing
from pathlib import Path

import pytest

from nasa import Item
from nasa.reports.answers import Answer
from service.traffic.drift import drift_of
from worker.settings import Settings
from worker.store import Store
from worker.store.decisions import log_row, new_id
from worker.store.traffic import Answered

RELEASE = Path(__file__).parents[2] / "releases/fa93ada"


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(Settings(home=tmp_path, database_url=database_url))) as opened:
        yield opened


def serve(store, name="delta"):
    """Point the alias "judge" at a delta that was fitted on balanced rows."""
    delta = store.deltas.add(RELEASE / f"{name}.safetensors", name).id
    rates = {"items": 200, "yes": 0.5, "abstained": 0, "out_of_domain": 0.02, "accuracy": 0.8}
    with store.database.write() as connection:
        connection.execute(store.deltas.table.update().values(at_fitting=rates))
    store.aliases.move("judge", delta)
    return delta


def after(store, delta, codes):
    store.traffic.add([Answered("judge", delta, time.time(), codes)])
    return drift_of(store, "judge", 1)[0].reasons


def test_lopsided_traffic_is_no_drift_until_it_changes_and_the_alarm_does_not_wear_off(store):
    delta = serve(store)
    assert [after(store, delta, "yyyyyyyyyn" * 5) for _ in range(4)] == [()] * 4
    assert after(store, delta, "yn" * 50) == ("50% of the last 100 yes/no questions got yes, against 90% before.",)
    assert "got yes" in after(store, delta, "yn" * 5000)[0]
    store.traffic.forget_past("judge")
    assert after(store, delta, "yn" * 100) == ()


def test_flagged_items_and_abstentions_show_within_100_decisions(store):
    delta = serve(store)
    assert after(store, delta, "yn" * 5000 + "YN") == ()
    assert after(store, delta, "YN" * 10) == (
        "22% of the last 100 decisions are unlike the training rows, against 2% at fitting.",
    )
    assert "got abstain" in after(store, delta, "yana" * 25)[0]


def test_each_option_and_each_type_has_its_own_share(store):
    delta = serve(store, "choice")
    first, *_ = store.deltas.get(delta).values
    assert after(store, delta, "c0c1c2yn" * 60) == ()
    assert after(store, delta, "c0c1c2c0c1c2c0c1yn" * 10) == ()
    assert drift_of(store, "judge", 1)[0].recent.yes == 0.5
    assert f'100% of the last 100 choices got "{first}"' in after(store, delta, "c0" * 100)[0]


def test_an_alarm_and_reviews_belong_to_the_delta_that_answered(store):
    old, now = serve(store), time.time()
    answer = Answer(id=1, decision="yes", probability=0.6, confidence=0.6, logit=0, label_mass=1)
    store.decisions.add([log_row(new_id(now), "judge", old, now, Item("Is it?"), answer)])
    assert after(store, old, "Y" * 50)
    new = serve(store, "budget")
    assert (drift_of(store, None, 1, with_history=False), store.reviews.offer("judge", 9)) == ([], [])
    (moved,) = drift_of(store, "judge", 1)
    assert (moved.delta, moved.drifted, moved.recent.items, moved.history[0].items) == (new, False, 0, 50)

    after(store, new, "yn")
    assert after(store, old, "Y" * 50) == ()  # a replica that has not yet seen the move
    store.aliases.roll_back("judge")
    assert (drift_of(store, None, 1)[0].drifted, len(store.reviews.offer("judge", 9))) == (True, 1)
    store.aliases.delete("judge")
    assert drift_of(store, None, 1) == []


def test_a_drifted_name_outlasts_any_number_of_others(store):
    assert after(store, serve(store), "Y" * 50)
    store.traffic.add([Answered(f"base/{n}", None, time.time(), "y") for n in range(30)])
    listed = drift_of(store, None, 1, with_history=False, most=5)
    assert (len(listed), [one.model for one in listed if one.drifted]) == (6, ["judge"])


def test_a_name_is_listed_only_with_what_now_answers_under_it(store):
    def listed():
        return {(one.model, one.delta) for one in drift_of(store, None, 1)}

    delta = serve(store)
    store.aliases.move("plain", "a/b")
    current = {("judge", delta), ("plain", None), (delta, delta), ("a/b", None)}
    stale = {("judge", None), ("plain", delta), ("deleted", delta)}
    store.traffic.add([Answered(*source, time.time(), "y") for source in current | stale])
    assert listed() == current
    store.aliases.delete("judge")
    store.deltas.delete(delta)
    assert listed() == {("plain", None), ("a/b", None)}
