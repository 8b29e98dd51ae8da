import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pyarrow
import pytest

import nasa
from tests.tiny import labelled_rows

PREDICATE = {"type": "predicate", "instructions": "Is it so?"}
ADD = {"name": "add", "arguments": "[1]"}


@pytest.fixture(scope="module")
def client(service):
    with openai.OpenAI(base_url=f"{service.url}/v1", api_key="unused", max_retries=0) as official:
        yield official


def test_the_openai_client_gets_the_librarys_answers(client, aligned, tiny, delta_file):
    questions = [
        {"type": "predicate", "name": "size", "instructions": "Is 3 larger than 2?"},
        {"type": "predicate", "instructions": "Which is larger?", "candidate": 3},
    ]
    decision = client.decisions.create(model=aligned["delta"], input="Take 2 and 3.", questions=questions)
    rows = [
        {"context": "Take 2 and 3.", "question": q["instructions"], "candidate": q.get("candidate")} for q in questions
    ]
    expected = nasa.load(tiny, delta_file, dtype="float32").decide(rows).answers
    assert [(answer.type, answer.name) for answer in decision.answers] == [("predicate", "size"), ("predicate", None)]
    for served, local in zip(decision.answers, expected, strict=True):
        assert served.decision == local.decision
        for field in ("probability", "confidence", "logit", "label_mass"):
            assert getattr(served, field) == pytest.approx(getattr(local, field), abs=1e-4)
    assert decision.model == decision.delta == aligned["delta"]
    assert decision.usage.total_tokens == decision.usage.input_tokens > 40
    openai.types.Decision.model_validate(decision.model_dump())


def test_the_openai_client_mixes_types_and_gets_its_values_back(client, tiny):
    choices = [{"value": True}, {"value": "true", "description": "the word"}, {"value": "A"}]
    questions = [
        {"type": "choice", "name": "pick", "instructions": "Which?", "choices": choices},
        PREDICATE,
        {"type": "score", "instructions": "How good?", "levels": [{"label": "poor"}, {"label": "good"}]},
    ]
    decision = client.decisions.create(model=str(tiny), input="Take 2.", questions=questions)
    choice, _, score = openai.types.Decision.model_validate(decision.model_dump()).answers
    assert [one.value for one in choice.probabilities] == [True, "true", "A"]
    assert choice.choice == max(choice.probabilities, key=lambda one: one.probability).value
    local = nasa.load(tiny, dtype="float32").decide([nasa.Item("How good?", "Take 2.", levels=("poor", "good"))])
    assert score.score == pytest.approx(local.answers[0].score, abs=1e-4)


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_compressed_body_is_read_within_the_limit(service, tiny, encoding):
    def post(body):
        headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
        return service.http.post("/v1/decisions", content=[body[:9], body[9:]], headers=headers)

    body = json.dumps({"model": str(tiny), "questions": [PREDICATE]}).encode()
    assert post(pyarrow.compress(body, encoding, asbytes=True)).json() == service.decide(tiny, "Is it so?").json()
    assert post(pyarrow.compress(b" " * 10**7, encoding, asbytes=True)).status_code == 413
    assert post(body).status_code == 422


def test_the_openai_client_lists_the_base_and_its_deltas(client, aligned, tiny):
    assert {model.id for model in client.models.list()} >= {str(tiny), aligned["delta"]}
    openai.types.Model.model_validate(client.models.list().data[0].model_dump())


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        ([{"role": "user", "content": "Rain."}], "Rain."),
        (
            [{"role": "user", "content": [{"type": "input_text", "text": "A"}, {"type": "input_text", "text": "B"}]}],
            "A\nB",
        ),
        ([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}], "User: Hi\nAssistant: Ho"),
        ([{"role": "user", "content": [{"type": "input_json", "data": {"é": 1}}]}], '{"é": 1}'),
        (
            [
                {"type": "function_call", "call_id": "c", "name": "add", "arguments": "[1]"},
                {"type": "function_call_output", "call_id": "c", "output": "2"},
                {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
            ],
            "Call of add (c): [1]\nTool output (c): 2\nAssistant: No.",
        ),
        (
            [
                {"role": "user", "content": [{"type": "text", "text": "Add."}]},
                {
                    "role": "assistant",
                    "content": None,
                    "tool_calls": [{"id": "c", "type": "function", "function": ADD}],
                },
                {"role": "tool", "tool_call_id": "c", "content": "2"},
            ],
            "User: Add.\nCall of add (c): [1]\nTool output (c): 2",
        ),
        (
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
                },
                {"role": "assistant", "content": None, "function_call": ADD},
                {"role": "function", "name": "add", "content": None},
            ],
            "Call of sh (c): ls\nCall of add: [1]\nTool output (add):",
        ),
        (
            [{"role": "assistant", "content": "Adding.", "function_call": ADD}],
            "Assistant: Adding.\nCall of add: [1]",
        ),
        ({"reply": "é", "stars": 2}, '{"reply": "é", "stars": 2}'),
        ([], ""),
    ],
)
def test_messages_are_read_as_their_text(service, tiny, messages, text):
    assert service.decide(tiny, "Wet?", input=messages).json() == service.decide(tiny, "Wet?", input=text).json()


