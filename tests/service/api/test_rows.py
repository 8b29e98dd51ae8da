"""A job's items with their answers."""

from contextlib import closing

import pytest

from nasa import Item
from nasa.client import Client
from nasa.reports.rows import AnsweredItem
from nasa.schemas.jobs import ScoreJob
from tests.tiny import choice_rows, labelled_rows
from worker import rows_file
from worker.settings import Settings
from worker.store import Store, job_rows
from worker.store.jobs import JobDependencies


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.mark.parametrize("kind", ["decide", "score", "estimate", "evaluate"])
def test_each_type_of_job_lists_the_answers_that_are_served(client, aligned, kind):
    rows = labelled_rows(100)[70:]
    job = client.submit(kind, aligned["delta"], client.upload(rows).id, {"dtype": "float32"})
    client.wait(job.id)
    served = client.decide(aligned["delta"], [row["question"] for row in rows]).answers
    listed = client.rows(job.id).data
    assert [(one.texts, one.label) for one in listed] == [
        ({"question": r["question"]}, r["label"].title()) for r in rows
    ]
    assert [one.answer.lower() for one in listed] == [one.decision for one in served]
    assert [one.confidence for one in listed] == pytest.approx([one.confidence for one in served], abs=1e-4)


def test_an_alignments_rows_are_those_of_its_test(client, aligned, choice_job):
    for result in (aligned, choice_job["result"]):
        page = client.rows(client.delta(result["delta"]).job)
        test = result["evaluation"]
        assert page.counts.all == test["items"]
        assert (
            page.counts.right
            <= round(test["aligned_calibrated"]["accuracy"] * test["items"])
            <= page.counts.all - page.counts.errors
        )
    assert {one.answer for one in page.data} - {None} == set(choice_rows(1)[0]["choices"])


def test_rows_are_filtered_searched_compared_and_deleted_with_their_job(tmp_path, database_url, monkeypatch):
    def job_of(*rows):
        id_ = store.jobs.submit(ScoreJob(type="score", model="m"), JobDependencies()).id
        rows_file.write_rows(tmp_path / "rows", (AnsweredItem(*row) for row in rows))
        assert store.claims.succeed(store.claims.claim(), {}, None, tmp_path / "rows")
        return id_

    def listed(show="all", search="", against=None):
        return job_rows.page_of_rows(store.database, own, against, show, search, 9, 0)

    for module in (rows_file, job_rows):
        monkeypatch.setattr(module, "MAX_ROWS", 5)
    half, odd = Item("Is 50% So?", label=True), Item("A\0\x1f\ud800", "x" * 3000, label=False, id=7)
    with closing(Store(Settings(home=tmp_path, database_url=database_url))) as store:
        own = job_of(
            (half, True, 0.9),
            (half, False, 0.6),
            (odd, None, 0.5),
            (Item("B"), True, None),
            *[(Item("C"), False, 0.7)] * 2,
        )
        other = job_of((Item("", fields=(("claim", "B"),)), True, 1), (half, True, 1), (odd, False, 1))
        found = {show: [one.number for one in listed(show).data] for show in ("all", "errors", "abstentions", "unsure")}
        assert found == {"all": [1, 2, 3, 4, 5], "errors": [2], "abstentions": [3], "unsure": [2, 5, 1]}
        assert listed().at_limit
        assert [listed(search=words).counts.all for words in ("0% so", "%", "_", "7", "question")] == [2, 2, 0, 1, 0]
        assert listed(search="7").data[0].texts == {"question": r"A\x00\x1f\ud800", "context": "x" * 2000 + "…"}

        compared = listed("different", against=other)
        assert [(one.number, one.answer, one.other_answer) for one in compared.data] == [(3, None, "No")]
        assert (compared.counts.all, compared.counts.right, compared.counts.other_right) == (3, 1, 2)
        assert compared.counts.other_abstentions == 0
        own = job_of((Item("Как ВАРИТЬ (Öl)?"), True, 1), (Item("B", label=True), True, 1, True))
        assert [listed(search=words).counts.all for words in ("как варить (öL)?", "ÖL", "ö.", "в|x")] == [1, 1, 0, 0]
        reverse = job_rows.page_of_rows(store.database, other, own, "all", "", 9, 0).counts
        assert (reverse.all, reverse.repeats, listed().counts.right) == (1, 1, 0)
        long = "".join(map(chr, range(0x20000, 0x20800)))
        own = job_of((Item("A", choices=(f"{long}a", f"{long}b"), label=f"{long}a"), f"{long}b", 1))
        assert listed().counts.errors == 1
        store.jobs.delete(own)
        assert listed().counts.all == 0


@pytest.mark.parametrize("kind", ["decide", "score", "estimate"])
def test_rows_that_a_delta_was_made_from_do_not_flatter_it(client, aligned, kind):
    tested = {one.texts["question"] for one in client.rows(client.delta(aligned["delta"]).job).data}
    known = [row for row in labelled_rows(40) if row["question"] not in tested][:4]
    job = client.submit(kind, aligned["delta"], client.upload([*known, *labelled_rows(100)[70:]]).id)
    client.wait(job.id)
    page = client.rows(job.id)
    assert (page.counts.all, page.counts.repeats, page.counts.labelled) == (34, 4, 30)
    assert page.counts.right == sum(one.answer == one.label for one in page.data[4:])
