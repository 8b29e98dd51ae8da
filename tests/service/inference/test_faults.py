"""Faults of the server's own making, brought about in a service that runs in this process."""

import asyncio
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
import torch

import nasa
from nasa.backends.local.engine import Engine
from nasa.core.errors import DeltaError
from nasa.core.options import LoadOptions
from nasa.prompting.prompter import Prompter, WindowFitter
from nasa.workflows.source import ModelSource
from service import metrics
from service.inference import catalog
from service.server import serving
from tests.processes import eventually
from tests.tiny import labelled_rows
from worker.settings import Settings
from worker.store import Store

QUESTION = {"type": "predicate", "instructions": "Is it?"}


@pytest.fixture(scope="module")
def running(tmp_path_factory, tiny):
    home, sources = tmp_path_factory.mktemp("faults"), [ModelSource(str(tiny), None, None, LoadOptions(truncate=True))]
    with (
        closing(Store(Settings(home=home, max_request_tokens=100_000))) as store,
        serving(store, sources, "127.0.0.1", 0) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        server.catalog.load()

        def decide(model=tiny, questions=1, **body):
            return http.post("/v1/decisions", json={"model": str(model), "questions": [QUESTION] * questions, **body})

        def new_delta(rows):
            path = home / f"{rows}.safetensors"
            nasa.load(tiny).align(labelled_rows(rows), method="calibrate", out=path, keep_unusable=True)
            return store.deltas.add(path, path.name).id

        yield SimpleNamespace(store=store, server=server, http=http, decide=decide, new_delta=new_delta)


def fail_with(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("where", "error", "status", "words"),
    [
        ((Engine, "_forward"), torch.OutOfMemoryError(), 503, "Out of memory"),
        ((Engine, "_forward"), KeyError("a bug"), 500, "Its log"),
        ((Prompter, "build_all"), MemoryError(), 503, "out of memory"),
    ],
)
def test_a_fault_of_the_server_is_not_blamed_on_the_caller(running, monkeypatch, where, error, status, words):
    with monkeypatch.context() as patch:
        patch.setattr(*where, fail_with(error))
        response = running.decide()
    assert response.status_code == status
    assert words in response.json()["error"]["message"]
    assert running.decide().status_code == 200


def test_a_model_that_gives_nan_is_a_fault_of_the_server(running, monkeypatch):
    monkeypatch.setattr(Engine, "_predict_into", lambda _, output, *__: output.logit.fill(float("nan")))
    response = running.decide()
    assert (response.status_code, "NaN" in response.json()["error"]["message"]) == (500, True)


def test_a_forward_pass_stops_when_its_client_leaves(running, tiny, monkeypatch):
    started, resume, outcome, forward = threading.Event(), threading.Event(), [], Engine._forward

    def held(*arguments):
        started.set()
        resume.wait(30)
        try:
            outcome.append(forward(*arguments))
        except Exception as error:
            outcome.append(type(error).__name__)
            raise

    async def leave():
        async with httpx.AsyncClient(base_url=running.server.url, trust_env=False) as http:
            body = {"model": str(tiny), "input": "long " * 9000, "questions": [QUESTION] * 100}
            request = asyncio.create_task(http.post("/v1/decisions", json=body))
            assert await asyncio.to_thread(started.wait, 30)
            request.cancel()

    monkeypatch.setattr(Engine, "_forward", held)
    asyncio.run(leave())
    eventually(lambda: "nasa_queued_questions 0.0" in running.http.get("/metrics").text)
    resume.set()
    assert eventually(lambda: outcome) == ["CancelledError"]


def test_too_many_questions_on_a_long_input_are_refused_after_one_prompt(running, monkeypatch):
    built, encode = [], WindowFitter.truncated
    monkeypatch.setattr(WindowFitter, "truncated", lambda *args: built.append(1) or encode(*args))
    response = running.decide(questions=400, input="long " * 700_000)
    assert (response.status_code, len(built)) == (413, 1)
    assert running.decide(questions=190, input="long " * 700_000).status_code == 200


def test_an_alias_keeps_its_old_delta_until_the_new_one_loads(running, monkeypatch):
    old, new = running.new_delta(40), running.new_delta(42)
    running.store.aliases.move("judge", old, None, None)
    assert running.decide("judge").json()["delta"] == old
    monkeypatch.setattr(catalog, "_RETRY_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(running.store.deltas, "read", fail_with(KeyError("a bug")))
        running.store.aliases.move("judge", new, None, None)
        eventually(lambda: 'failures_total{task="alias_switch"}' in running.http.get("/metrics").text)
        assert running.decide("judge").json()["delta"] == old
        patch.setattr(running.store.deltas, "read", fail_with(DeltaError("It is damaged.")))
        assert running.decide(new).status_code == 500
    eventually(lambda: running.decide("judge").json()["delta"] == new)


def test_metric_series_are_bounded_whatever_is_asked_for(running, tiny, monkeypatch):
    monkeypatch.setattr(metrics, "_MAX_MODELS", 3)

    def series_after(numbers):
        for number in numbers:
            running.store.aliases.move(f"name{number}", str(tiny), None, None)
            assert running.decide(f"name{number}").status_code == 200
            assert running.decide(f"unknown{number}").status_code == 404
            assert running.http.get(f"/path{number}").status_code == 404
            assert running.http.get(f"/v1/jobs/job{number}").status_code == 404
        running.http.get("/v1/drift")  # this writes the counts that are waiting
        running.http.get("/metrics")
        return running.http.get("/metrics").text

    before, after = series_after(range(4)), series_after(range(4, 10))
    assert len(after.splitlines()) == len(before.splitlines())
    assert 'model="name9"' in after


def test_an_unknown_model_reads_no_list_from_the_database(running, monkeypatch):
    monkeypatch.setattr(running.store.deltas, "for_bases", fail_with(AssertionError()))
    monkeypatch.setattr(running.server.catalog, "_refresh_aliases", fail_with(OSError()))
    assert [running.decide(name).status_code for name in ("judge@none", "a/b", "delta-" + "0" * 24)] == [404] * 3
