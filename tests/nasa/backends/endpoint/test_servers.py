"""The ways of particular servers, as their docs and source give them."""

import math
import re

import pytest

import nasa
from nasa.backends.endpoint.replies import first_token
from tests.endpoint_server import NAME, distribution, true_logit
from tests.processes import Service
from tests.tiny import choice_rows, labelled_rows

ROWS = labelled_rows(40)
AZURE_FILTER = {"error": {"message": "It met the content management policy.", "code": "content_filter"}}


def entry(token, top, logprob=None):
    listed = [{"token": name, "logprob": value} for name, value in top.items()]
    return {"token": token, "logprob": top.get(token, 0.0) if logprob is None else logprob, "top_logprobs": listed}


def chat(entries=None, finish="stop", usage=None, **message):
    choice = {"message": message, "finish_reason": finish, "logprobs": entries and {"content": entries}}
    return {"choices": [choice], "usage": usage}


def verdict(request):
    return "Yes" if true_logit(request.text) > 0 else "No"


def on_items(ids, *reply):
    questions = [row["question"] for row in ROWS if row["id"] in ids]
    return lambda request: any(one in request.text for one in questions) and request.reply(*reply)


def test_vllms_sampled_token_is_no_floor_and_lmdeploys_counts():
    top = {"rare": -16.0, " Yes": math.log(0.5), "a": math.log(0.2), "b": math.log(0.1)}
    assert first_token(chat([entry("rare", top)]), 4).floor == pytest.approx(math.log(0.1))
    reply = first_token(chat([entry("ĠYes", {"ĠNo": math.log(0.01)}, math.log(0.98))]), 20)
    assert dict(reply.tokens) == pytest.approx({" Yes": math.log(0.98), " No": math.log(0.01)})
    assert len(first_token(chat([entry(" Yes", distribution(1))]), 20).tokens) == 4


@pytest.mark.parametrize("kept", [lambda window: window, lambda window: window // 2 + 2])
def test_a_prompt_that_ollama_cuts_is_refused(endpoint, load, kept):
    def ollama(request):
        tokens = len(request.text.split())
        usage = {"prompt_tokens": tokens if tokens < 512 else kept(512)}
        body = chat([entry(" Yes", distribution(true_logit(request.text)))], usage=usage)
        return request.reply(200, body | {"system_fingerprint": "fp_ollama"})

    endpoint.fault = ollama
    rows = [row | {"context": "a " * 400} for row in ROWS]
    assert nasa.gate(load(), rows, max_bias=0.5).passed
    rows[7]["context"] = "a " * 520
    with pytest.raises(nasa.PromptError, match="item q7 is too long"):
        nasa.gate(load(), rows, max_bias=0.5)


def test_tokens_that_a_server_drops_are_noticed(endpoint, load, tiny):
    model = load(tokenizer=tiny)
    body = {"choices": [{"logprobs": {"top_logprobs": [distribution(1)]}}], "usage": {"prompt_tokens": 9}}
    endpoint.fault = on_items({"q1"}, 200, body)
    with pytest.raises(nasa.PromptError, match="read only 9 tokens"):
        model.decide(ROWS)


def openai(request, forbidden=False):
    body = request.body
    if "max_tokens" in body:
        message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    elif "logprobs" in body and forbidden:
        return request.reply(403, {"error": {"message": "You are not allowed to request logprobs from this model"}})
    elif body.get("top_logprobs", 0) > 5:
        message = "Invalid value for 'top_logprobs': must be less than or equal to 5."
    elif body["max_completion_tokens"] < 4:
        message = "Could not finish the message because max_tokens or model output limit was reached."
    else:
        return forbidden and request.reply(200, chat(content=f"{verdict(request)}, as far as I know."))
    return request.reply(400, {"error": {"message": message}})


def test_openais_reasoning_models_get_a_longer_limit_and_keep_their_thinking_off(endpoint, load):
    endpoint.fault = openai
    assert load().score(ROWS).metrics.auroc == 1
    body = endpoint.requests[-1].body
    assert (body["max_completion_tokens"], body["top_logprobs"], body["reasoning_effort"]) == (16, 5, "none")


def test_a_judge_with_no_probabilities_gets_every_figure_that_needs_none(endpoint, load, model, out):
    endpoint.fault = lambda request: openai(request, forbidden=True)
    judge = load()
    score = judge.score(ROWS)
    assert (score.metrics.accuracy, score.metrics.bias, score.metrics.false_accept_rate) == (1, 0, 0)
    assert {score.metrics.auroc, score.metrics.ece, score.metrics.brier, score.intervals.auroc} == {None}
    assert [(one.decision, one.probability) for one in judge.decide(ROWS[:2]).answers] == [("yes", None), ("no", None)]
    assert judge.estimate(ROWS).raw == 0.5
    checks = nasa.gate(judge, ROWS, baseline=model.score(ROWS), max_bias=0.3).checks
    assert {one.name for one in checks} == {"max_bias", "max_bias_increase"}
    for limit in ({"min_auroc": 0.1}, {"max_ece": 1}, {"max_auroc_drop": 1, "baseline": score}):
        with pytest.raises(nasa.OptionError, match="gives no probabilities"):
            nasa.gate(judge, ROWS, **limit)
    with pytest.raises(nasa.OptionError, match="nothing to calibrate"):
        judge.align(ROWS, out=out)


def test_azures_url_keeps_its_version_and_gets_its_own_header(endpoint, monkeypatch):
    url = f"{endpoint.url}/chat/completions?api-version=2024-10-21"
    monkeypatch.setenv("NASA_ENDPOINT_KEYS", f"{url}=secret")
    nasa.load(NAME, endpoint=url)
    last = endpoint.requests[-1]
    assert last.path == "/v1/chat/completions?api-version=2024-10-21"
    assert (last.headers["api-key"], last.headers["Authorization"]) == ("secret", None)
    with pytest.raises(nasa.OptionError, match="no query but"):
        nasa.load(NAME, endpoint=f"{endpoint.url}?key=secret")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((400, AZURE_FILTER), "content management policy"),
        ((200, chat(finish="content_filter")), "content_filter"),
        ((403, {"error": {"message": "Your input was flagged", "code": 403}}), "input was flagged"),
        ((200, {"error": {"message": "Upstream broke", "code": 502}}), "Upstream broke"),
        ((200, {"choices": [{"finish_reason": "error", "error": {"message": "Gone", "code": 400}}]}), "Gone"),
    ],
)
def test_a_refused_item_is_counted_and_no_gate_passes_on_it(endpoint, load, out, reply, words):
    model = load()
    endpoint.fault = on_items({"q0", "q2"}, *reply)
    first, second = model.decide(ROWS[:2]).answers
    assert (first.abstain_reason, words in first.refusal, second.decision) == ("refused", True, "no")
    score = model.score(ROWS)
    assert (score.metrics.accuracy, score.metrics.coverage, score.metrics.yes_rate) == (1, 0.95, 18 / 38)
    assert any("On 2 items" in one and words in one for one in score.warnings)
    assert model.estimate(ROWS).raw == 18 / 38
    assert model.align(ROWS, out=out).evaluation.items == 38
    assert nasa.gate(model, ROWS, min_accuracy=0.7).checks[0].value == 1
    with pytest.raises(nasa.ModelError, match="2 items got no answer, and the verdict depends on them"):
        nasa.gate(model, ROWS, min_accuracy=0.97)
    endpoint.fault = lambda request: request.is_row and request.reply(*reply)
    with pytest.raises(nasa.ModelError, match=f"40 of 40 items.*{words}"):
        nasa.gate(model, ROWS, max_bias=1)


