"""Which items of two jobs are compared with each other."""

import pytest

from nasa import Item
from nasa.reports.rows import AnsweredItem
from nasa.schemas.jobs import ScoreJob
from worker.rows_file import write_rows
from worker.store.job_rows import page_of_rows
from worker.store.jobs import JobDependencies

PAIRS = ["AB", "BA", "CD", "EF", "GG", "HI", "HI"]


@pytest.fixture
def job_of(store, tmp_path):
    """Return a function that stores a job on pairs of texts. Each answer is the pair as it stands in the file."""

    def finish(pairs, names=("first", "second"), shown=1):
        id_ = store.jobs.submit(ScoreJob(type="score", model="m"), JobDependencies()).id
        items = (Item("", fields=tuple(zip(names, pair, strict=True))[::shown]) for pair in pairs)
        write_rows(tmp_path / "rows", map(AnsweredItem, items, pairs, [1] * len(pairs)))
        store.claims.succeed(store.claims.claim(), {}, None, tmp_path / "rows")
        return id_

    return finish


def partners(store, job, against):
    return [one.other_answer for one in page_of_rows(store.database, job, against, "all", "", 99, 0).data]


@pytest.mark.parametrize("shown", [1, -1])
def test_an_item_is_not_paired_with_its_swapped_twin_in_a_reordered_file(store, job_of, shown):
    job = job_of(PAIRS)
    assert partners(store, job, job_of(PAIRS[::-1], shown=shown)) == PAIRS
    assert partners(store, job, job_of(["EF", "BA", "CD"], shown=shown)) == ["BA", "CD", "EF"]
    assert partners(store, job_of(["BA", "AB"]), job_of(["AB", "BA"], shown=shown)) == ["BA", "AB"]


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a"), ("first", "other"), ("second", "first")])
def test_one_file_is_paired_whole_under_other_field_names(store, job_of, names):
    assert partners(store, job_of(PAIRS), job_of(PAIRS, names)) == PAIRS
