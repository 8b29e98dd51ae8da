"""Keys with names, and keys in a file."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nasa import OptionError
from nasa.client import Client
from service.api.keys import ApiKeys
from tests.processes import Service, eventually, nasa
from worker.settings import Settings
from worker.timer import FAILURES

KEYS = "k-ops:admin:ops\nk-search:decide+jobs+review:search\nk-scrape:metrics:prometheus\nk-1:decide\nk-2:decide\n"


@pytest.fixture(scope="module")
def named(tmp_path_factory, tiny):
    home = tmp_path_factory.mktemp("named")
    (home / "keys").write_text(KEYS)
    with Service(home, "--model", tiny, api_keys_file=home / "keys", decision_log=1, max_queued_questions=100) as up:
        yield up.ready()


def get(service, path, key):
    return service.http.get(path, headers={"Authorization": f"Bearer {key}"})


def test_a_keys_name_is_on_what_it_did(named, tiny):
    with Client(named.url, "k-ops") as ops, Client(named.url, "k-search") as search:
        assert search.access().name == "search"
        ops.move_alias("judge", str(tiny))
        job = search.submit("score", "judge", options={"limit": 2})
        assert job.caller == ops.job(job.id).caller == "search"
        id_ = search.decide("judge", ["Is it?", "Is it so?"]).answers[0].decision_id
        for client, name, label in ((search, "search", True), (ops, "ops", False)):
            client.feedback(id_, label, replace=True)
            assert get(named, f"/v1/decisions/{id_}", "k-ops").json()["labelled_by"] == name
        assert [move.caller for move in search.alias_history("judge")] == ["ops"]
    assert "ops" in nasa("alias", "history", "judge", "--server", named.url, api_key="k-search").stdout
    assert "search" in nasa("jobs", "--server", named.url, api_key="k-ops").stdout

    assert get(named, "/v1/jobs", "k-scrape").status_code == 403
    metrics = get(named, "/metrics", "k-scrape").text
    assert 'nasa_caller_answers_total{caller="search"} 2.0' in metrics
    assert 'nasa_caller_request_seconds_count{caller="prometheus",status="403"} 1.0' in metrics
    lines = [json.loads(line) for line in named.log.read_text().splitlines() if '"Request"' in line]
    assert {("PUT", "ops"), ("POST", "search")} <= {(line["method"], line.get("caller")) for line in lines}
    assert not any(key.partition(":")[0] in metrics + named.log.read_text() for key in KEYS.split())


def test_the_metrics_scope_reads_nothing_else(named):
    paths = ("/metrics", "/v1/access", "/v1/models", "/v1/aliases", "/v1/drift", "/v1/decisions", "/v1/deltas")
    assert [get(named, path, "k-scrape").status_code for path in paths] == [200, 200] + [403] * 5


def test_the_refusals_go_to_the_key_that_fills_the_queue_also_without_a_name(named, tiny):
    def decide(key, count):
        questions = [{"type": "predicate", "instructions": f"Is {n} " + "few " * 40} for n in range(count)]
        body = {"model": str(tiny), "questions": questions}
        return named.http.post("/v1/decisions", json=body, headers={"Authorization": f"Bearer {key}"}).status_code

    def flood():
        while not finished.is_set():
            flooded.append(decide("k-1", 100))

    finished, flooded = threading.Event(), []
    with ThreadPoolExecutor(3) as pool:
        try:
            for _ in range(3):
                pool.submit(flood)
            eventually(lambda: 429 in flooded)
            assert {decide("k-2", 1) for _ in range(20)} == {200}
        finally:
            finished.set()
    assert set(flooded) == {200, 429}


def test_a_key_is_added_and_withdrawn_without_a_restart(named):
    file = named.log.with_name("keys")
    for text, status in ((f"{KEYS}k-new:decide:new", 200), (KEYS, 401)):
        file.write_text(text)
        eventually(lambda status=status: get(named, "/v1/models", "k-new").status_code == status)


def keys_in(file, content, **settings):
    file.write_bytes(content)
    return ApiKeys(Settings(api_keys_file=file, **settings))


def test_a_file_as_people_write_it_adds_to_the_variable(tmp_path):
    text = "\ufeff# the tools, by team\r\n\r\n  a#b==:admin  # all\r\nc:decide:zoë@search\r\nd:jobs\r\n"
    keys = keys_in(tmp_path / "keys", text.encode(), api_keys="e:review:labeller")
    found = [(set(key.scopes), key.name) for key in map(keys.find, ("a#b==", "c", "d", "e"))]
    assert found == [({"admin"}, None), ({"decide"}, "zoë@search"), ({"jobs"}, None), ({"review"}, "labeller")]
    assert [keys.find(word) for word in ("", "#", "by", "a")] == [None] * 4


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# none yet\n", "holds no key"),
        (b"ok:jobs\nhush::name", "Line 2 of NASA_API_KEYS_FILE has a scope"),
        (b"hush:name", "has a scope"),
        (b"hush : decide", "holds a space"),
        (b"hush:decide:two words", "has a name"),
        (b"search:decide:hush" + b"0" * 28, "has a name"),
        (b"hush # decide only", "gives no scope"),
        (b"ok:jobs\nTODO", "gives no scope"),
        (b"hush:decide,jobs", "a comma"),
        (b"'hush':decide", "a quote"),
        (b"NASA_API_KEYS=hush:decide", "variable's name"),
        ("hush:jobs".encode("utf-16"), "not UTF-8"),
        (b"hush:decide:a\nhush:decide:b", "Line 2 of NASA_API_KEYS_FILE repeats"),
        (b"hush:admin\nhush:decide", "repeats"),
    ],
)
def test_a_faulty_file_stops_the_start_and_is_not_shown(tmp_path, content, words):
    with pytest.raises(OptionError, match=words) as raised:
        keys_in(tmp_path / "keys", content)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("listed", ["hush:decide,review", "hush:decide, jobs+review", "hush:decide:alice,bob"])
def test_a_comma_in_the_variable_makes_no_key_of_a_scope_or_a_name(listed):
    with pytest.raises(OptionError, match="Entry 2 of NASA_API_KEYS looks like more of the entry before"):
        ApiKeys(Settings(api_keys=listed))


def test_a_missing_file_stops_the_start(tmp_path):
    with pytest.raises(OptionError, match="Cannot read NASA_API_KEYS_FILE"):
        ApiKeys(Settings(api_keys_file=tmp_path / "none"))


def test_a_change_to_the_file_never_gives_more_than_it_says(tmp_path):
    keys = keys_in(file := tmp_path / "keys", b"old:decide\nkept:decide")

    def after(text, reads):
        file.write_text(text)
        for _ in range(reads):
            keys.reload_keys()
        return {word: set(key.scopes) for word in ("old", "kept", "new") if (key := keys.find(word))}

    assert after("kept:decide\nnew", 1) == {"old": {"decide"}, "kept": {"decide"}}  # it is half written
    failures = FAILURES["reload_keys"]
    assert after("kept:decide\nnew:decied", 3) == {"kept": {"decide"}}
    assert FAILURES["reload_keys"] == failures + 1
    assert after("kept:decide\nnew:admin\nnew:decide", 2) == {"kept": {"decide"}}
    file.unlink()
    keys.reload_keys()
    assert (bool(keys.find("kept")), FAILURES["reload_keys"]) == (True, failures + 3)
    assert (after("", 2), keys.are_required) == ({}, True)