def test_concurrent_callers_each_get_their_own_models_answer(service, tiny, aligned):
    requests = [(model, row["question"]) for row in labelled_rows(20) for model in (tiny, aligned["delta"])]

    def logit(pair):
        return service.decide(*pair).json()["answers"][0]["logit"]

    alone = [logit(pair) for pair in requests]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(logit, requests)) == pytest.approx(alone, abs=1e-4)
    assert alone[0::2] != pytest.approx(alone[1::2], abs=1e-3)


def test_400_questions_are_answered_in_order(service, tiny):
    answers = service.decide(tiny, *(row["question"] for row in labelled_rows(400))).json()["answers"]
    assert [answer["id"] for answer in answers] == list(range(1, 401))


@pytest.mark.parametrize("model", ["no/such-model", "delta-" + "0" * 24])
def test_an_unknown_model_gets_a_404_that_lists_what_is_served(service, tiny, model):
    response = service.decide(model, "Is it?")
    assert (response.status_code, response.json()["error"]["param"]) == (404, "model")
    assert str(tiny) in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("change", "param", "words"),
    [
        ({"questions": []}, "questions", "at least 1"),
        ({"questions": [PREDICATE] * 401}, "questions", "at most 400"),
        (
            {"questions": [PREDICATE | {"type": "choice", "choices": [{"value": "a"}]}]},
            "questions[0].choices",
            "least 2",
        ),
        (
            {"questions": [PREDICATE | {"type": "score", "levels": [{"label": "a"}] * 2}]},
            "questions[0].levels",
            "twice",
        ),
        ({"questions": [PREDICATE | {"type": "box"}]}, "questions[0].type", "'predicate'"),
        ({"questions": [PREDICATE | {"instructions": " "}]}, "questions[0].instructions", "empty"),
        ({"questions": [PREDICATE | {"candidat": "x"}]}, "questions[0].candidat", "not permitted"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0].type", "input_text"),
        ({"questions": [{"type": "predicate"}]}, "questions[0].instructions", "required"),
        ({"input": "x" * 600}, None, "let `chunk` split"),
        ({"input": "x" * 600}, None, "context window holds 512"),
    ],
)
def test_a_bad_request_gets_a_422_that_names_the_cause(service, tiny, change, param, words):
    response = service.http.post("/v1/decisions", json={"model": str(tiny), "questions": [PREDICATE]} | change)
    assert (response.status_code, response.json()["error"]["param"]) == (422, param)
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (b'{"model": ', "application/json", "not valid JSON"),
        (b"\xff\xfe\xfd", "application/json", "cannot be read"),
        (b"[" * 50_000, "application/json", "nested more than 32 deep"),
        (b'{"model": "m", "input": "\\ud800", "questions": []}', "application/json", "surrogate"),
        (b"{}", "application/x-www-form-urlencoded", "Content-Type: application/json"),
    ],
    ids=["cut", "binary", "deep", "surrogate", "form"],
)
def test_a_body_that_cannot_be_read_gets_a_422(service, body, kind, words):
    response = service.http.post("/v1/decisions", content=body, headers={"Content-Type": kind})
    assert response.status_code == 422
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize("body", [b" " * 100_001, [b" " * 60_000] * 2], ids=["declared", "chunked"])
def test_a_body_past_the_limit_gets_a_413(service, body):
    response = service.http.post("/v1/decisions", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 413
    assert "NASA_MAX_BODY_BYTES" in response.json()["error"]["message"]


def test_brackets_in_text_are_not_nesting(service, tiny):
    assert service.decide(tiny, '\\"' + "[{" * 40).status_code == 200


def test_a_question_sent_as_a_string_is_shown_its_shape(service, tiny):
    error = service.http.post("/v1/decisions", json={"model": str(tiny), "questions": ["Is it?"]}).json()["error"]
    assert error["param"] == "questions[0]"
    assert '{"type": "predicate", "instructions":' in error["message"]