def test_a_refused_choice_abstains_and_is_left_out_of_a_fit(endpoint, load, out):
    model, rows = load(), choice_rows(30)
    endpoint.fault = lambda request: "Context: 7 " in request.text and request.reply(400, AZURE_FILTER)
    assert [one.abstain_reason == "refused" for one in model.decide(rows[6:9], type="choice").answers] == [0, 1, 0]
    assert model.align(rows, type="choice", keep_unusable=True, out=out).evaluation.items == 29
    assert sum(one.unmeasured for one in model.score(rows, type="choice", one_order=True).per_item) == 1


def test_a_prompt_is_cut_to_what_sglang_takes(endpoint, load, tiny):
    endpoint.listing = {"max_model_len": 100, "owned_by": "sglang"}
    endpoint.fault = lambda request: len(request.body["prompt"]) >= 94 and request.reply(400, {"error": "Too long"})
    assert load(tokenizer=tiny, truncate=True).decide(ROWS[0] | {"context": "a " * 300}).answers[0].decision == "yes"


@pytest.mark.parametrize(
    "message",
    [
        "`inputs` tokens + `max_new_tokens` must be <= 64. Given: 90",
        "`inputs` must have less than 63 tokens. Given: 90",
    ],
)
def test_tgis_length_errors_are_the_items_fault(endpoint, load, message):
    model = load()
    endpoint.fault = on_items({"q3"}, 422, {"error": f"Input validation error: {message}", "error_type": "validation"})
    with pytest.raises(nasa.PromptError, match="item q3 is too long"):
        model.decide(ROWS)


