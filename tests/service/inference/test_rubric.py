"""Questions that name their own models."""

from contextlib import closing
from unittest.mock import patch

import pytest
from fastapi.testclient import TestClient

import nasa
from nasa.backends.local.engine import Engine
from nasa.client import Client
from nasa.core.options import LoadOptions
from nasa.workflows.source import ModelSource
from service.api.app import create_app
from service.api.context import AppState
from service.api.keys import ApiKeys
from tests.tiny import choice_rows, labelled_rows, learnable_rows
from worker.settings import Settings
from worker.store import Store

TEXT = "Context in few words. " * 12
PICK = {"type": "choice", "choices": [{"value": one} for one in ("few", "larger", "words")]}


@pytest.fixture(scope="module")
def http(tmp_path_factory, tiny, delta_file):
    """Yield an application with an alias for each kind of delta. `wary` abstains on all that is asked here."""
    folder = tmp_path_factory.mktemp("rubric")
    settings = Settings(home=folder, decision_log=True, max_queued_questions=4, max_request_tokens=4000)
    fits = {
        "first": (None, learnable_rows(40), {}),
        "second": (None, labelled_rows(40), {}),
        "picker": (None, choice_rows(40), {"type": "choice"}),
        "wary": (None, learnable_rows(40), {"out_of_domain": "abstain"}),
        **{
            name: (
                nasa.Template(layout=f"Text: {{{name}}}"),
                [{name: row["question"], "label": row["label"]} for row in learnable_rows(40)],
                {},
            )
            for name in ("reply", "title")
        },
    }
    with closing(Store(settings)) as store:
        for name, (template, rows, options) in fits.items():
            options = {"method": "readout", "keep_unusable": True, "out_of_domain": "answer"} | options
            nasa.load(tiny, template=template, dtype="float32").align(rows, out=folder / name, **options)
            store.aliases.move(name, store.deltas.add(folder / name, name).id)
        store.aliases.move("tuned", store.deltas.add(delta_file, "tuned").id)
        store.aliases.move("backed", store.aliases.get("wary").target, fallback=store.aliases.get("second").target)
        state = AppState(store, [ModelSource(str(tiny), None, None, LoadOptions(dtype="float32"))])
        state.catalog.load()
        with closing(state.decider), TestClient(create_app(state, ApiKeys(settings)), "http://127.0.0.1") as client:
            yield client


def question(model, text="Is it?", **more):
    return {"type": "predicate", "model": model, "instructions": text} | more


def post(http, model, *questions, input=TEXT):
    return http.post("/v1/decisions", json={"model": str(model), "input": input, "questions": questions})


def test_each_answer_is_the_one_that_its_model_gives_alone(http, tiny):
    asked = [question("first"), question("tuned"), question(None), question("picker", **PICK), question("second")]
    asked += [question("wary"), question("first", "Is it larger?"), question("first", **PICK)]
    together = post(http, tiny, *asked).json()
    assert (together["model"], together["delta"]) == (str(tiny), None)
    assert [answer["id"] for answer in together["answers"]] == list(range(1, 9))
    tokens = 0
    for one, answer in zip(asked, together["answers"], strict=True):
        alone = post(http, one["model"] or tiny, one | {"model": None}).json()
        tokens += alone["usage"]["input_tokens"]
        for field in ("model", "delta", "fingerprint"):
            assert answer[field] == alone[field]
        for field in ("decision", "choice", "confidence", "logit", "abstain_reason", "out_of_domain", "answered_by"):
            assert answer.get(field) == pytest.approx(alone["answers"][0].get(field), abs=1e-4)
    assert together["usage"]["input_tokens"] == tokens
    assert len({answer["confidence"] for answer in together["answers"][:5]}) == 5


def test_the_input_is_computed_once_for_verifiers_of_one_base_and_template(http, tiny):
    def computed(*questions):
        with patch.object(Engine, "_forward", autospec=True, side_effect=Engine._forward) as forward:
            assert post(http, tiny, *questions).status_code == 200
        return sum(len(call.args[1].pack.tokens) for call in forward.call_args_list)

    computed(question("first"))
    assert computed(question("first"), question("second"), question(None)) == computed(question("first"))


