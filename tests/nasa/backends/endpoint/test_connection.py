import threading
import time
import traceback
from email.utils import formatdate

import pytest

import nasa
from nasa.backends.endpoint.replies import first_token
from tests.endpoint_server import EndpointServer
from tests.tiny import labelled_rows

ROWS, KEY = labelled_rows(12), "sk-only-for-tests"


def refusing(**messages):
    """Return a fault that refuses the first of these parameters that a request has, with its message."""

    def fault(request):
        name = next((name for name in messages if name in request.body), None)
        return name and request.reply(400, {"error": {"message": messages[name]}})

    return fault


def test_a_request_gives_up_only_what_the_server_refuses(endpoint, load):
    load()
    body = endpoint.requests[-1].body
    assert (body["reasoning_effort"], body["chat_template_kwargs"]) == ("none", {"enable_thinking": False})
    strict = refusing(
        chat_template_kwargs="Unrecognized request argument supplied: chat_template_kwargs",
        max_tokens="'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        reasoning_effort="Bad request",
    )
    endpoint.fault = lambda r: strict(r) or (r.body["top_logprobs"] > 5 and r.reply(422, b"top_logprobs is too large"))
    assert len(load().decide(ROWS).answers) == len(ROWS)
    sent = {name: value for name, value in endpoint.requests[-1].body.items() if name not in ("model", "messages")}
    assert sent == {"max_completion_tokens": 1, "logprobs": True, "top_logprobs": 5, "temperature": 1, "top_p": 1}


@pytest.mark.parametrize("reply", [(404, {"error": "no such model"}), (400, {"error": "no logprobs here"})])
def test_a_server_with_neither_log_probabilities_nor_text_gets_a_clear_error(endpoint, load, tiny, reply):
    endpoint.fault = lambda request: request.reply(*reply)
    with pytest.raises(
        nasa.EndpointError, match=r"gives no log-probabilities. At /completions .* At /chat/completions"
    ):
        load(tokenizer=tiny)


def test_masked_tokens_and_the_sampled_one_do_not_lower_the_bound():
    top = {"Ġa": -1.0, "b": -2.0, "sampled": -9.0, "masked": -9999.0, "none": None}
    reply = {"choices": [{"logprobs": {"top_logprobs": [top]}}]}
    assert first_token(reply, 2).tokens == ((" a", -1), ("b", -2))
    assert first_token(reply, 20).floor == -9


@pytest.mark.parametrize("status", [429, 500, 503])
def test_passing_faults_are_retried(endpoint, load, status):
    model, failed = load(), []
    endpoint.fault = lambda r: failed.count(r.text) < 3 and (failed.append(r.text) or r.reply(status, b""))
    assert len(model.decide(ROWS).answers) == len(ROWS)
    assert len(endpoint.rows_answered()) == len(ROWS)


def test_retry_after_is_kept_and_a_very_long_one_ends_the_run(endpoint, load):
    model, times = load(), []
    endpoint.fault = lambda r: (
        times.append(time.monotonic()) or (len(times) == 1 and r.reply(429, b"", Retry_After=0.2))
    )
    model.decide(ROWS[0])
    assert times[1] - times[0] >= 0.2
    endpoint.fault = lambda r: r.reply(429, b"", Retry_After=formatdate(time.time() + 7200, usegmt=True))
    with pytest.raises(nasa.EndpointError, match=r"asked to wait 7\d\d\d s. That was the only try"):
        model.decide(ROWS[0])


def test_a_retry_after_date_without_a_zone_is_in_gmt(endpoint, load, monkeypatch, request):
    model = load()
    request.addfinalizer(lambda: monkeypatch.undo() or time.tzset())
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    endpoint.fault = lambda r: r.reply(429, b"", Retry_After=time.asctime(time.gmtime(time.time() + 7200)))
    with pytest.raises(nasa.EndpointError, match=r"asked to wait 7\d\d\d s"):
        model.decide(ROWS[0])


def test_requests_go_side_by_side_up_to_the_limit(endpoint, load, monkeypatch):
    monkeypatch.setenv("NASA_ENDPOINT_CONCURRENCY", "4")
    model, together, room = load(), threading.Barrier(4, timeout=30), threading.Semaphore(4)

    def meet(request):
        if not room.acquire(blocking=False):
            return request.reply(400, b"more than four at once")
        together.wait()
        return room.release()

    endpoint.fault = meet
    assert len(model.decide(ROWS).answers) == len(ROWS)


def test_the_key_is_sent_but_never_shown_stored_or_redirected(endpoint, load, monkeypatch, tmp_path, out, caplog):
    monkeypatch.setenv("NASA_ENDPOINT_KEY", KEY)
    caplog.set_level("DEBUG")
    model = load()
    shown = [model.align(labelled_rows(40), method="calibrate", out=out).model_dump_json()]
    assert {request.headers["Authorization"] for request in endpoint.requests} == {f"Bearer {KEY}"}
    with EndpointServer() as other:
        for status, words in ((307, "redirect"), (401, "Check NASA_ENDPOINT_KEY"), (400, "[key]"), (500, "[key]")):
            place = f"{other.url}/chat/completions"
            endpoint.fault = lambda r, status=status, place=place: r.reply(status, {"error": KEY}, Location=place)
            with pytest.raises(nasa.EndpointError) as caught:
                model.decide(ROWS)
            assert words in str(caught.value)
            shown += traceback.format_exception(caught.value)
        assert not other.requests
    monkeypatch.setenv("NASA_ENDPOINT_KEY", f"{KEY}\nmore")
    with pytest.raises(nasa.OptionError, match="NASA_ENDPOINT_KEY") as caught:
        load()
    assert KEY not in "".join([*shown, *traceback.format_exception(caught.value), caplog.text])
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_prompt_that_the_server_finds_too_long_is_the_items_fault(endpoint, load):
    model = load()
    endpoint.fault = lambda r: r.reply(400, {"error": {"message": "request exceeds the available context size"}})
    with pytest.raises(nasa.PromptError, match="item q0 is too long"):
        model.decide(ROWS[0])


@pytest.mark.parametrize(
    "body",
    [b"No room", {"error": "No room"}, {"error": None, "message": "No room"}, [{"error": {"message": "No room"}}]],
)
def test_a_servers_own_words_are_quoted_from_each_shape_of_error(endpoint, load, body):
    model = load()
    endpoint.fault = lambda r: r.reply(404, body)
    with pytest.raises(nasa.EndpointError, match=r"item q0: it answered 404: No room\.$"):
        model.decide(ROWS[0])


def test_a_guardrail_that_refuses_the_list_of_models_stops_nothing(endpoint, load, monkeypatch):
    monkeypatch.setattr(
        endpoint.RequestHandlerClass, "do_GET", lambda r: r.reply(403, {"error": "A guardrail says no"})
    )
    assert len(load().decide(ROWS).answers) == len(ROWS)