def reasoner(request, *, thinks, logprobs=True, runs_out="never"):
    """Answer as a judge that doubts itself first, if it is let reason."""
    if request.body["max_tokens"] == 1:
        return not logprobs and request.reply(200, chat(content="I"))
    word, doubt = verdict(request), "Yes or No? Maybe No. Maybe Yes."
    assert request.body["max_tokens"] == 256 or ("step by step" in request.text) != thinks or not request.is_row
    if runs_out in request.text:
        return request.reply(200, chat(finish="length", content=None if thinks else "Hmm. No", reasoning="No" * thinks))
    content = f" {word}." if thinks else f"{doubt} So: {word}."
    pieces = re.findall(r" ?\w+| ?\W", doubt * thinks + content)
    entries = [entry(piece, {piece: -0.1, "x": -5.0}) for piece in pieces]
    entries[-2] = entry(f" {word}", distribution(true_logit(request.text)))
    usage = {"completion_tokens": len(pieces)}
    return request.reply(
        200, chat(entries if logprobs else None, usage=usage, content=content, reasoning=doubt * thinks)
    )


@pytest.mark.parametrize("thinks", [True, False])
def test_the_answer_is_read_where_it_stands_after_the_reasoning(endpoint, load, tiny, out, thinks):
    endpoint.fault = lambda request: reasoner(request, thinks=thinks, runs_out=ROWS[1]["question"])
    model = load(reason=300, tokenizer=tiny)
    first, second = model.decide(ROWS[:2]).answers
    assert first.logit == pytest.approx(true_logit(f"Question: {ROWS[0]['question']}"))
    assert (first.reasoning.startswith("Yes or No?"), second.abstain_reason) == (True, "no_answer")
    assert model.align(ROWS, out=out).evaluation.items == 39
    assert load(out).decide(ROWS[0]).answers[0].reasoning == first.reasoning
    assert load(out).evaluate(labelled_rows(70)[40:]).aligned_calibrated.accuracy == 1


def test_a_reasoning_judge_with_no_probabilities_is_a_fallback(endpoint, model, tiny, out, tmp_path):
    endpoint.fault = lambda request: reasoner(request, thinks=True, logprobs=False)
    rows = labelled_rows(80)
    report = model.align(rows[40:], abstain_share=0.6, out_of_domain="answer", keep_unusable=True, out=out)
    both = nasa.load(tiny, out, dtype="float32", fallback=NAME, fallback_endpoint=endpoint.url, fallback_reason=99)
    sent_on = [(one, row) for one, row in zip(both.decide(ROWS).answers, ROWS, strict=True) if one.reasoning]
    assert {(one.answered_by, one.decision == row["label"], one.probability) for one, row in sent_on} == {
        ("fallback", True, None)
    }
    assert both.score(ROWS, one_order=True).metrics.auroc is None

    arguments = ["--model", tiny, "--model", NAME, "--delta", out, "--reason", 99]
    with Service(tmp_path / "home", *arguments, endpoints=f"{NAME}={endpoint.url}", decision_log=1) as service:
        service.ready().http.put("/v1/aliases/v", json={"target": report.delta, "fallback": NAME}).raise_for_status()
        questions = [{"type": "predicate", "instructions": row["question"]} for row in ROWS]
        answers = service.http.post("/v1/decisions", json={"model": "v", "questions": questions}).json()["answers"]
        assert sum(one["probability"] is None for one in answers) == len(sent_on)


def test_answers_that_come_with_no_probability_null_the_figures_that_need_one(endpoint, load, tmp_path):
    def judge(request):
        if not request.is_row:
            return reasoner(request, thinks=True)
        content = f'{{"pass": {str(verdict(request) == "Yes").lower()}}}'
        return request.reply(200, chat([entry(content, {content: -0.1})], content=content, reasoning="Hmm."))

    endpoint.fault = lambda request: reasoner(request, thinks=True)
    load(reason=300).align(labelled_rows(100)[40:], out=tmp_path / "delta", keep_unusable=True)
    endpoint.fault = judge
    with pytest.raises(nasa.ModelError, match="came with no probability"):
        load(reason=300).align(ROWS, out=tmp_path / "other", keep_unusable=True)
    with pytest.raises(nasa.ModelError, match="40 of 40 answers came with no probability"):
        load(reason=300).with_delta(tmp_path / "delta").evaluate(ROWS)
    score = load(reason=300).score(ROWS)
    assert (score.metrics.accuracy, score.metrics.auroc, score.metrics.ece, score.label_mass) == (1, None, None, None)


def test_a_gate_leaves_a_refused_choice_out_of_its_figures(endpoint, load):
    model, rows = load(), choice_rows(30)
    endpoint.fault = lambda request: "Context: 7 " in request.text and request.reply(400, AZURE_FILTER)
    answers = model.decide(rows, type="choice").answers
    right = sum(one.choice == row["label"] for one, row in zip(answers, rows, strict=True) if not one.abstained)
    assert right > 0
    assert nasa.gate(model, rows, type="choice", min_accuracy=0.01).checks[0].value == pytest.approx(right / 29)
    with pytest.raises(nasa.ModelError, match="1 items got no answer, and the verdict depends on them"):
        nasa.gate(model, rows, type="choice", min_accuracy=(right + 0.5) / 30)