def test_each_answer_is_logged_and_counted_under_its_own_name(http, tiny):
    def counts():
        value = http.app.state.service.metrics.registry.get_sample_value
        return [value("nasa_confidence_count", {"model": name}) or 0 for name in ("first", "second", str(tiny))]

    before = counts()
    answers = post(http, tiny, question("first"), question("second"), question("first")).json()["answers"]
    assert [after - earlier for after, earlier in zip(counts(), before, strict=True)] == [2, 1, 0]
    logged = [http.get(f"/v1/decisions/{answer['decision_id']}").json() for answer in answers]
    assert [(one["model"], one["delta"]) for one in logged] == [(one["model"], one["delta"]) for one in answers]


def test_a_fallback_takes_only_its_own_aliases_abstentions_and_is_named(http):
    response = post(http, "wary", question(None), question("backed"), question("second")).json()
    wary, backed, second = response["answers"]
    assert (wary["decision"], backed["answered_by"], backed["model"]) == ("abstain", "fallback", "backed")
    assert (backed["delta"], backed["logit"]) == (second["delta"], pytest.approx(second["logit"], abs=1e-4))
    assert any(warning.startswith("For wary: ") for warning in response["warnings"])


def test_one_object_fills_several_layouts_and_only_a_key_that_none_shows_is_unused(http):
    given = {"reply": "Is 1 few", "title": "Is 2 larger", "stars": "5"}
    response = post(http, "reply", question(None, "Kind?"), question("title", "Short?"), input=given).json()
    for name, answer in zip(("reply", "title"), response["answers"], strict=True):
        alone = post(http, name, question(None, None), input={name: given[name]}).json()["answers"][0]
        assert answer["logit"] == pytest.approx(alone["logit"], abs=1e-4)
    unused = [warning for warning in response["warnings"] if "does not show" in warning]
    assert [("input.stars" in one, "input.title" in one, "input.reply" in one) for one in unused] == [
        (True, False, False)
    ] * 2


@pytest.mark.parametrize(
    ("questions", "status", "param", "words"),
    [
        ([question("frist")], 404, "questions[1].model", "frist"),
        ([question("reply")], 422, "input", "For reply: "),
        ([question("second", None)], 422, "questions[1].instructions", "For second: "),
        ([question("second", "x" * 600)], 422, None, "For second: "),
        ([question(f"m{n}") for n in range(32)], 422, "questions", "33 models"),
        ([question(name) for name in ("second", "tuned", "wary")] * 20, 413, None, "NASA_MAX_REQUEST_TOKENS"),
    ],
)
def test_a_fault_is_placed_and_nothing_of_the_request_is_logged(http, questions, status, param, words):
    before = http.get("/v1/decisions").json()
    response = post(http, "first", question(None), *questions)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)
    assert words in response.json()["error"]["message"]
    assert http.get("/v1/decisions").json() == before


def test_the_client_takes_a_model_for_each_question(service, tiny, aligned):
    with Client(service.url) as client:
        answers = client.decide(str(tiny), ["Is it?", {"model": aligned["delta"], "instructions": "Is it?"}]).answers
    assert [(one.model, one.delta) for one in answers] == [(str(tiny), None), (aligned["delta"],) * 2]


def test_a_warning_names_its_model_and_fields_are_never_judged_as_json(http, tiny):
    def ask(*questions):
        return post(http, tiny, *questions, input={"reply": "Is 1 few", "stars": "5"})

    assert {warning.partition(":")[0] for warning in ask(question("reply")).json()["warnings"]} == {"For reply"}
    mixed = ask(question("reply"), question("first"))
    assert (mixed.status_code, mixed.json()["error"]["param"]) == (422, "input")
    assert "first has no layout" in mixed.json()["error"]["message"]
    assert ask(question("first"), question(None)).status_code == 200
