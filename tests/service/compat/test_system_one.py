import pytest
from typesafe_sdk import Choice, Noul, Score, TypeSafeAPIError, TypeSafeClient

import nasa
from nasa import Item
from service.compat.system_one import _choice_confidence, _score_confidence
from tests.processes import Service


@pytest.fixture(scope="module")
def client(service, tiny):
    with TypeSafeClient(api_key="unused", base_url=service.url, model=str(tiny)) as official:
        yield official


def test_the_typesafe_client_gets_the_librarys_answers(client, tiny):
    questions = {
        "paid": Noul(instructions="Paid?", criteria={"true": "money left"}),
        "tone": Choice(instructions="Tone?", criteria={"calm": None, "angry": "upset"}),
        "urgency": Score(instructions="Urgent?", criteria=["later", {"when": "now"}]),
    }
    response, context = client.system_one({"text": "Help"}, questions), '{"text": "Help"}'
    items = [
        Item("Paid?\nIt is true if: money left", context),
        Item("Tone?", context, choices=("calm", "angry"), descriptions=("", "upset")),
        Item("Urgent?", context, levels=("later", '{"when": "now"}')),
    ]
    paid, tone, urgency = nasa.load(tiny, dtype="float32").decide(items).answers
    assert response.nouls["paid"].noul == pytest.approx(paid.probability, abs=1e-4)
    assert response.choices["tone"].probabilities[tone.choice] == pytest.approx(tone.confidence, abs=1e-4)
    assert response.scores["urgency"].score == pytest.approx(urgency.score, abs=1e-4)
    assert response.choices["tone"].confidence == pytest.approx(2 * tone.confidence - 1, abs=1e-4)
    assert response.scores["urgency"].confidence == pytest.approx(2 * urgency.confidence - 1, abs=1e-4)
    assert response.scores["urgency"].legend == {0: "later", 1: {"when": "now"}}
    assert response.usage.input_tokens > 100


def test_the_typesafe_client_lists_the_models(client, tiny):
    assert str(tiny) in [model.name for model in client.models.list().models]


def test_a_state_fills_a_layout(client, service, layout_delta):
    fields, question = {"source": "A", "reply": "B"}, {"ok": Noul(instructions="Is it?")}
    (expected,) = service.decide(layout_delta[0], None, input=fields).json()["answers"]
    assert client.system_one(fields, question, model=layout_delta[0]).nouls["ok"].noul == expected["probability"]
    with pytest.raises(TypeSafeAPIError, match="keys source, reply"):
        client.system_one("A", question, model=layout_delta[0])


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"type": "choice", "criteria": {"a": None}}, "questions.q.criteria: .* at least 2"),
        ({"type": "score", "criteria": ["a", "a"]}, "questions.q.criteria: holds 'a' twice"),
        ({"type": "box"}, "questions.q.type: .* no images"),
    ],
)
def test_a_bad_question_is_named(client, question, message):
    with pytest.raises(TypeSafeAPIError, match=message):
        client.system_one("A", {"q": question})


@pytest.mark.parametrize(
    ("shares", "of_choice", "of_score"),
    [
        ([0.35, 0.33, 0.32], 0.025, 0),
        ([0, 0.5, 0.5], 0.25, 0.25),
        ([0.5, 0, 0.5], 0.25, 0),
        ([0, 0, 1], 1, 1),
        ([0.1, 0.8, 0.1, 0], 11 / 15, 0.8),
    ],
)
def test_confidence_follows_typesafes_formulas(shares, of_choice, of_score):
    assert (_choice_confidence(shares), _score_confidence(shares)) == pytest.approx((of_choice, of_score))


def answering(service):
    with TypeSafeClient(api_key="unused", base_url=service.url) as client:
        return client.system_one("A", {"q": Noul(instructions="Is it?")}).model


def test_the_clients_default_name_is_the_only_base(service, tiny):
    assert answering(service) == str(tiny)


def test_the_clients_default_name_is_the_served_delta_until_an_alias_takes_it(tmp_path, tiny, delta_file, aligned):
    with Service(tmp_path, "--delta", delta_file) as service:
        assert answering(service.ready()) == aligned["delta"]
        service.http.put("/v1/aliases/jev-latest", json={"target": str(tiny)})
        assert answering(service) == "jev-latest"


def test_the_clients_default_name_is_not_guessed_among_several(tmp_path, tiny, other_tiny):
    with Service(tmp_path, "--model", tiny, "--model", other_tiny) as service:
        with pytest.raises(TypeSafeAPIError, match="make an alias") as raised:
            answering(service.ready())
        assert raised.value.body["detail"]["error_type"] == "not_found_error"


def test_unknown_fields_are_ignored_and_a_fault_has_both_shapes(service):
    body = {
        "model": "jev-latest",
        "state": "A",
        "seed": 7,
        "questions": {"q": {"type": "noul", "instructions": "Is it?"}},
    }
    assert service.http.post("/v1/systemone", json=body).status_code == 200
    refusal = service.http.post("/v1/systemone", json=body | {"questions": {"q": {"type": "box"}}}).json()
    assert (refusal["error"]["param"], refusal["detail"][0]["loc"]) == (
        "questions.q.type",
        ["body", "questions", "q", "type"],
    )


@pytest.mark.parametrize("question", ["Is it?", 7])
def test_a_question_that_is_no_object_is_refused_in_plain_words(service, question):
    body = {"model": "jev-latest", "state": "A", "questions": {"q": question}}
    error = service.http.post("/v1/systemone", json=body).json()["error"]
    assert (error["param"], "valid dictionary" in error["message"]) == ("questions.q", True)
