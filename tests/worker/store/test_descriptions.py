"""The names, dataset names and summaries by which jobs and deltas are told apart."""

import json

import pytest

from nasa.delta.file import write_delta
from nasa.schemas.jobs import JOB_REQUEST
from tests.nasa.delta.factories import delta_of
from tests.tiny import labelled_rows, write_rows
from tests.worker.store.test_database import open_old_database
from worker import resolve
from worker.errors import NotFoundError
from worker.store.summaries import summary_columns

DELTA = delta_of()
EVALUATION = {
    "items": 1200,
    "base": {"accuracy": 0.612, "bias": 0.404},
    "aligned_calibrated": {"accuracy": 0.78, "bias": -0.021},
}
RESULT = {"delta": DELTA.id, "method": "readout", "evaluation": EVALUATION}
FIGURES = "Accuracy 61% → 78%, bias +0.40 → -0.02, on 1,200 items."
SUMMARY = f"Method readout. {FIGURES}"


def align(store, tmp_path, **fields):
    job = resolve.submit(store, JOB_REQUEST.validate_python({"type": "align", "model": "a/b", **fields}), None, ())
    write_delta(DELTA, tmp_path / "made")
    assert store.claims.succeed(store.claims.claim(), RESULT, store.deltas.stage(tmp_path / "made", "the new delta"))
    return job.id


def test_a_job_and_its_delta_are_described_even_after_their_sources_are_deleted(store, tmp_path):
    dataset = store.datasets.add(write_rows(tmp_path / "rows", labelled_rows(4)), "März.jsonl").id
    job = align(store, tmp_path, name="first try", dataset=dataset)
    store.datasets.delete(dataset)
    described = ("first try", ("März.jsonl",), SUMMARY)
    (listed,), (delta,) = store.jobs.page(9, None).data, store.deltas.page(9, None).data
    assert (listed.name, listed.dataset_names, listed.summary, listed.delta) == (*described, DELTA.id)
    assert (delta.name, delta.dataset_names, delta.summary) == described
    again = align(store, tmp_path, name="the same again")
    assert store.deltas.page(9, None).data == (delta,)
    store.jobs.delete(job)
    assert (delta.job, store.deltas.get(DELTA.id)) == (job, delta.model_copy(update={"job": again}))


def test_a_delta_has_its_jobs_name_until_it_is_given_its_own(store, tmp_path):
    job = align(store, tmp_path)
    assert store.deltas.add(tmp_path / "made", "copy.safetensors").name is None
    assert (store.jobs.rename(job, "a").name, store.deltas.get(DELTA.id).name) == ("a", "a")
    assert (store.deltas.rename(DELTA.id, "b").name, store.jobs.get(job).name) == ("b", "a")
    assert (store.deltas.rename(DELTA.id, None).name, store.jobs.rename(job, None).name) == ("a", None)
    for stored in (store.jobs, store.deltas):
        with pytest.raises(NotFoundError):
            stored.rename("absent", "a")


def test_an_uploaded_delta_is_named_after_its_file(store, tmp_path):
    write_delta(DELTA, tmp_path / "upload")
    delta = store.deltas.add(tmp_path / "upload", "fix.safetensors")
    assert (delta.name, delta.dataset_names, delta.summary) == ("fix.safetensors", (), None)


def test_jobs_of_version_4_get_their_descriptions(tmp_path, database_url):
    spec = json.dumps({"model": "a/b", "dataset": ["d", "gone"], "options": {"opening": "A\ud800"}})
    insert = (
        "INSERT INTO jobs (id, type, priority, spec, served, status, attempts, token, events, result, created_at) "
        f"VALUES ('j', 'align', 0, '{spec}', false, 'succeeded', 1, 1, 3, '{json.dumps(RESULT)}', 1)"
    )
    with open_old_database(tmp_path, database_url, "4", insert) as store:
        job = store.jobs.get("j")
    assert (job.dataset_names, job.summary, job.delta, job.result) == (("d", "gone"), SUMMARY, DELTA.id, RESULT)


@pytest.mark.parametrize(
    ("job_type", "result", "summary"),
    [
        ("evaluate", EVALUATION | {"usable": False, "delta": DELTA.id}, f"{FIGURES} It cannot be told from chance."),
        ("score", {"items": 1, "metrics": {"accuracy": 1.0, "bias": None}}, "Accuracy 100%, on 1 item."),
        ("score", {"items": 8, "metrics": {"accuracy": None, "yes_rate": 0.25}}, "Share of Yes 25%, on 8 items."),
        ("decide", {"answers": [{"decision": d} for d in ("no", "abstain", "no")]}, "0 Yes, 2 No, 1 abstained."),
        ("decide", {"file": {"answers": {"abstain": 3}}}, "0 answered, 3 abstained."),
        (
            "decide",
            {"answers": [], "file": {"answers": {"answer": 1200, "abstain": 2}}},
            "1,200 answered, 2 abstained.",
        ),
        ("score", {"items": 2, "metrics": {"accuracy": None, "mae": None}}, "No labels, on 2 items."),
        (
            "score",
            {"items": 2, "metrics": {"accuracy": 0.5, "mae": 1}},
            "Accuracy 50%, mean absolute error 1.00, on 2 items.",
        ),
        ("export", {"rank": 16, "bytes": 3 * 2**19}, "A LoRA adapter of rank 16, 1.5 MiB."),
        ("align", {"method": "joint", "evaluation": []}, None),
    ],
)
def test_each_kind_of_result_has_a_headline(job_type, result, summary):
    assert summary_columns(job_type, result) == {"summary": summary, "delta": None}
