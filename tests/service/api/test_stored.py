"""The routes for jobs, deltas and aliases, on an application that runs in this process and has no worker."""

from contextlib import ExitStack, closing

import httpx
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, text

from nasa.client import Client
from nasa.core.options import LoadOptions
from nasa.core.template import Template
from nasa.delta.file import Delta, write_delta
from nasa.workflows.source import ModelSource
from service.api.app import create_app, routes
from service.api.context import AppState
from service.api.forwarding import Forwarder
from service.api.keys import SCOPES, ApiKeys
from tests.nasa.delta.factories import delta_of, tensors_of
from tests.tiny import labelled_rows, write_rows
from worker.settings import Settings
from worker.store import Store
from worker.store.tables import deltas

URL = "http://127.0.0.1"
JOB = {"type": "score", "model": "a/b"}
DAMAGE = [
    '{"model": "A\\ud800", "options": {"template": {"opening": "A\\ud800"}, "\\udfff": 1}, "message": "\\ud800"}',
    '{"timeout_seconds": NaN, "options": {"a": [Infinity]}, "nas": NaN}',
    '{"timeout_seconds": 1e999, "options": {"a": 1e999}}',
    '{"model": 7, "options": [], "dataset": {}, "status": "odd"}',
    *('{"options": ' + '{"a": ' * depth + "1" + "}" * (depth + 1) for depth in (150, 250, 5000)),
    '["\\ud800"]',
    "[7]",
    '{"cut": "sho',
    "null",
    "7",
]


@pytest.fixture
def start(tmp_path):
    """Return a function that starts an application. All that a test starts share one store."""

    def start(model=None, forward_to=None, **settings):
        store = stack.enter_context(closing(Store(Settings(home=tmp_path / "home", **settings))))
        sources = [ModelSource(str(model), None, None, LoadOptions(dtype="float32"))] if model else []
        state = AppState(store, sources)
        stack.callback(state.decider.close)
        state.catalog.load()
        if forward_to:
            state.forwarder = Forwarder(URL, 9)
            state.forwarder._http = httpx.AsyncClient(base_url=URL, transport=httpx.ASGITransport(forward_to.app))
        http = stack.enter_context(TestClient(create_app(state, ApiKeys(store.settings)), URL))
        http.store = store
        return http

    with ExitStack() as stack:
        yield start


def stored(http, delta):
    write_delta(delta, path := http.store.settings.home / "upload")
    return http.store.deltas.add(path, "fix.safetensors").id


def client_of(http, lose_replies=False):
    """Return a client of the application. With `lose_replies`, each write's first reply is lost on the way back."""
    sent = []

    def send(request):
        reply = http.request(request.method, str(request.url), content=request.read(), headers=dict(request.headers))
        if lose_replies and request.method != "GET" and request not in sent:
            sent.append(request)
            raise httpx.ReadError("The reply was lost.")
        return httpx.Response(reply.status_code, content=reply.content)

    client = Client(URL)
    client._operations._http = httpx.Client(base_url=URL, transport=httpx.MockTransport(send))
    return client


def test_no_stored_row_breaks_a_route(start):
    http = start()
    dataset = http.store.datasets.add(write_rows(http.store.settings.home / "rows", labelled_rows(4)), "rows").id
    delta = stored(http, delta_of())
    for damage in DAMAGE:
        job = http.post("/v1/jobs", json=JOB, headers={"Idempotency-Key": "k"}).json()["id"]
        with http.store.database.write() as connection:
            for table, columns in {
                "jobs": "spec origin progress error result dataset_names",
                "job_events": "state",
                "deltas": "dataset_names",
                "datasets": "columns" if damage.startswith("[") else "warnings",
            }.items():
                for column in columns.split():
                    connection.execute(text(f"UPDATE {table} SET {column} = :damage"), {"damage": damage})
        assert [listed["id"] for listed in http.get("/v1/jobs").json()["data"]] == [job]
        assert http.post("/v1/jobs", json=JOB, headers={"Idempotency-Key": "k"}).status_code == 409
        assert http.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
        for path in (f"jobs/{job}", "deltas", f"deltas/{delta}", "datasets", f"datasets/{dataset}"):
            assert http.get(f"/v1/{path}").status_code == 200
        assert http.get(f"/v1/jobs/{job}/events").text.count("data: ") == 2
        assert http.get(f"/v1/jobs/{job}/report").status_code == 409
        assert http.delete(f"/v1/jobs/{job}").status_code == 204


