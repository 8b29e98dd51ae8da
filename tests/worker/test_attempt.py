"""Whatever cannot be read or recorded, the job ends by name and the worker takes the next one."""

import json
import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DataError, OperationalError

from nasa.core.errors import DataError as BadRow
from nasa.schemas.jobs import JobError, JobProgress, ScoreJob
from tests.processes import eventually
from tests.tiny import labelled_rows, write_rows
from worker import attempt, process, resolve
from worker.heartbeat import Heartbeat
from worker.messages import JobMessage, failure
from worker.runner import Runner

FINE = {"items": 1}
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def outcomes(monkeypatch):
    """Replace the jobs' processes. Each ends at once with the next of these messages, or else with `FINE`."""
    messages = []

    class Ended:
        def __init__(self, *_):
            self.outcome, self.ended = messages.pop(0) if messages else JobMessage(result=FINE), threading.Event()
            self.ended.set()

        def close(self):
            pass

    monkeypatch.setattr(attempt, "ChildProcess", Ended)
    return messages


def submit(store, **fields):
    return resolve.submit(store, ScoreJob(type="score", model="m", **fields), None, ()).id


def first_of_two(store, id_):
    """Run the job and one more, which must succeed, and return the first."""
    following = submit(store)
    Runner(store).drain()
    assert store.jobs.get(following).result == FINE
    return store.jobs.get(id_)


def test_a_stored_request_that_is_not_valid_fails_at_once(store, outcomes):
    spec = {"type": "score", "model": "m"}
    for stored in (spec | {"options": {"template": {"opening": "A\ud800"}}}, spec | {"options": {"gone": 1}}, {}, [1]):
        id_ = submit(store)
        with store.database.write() as connection:
            connection.execute(
                text(f"UPDATE jobs SET spec = '{json.dumps(stored, separators=(',', ': '))}' WHERE id = '{id_}'")
            )
        job = first_of_two(store, id_)
        assert (job.status, job.attempts, job.error.type) == ("failed", 1, "option_error")
        assert "stored request is not valid" in job.error.message


def test_a_result_that_json_cannot_hold_fails_at_once_and_a_nul_is_kept(store, outcomes):
    for value in ("A\ud800", float("nan")):
        outcomes.append(JobMessage.model_construct(result={"value": value}))
        job = first_of_two(store, submit(store))
        assert (job.status, job.attempts, job.error.type) == ("failed", 1, "result_error")
    outcomes.append(JobMessage(result={"value": "A\0"}))
    assert first_of_two(store, submit(store)).result == {"value": "A\0"}


def test_an_error_is_recorded_whatever_it_quotes(store, outcomes):
    outcomes.append(failure("data_error", "A\ud800\0" + "x" * 10**6))
    message = first_of_two(store, submit(store)).error.message
    assert (message[:12], len(message)) == (r"A\ud800\x00x", 10_001)


@pytest.mark.parametrize(
    ("error", "ending"),
    [(DataError("", {}, Exception("too big")), ("result_error", 1)), (KeyError("bug"), ("worker_error", 3))],
)
@on_sqlite
def test_a_write_that_always_fails_ends_the_job(store, outcomes, monkeypatch, error, ending):
    id_, succeed = submit(store), store.claims.succeed

    def refuse(claim, *args):
        if claim.id == id_:
            raise error
        return succeed(claim, *args)

    monkeypatch.setattr(store.claims, "succeed", refuse)
    job = first_of_two(store, id_)
    assert (job.status, job.error.type, job.attempts) == ("failed", *ending)


@on_sqlite
def test_a_result_is_recorded_after_a_short_outage(store, outcomes, monkeypatch):
    succeed, outages = store.claims.succeed, [OperationalError("", {}, Exception("down"))]

    def after_outage(*args):
        if outages:
            raise outages.pop()
        return succeed(*args)

    monkeypatch.setattr(store.claims, "succeed", after_outage)
    job = first_of_two(store, submit(store))
    assert (job.status, job.attempts) == ("succeeded", 1)


@on_sqlite
def test_a_worker_stops_while_the_database_keeps_refusing_a_result(store, outcomes, monkeypatch):
    tried, runner = threading.Event(), Runner(store)

    def refuse(*_):
        tried.set()
        raise OperationalError("", {}, Exception("down"))

    monkeypatch.setattr(store.claims, "succeed", refuse)
    monkeypatch.setattr(attempt, "_STOPPING_SECONDS", 0)
    store.settings = store.settings.model_copy(update={"lease_seconds": 86_400})
    id_ = submit(store)
    threading.Thread(target=runner.drain, daemon=True).start()
    assert tried.wait(60)
    (stopping := threading.Thread(target=runner.stop, daemon=True)).start()
    stopping.join(60)
    assert (stopping.is_alive(), store.jobs.get(id_).status) == (False, "running")


@on_sqlite
def test_a_lost_dataset_fails_its_job_at_once_and_an_upload_mends_it(store, outcomes, tmp_path):
    rows = write_rows(tmp_path / "rows", labelled_rows(2))
    dataset = store.datasets.add(rows, "mine.jsonl").id
    next((store.settings.home / "files/datasets").iterdir()).unlink()
    job = first_of_two(store, submit(store, dataset=dataset))
    assert (job.status, job.attempts) == ("failed", 1)
    assert f"{dataset} (mine.jsonl) is missing" in job.error.message
    store.datasets.add(rows, "mine.jsonl")
    assert first_of_two(store, submit(store, dataset=dataset)).status == "succeeded"


@on_sqlite
def test_progress_that_cannot_be_recorded_does_not_hide_a_cancellation(store, monkeypatch):
    id_, renew, plain = submit(store), store.claims.renew, threading.Event()

    def refuse_progress(claim, progress):
        if progress:
            raise ValueError("cannot be stored")
        plain.set()
        return renew(claim)

    monkeypatch.setattr(store.claims, "renew", refuse_progress)
    monkeypatch.setattr("worker.heartbeat._MAX_INTERVAL_SECONDS", 0.01)
    heartbeat = Heartbeat(store, store.claims.claim())
    assert plain.wait(60)
    store.jobs.cancel(id_)
    eventually(heartbeat.lost.is_set)
    heartbeat.close()


def test_a_jobs_process_can_send_any_ending(monkeypatch):
    def fail(*_):
        raise BadRow("Row 3 holds A\ud800.")

    def ending(run):
        monkeypatch.setattr(process, "run", run)
        job = SimpleNamespace(spec=ScoreJob(type="score", model="m"), rows=None)
        return JobMessage.model_validate_json(process.last_message(job, None)).error

    assert ending(fail) == JobError(type="data_error", message=r"Row 3 holds A\ud800.")
    assert ending(lambda *_: JobProgress.model_construct(stage="A\ud800", done=0, total=0)).type == "result_error"