@pytest.mark.parametrize("through_gateway", [False, True])
def test_an_alias_does_not_move_to_a_delta_that_cannot_load(start, tiny, through_gateway, monkeypatch):
    inference = start(tiny)
    http = start(forward_to=inference) if through_gateway else inference
    fingerprint = inference.get("/v1/models").json()["data"][0]["fingerprint"]
    good, lost, short, newer = (delta_of(fingerprint, tensors_of(seed=seed)) for seed in range(4))
    good, lost, short = (stored(http, delta) for delta in (good, lost, short))
    with monkeypatch.context() as newer_release:
        newer_release.setattr("nasa.delta.file.FORMAT_VERSION", 99)
        newer = stored(http, Delta.create(newer.manifest, newer.tensors))
    causes = {
        lost: "is missing",
        short: "is damaged",
        newer: "needs a newer version",
        stored(http, delta_of(fingerprint, tensors_of(layer=90))): "matches no head",
        stored(
            http,
            delta_of(fingerprint, template=Template(yes="\N{LATIN SMALL LETTER DOTLESS I}", no="i")),
        ): "the same to this model",
    }
    for target in (lost, good):
        assert http.put("/v1/aliases/live", json={"target": target}).status_code == 200
    files = {row.id: http.store.settings.home / "files" / row.file for row in http.store.database.rows(select(deltas))}
    files[lost].unlink()
    files[short].write_bytes(files[short].read_bytes()[:-9])
    for delta, cause in causes.items():
        for name, force in (("live", False), ("live", True), ("new", False)):
            response = http.put(f"/v1/aliases/{name}", json={"target": delta, "force": force})
            assert (response.status_code, cause in response.json()["error"]["message"]) == (409, True), response.text
    assert "is missing" in http.post("/v1/aliases/live/rollback").json()["error"]["message"]
    assert [(alias["target"], alias["version"]) for alias in http.get("/v1/aliases").json()["data"]] == [(good, 2)]
    assert http.put("/v1/aliases/elsewhere", json={"target": stored(http, delta_of())}).status_code == 200


def test_a_gateway_moves_an_alias_to_a_delta_with_a_layout(start, tiny):
    http = start(forward_to=start(tiny))
    fingerprint = http.get("/v1/models").json()["data"][0]["fingerprint"]
    for layout in ("{source} {reply}", "{context} {question} {candidate}"):
        target = stored(http, delta_of(fingerprint, template=Template(layout=layout)))
        alias = f"/v1/aliases/live{len(layout)}"
        assert http.put(alias, json={"target": target}).json().get("target") == target


def test_a_gateway_passes_on_the_refusal_of_a_bad_decision(start, tiny):
    inference = start(tiny)
    gateway = start(forward_to=inference)
    for route in ("decisions", "chat/completions", "systemone"):
        direct, forwarded = (http.post(f"/v1/{route}", json={"model": 7}) for http in (inference, gateway))
        assert (forwarded.status_code, forwarded.json()) == (422, direct.json())


def test_the_client_moves_and_rolls_back_once_when_replies_are_lost(start, monkeypatch):
    monkeypatch.setattr("nasa.client._MIN_RETRY_SECONDS", 0)
    with client_of(start(), lose_replies=True) as client:
        assert client.aliases() == []
        for target, expected in (("a/a", ""), ("b/b", None), ("c/c", "b/b")):
            assert client.move_alias("live", target, expected=expected).target == target
        assert [client.roll_back("live").rollback_target for _ in range(2)] == ["a/a", None]
        assert [move.target for move in client.alias_history("live")] == ["a/a", "b/b", "c/c", "b/b", "a/a"]


def test_the_client_names_jobs_and_deltas(start):
    with client_of(http := start()) as client:
        job = client.submit("score", "a/b", name="first")
        assert (job.name, client.rename_job(job.id, "<b>").name, next(client.jobs()).name) == ("first", "<b>", "<b>")
        assert client.rename_job(job.id, None).name is None
        assert client.rename_delta(stored(http, delta_of()), "mine").name == "mine"
        assert client.access().model_dump() == {"keys": False, "name": None, "scopes": list(SCOPES)}
    for body in ({}, {"name": ""}, {"name": "a\nb"}):
        assert http.patch(f"/v1/jobs/{job.id}", json=body).status_code == 422


def test_a_key_is_told_its_scopes_and_renames_only_with_the_jobs_scope(start):
    http = start(api_keys="d:decide,j:jobs,a:admin")
    for key, scopes, status in (("d", ["decide"], 403), ("j", ["jobs"], 404), ("a", list(SCOPES), 404)):
        headers = {"Authorization": f"Bearer {key}"}
        assert http.get("/v1/access", headers=headers).json() == {"keys": True, "name": None, "scopes": scopes}
        for path in ("jobs", "deltas"):
            assert http.patch(f"/v1/{path}/x", json={"name": "a"}, headers=headers).status_code == status
    assert http.get("/v1/access", headers={"Authorization": "Bearer x"}).status_code == 401


def test_the_specs_examples_work_as_they_stand(start):
    """An id is the one thing that an example cannot know, so a real one takes its place."""
    http, sent = start(), 0
    ids = {"jobs": http.post("/v1/jobs", json=JOB).json()["id"], "deltas": stored(http, delta_of())}
    for path, operations in routes().openapi()["paths"].items():
        for method, operation in operations.items():
            if (tag := operation.get("tags", [""])[0]) not in ("jobs", "deltas", "aliases"):
                continue
            in_path = (parameter for parameter in operation.get("parameters", ()) if parameter["in"] == "path")
            values = {parameter["name"]: next(iter(parameter["examples"].values()))["value"] for parameter in in_path}
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            for example in body["examples"].values() if body else ():
                response = http.request(method, path.format(**values | {"id": ids.get(tag)}), json=example["value"])
                assert response.is_success, (path, response.text)
                sent += 1
    assert sent
