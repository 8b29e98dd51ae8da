import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import nasa
from tests.processes import Service
from tests.tiny import CHAT_TEMPLATE, backend_of, choice_rows, configure, labelled_rows, save_tiny, tiny_tokenizer

ROWS = labelled_rows(60)
THINKING = CHAT_TEMPLATE + "<think>\n{% if not enable_thinking %}</think>\n{% endif %}"


def talker(folder, kind="llama"):
    """Save a random model whose replies end after a few tokens or a few dozen."""
    save_tiny(folder, kind)
    configure(folder / "generation_config.json", eos_token_id=list(range(5, 360, 12)))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return talker(tmp_path_factory.mktemp("talker"))


@pytest.mark.parametrize("kind", ["llama", "gpt_oss", "qwen3_5_text"])
def test_the_reasoning_is_transformers_greedy_text_and_the_answer_is_read_after_it(tmp_path, kind):
    model = nasa.load(talker(tmp_path, kind), dtype="float32", reason=40)
    network, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    items = [nasa.Item(row["question"]) for row in ROWS[:12]]
    answers = model.decide(items).answers
    assert len({one.reasoning_tokens for one in answers}) > 1
    for prompt, answer in zip(backend_of(model).encode(items), answers, strict=True):
        assert prompt.text.endswith("Let's think step by step.")
        ids = network.generate(torch.tensor([prompt.input_ids]), max_new_tokens=40, do_sample=False)[0].tolist()
        has_ended = ids[-1] in network.generation_config.eos_token_id
        reply = ids[len(prompt.input_ids) : len(ids) - has_ended]
        assert answer.reasoning == tokenizer.decode(reply, skip_special_tokens=True).strip()
        if not has_ended:
            assert (answer.decision, answer.abstain_reason) == ("abstain", "no_answer")
        elif answer.decision != "abstain":
            logits = network(torch.tensor([ids[:-1] + tokenizer.encode("\n\nAnswer:")[1:]])).logits[0, -1]
            yes, no = (logits[list(own)].logsumexp(0).item() for own in (prompt.yes_ids, prompt.no_ids))
            assert answer.logit == pytest.approx(yes - no, abs=1e-3)


def test_a_thinking_mode_is_switched_on_and_closed_before_the_answer(tmp_path):
    tiny_tokenizer(THINKING).save_pretrained(talker(tmp_path))
    backend = backend_of(nasa.load(tmp_path, reason=30))
    [prompt] = backend.encode([nasa.Item("Is </think> it?")])
    assert prompt.text.endswith("it?<|im_end|>\n<|im_start|>assistant\n<think>\n")
    chat = backend.prompter.chat
    answering = backend.prompter.answering(prompt, chat.words("few"))
    assert chat.decode(list(answering.input_ids)).endswith("<think>\nfew</think>\n\nAnswer:")


def test_reasoning_that_runs_out_stops_a_measurement_and_names_the_option(folder):
    for run in (lambda model: model.score(ROWS), lambda model: nasa.gate(model, ROWS, max_bias=1)):
        with pytest.raises(nasa.ModelError, match=r"ran out of tokens.*--reason"):
            run(nasa.load(folder, reason=1))


def test_what_reasoning_rules_out_is_refused(folder, model, tiny, out):
    thinker = nasa.load(folder, reason=20)
    with pytest.raises(nasa.OptionError, match="It reasons before it answers"):
        thinker.align(ROWS, method="readout", out=out)
    with pytest.raises(nasa.OptionError, match="only yes/no questions"):
        thinker.decide(choice_rows(1), type="choice")
    with pytest.raises(nasa.OptionError, match="too few to reason for 600"):
        nasa.load(folder, reason=600)
    model.align(ROWS, method="calibrate", keep_unusable=True, out=out)
    with pytest.raises(nasa.OptionError, match="calibrated with no reasoning"):
        nasa.load(tiny, out, reason=20)


def test_a_delta_brings_its_reasoning_to_the_library_and_the_service(folder, out, tmp_path):
    report = nasa.load(folder, dtype="float32", reason=200).align(ROWS, keep_unusable=True, out=out)
    [expected] = nasa.load(folder, out, dtype="float32").decide(ROWS[0]).answers
    assert (report.method, expected.reasoning_tokens > 0) == ("calibrate", True)

    arguments = ["--model", folder, "--delta", out, "--dtype", "float32"]
    with Service(tmp_path / "home", *arguments, max_request_tokens=1000) as service:

        def ask(model, count=1, **options):
            questions = [{"type": "predicate", "instructions": ROWS[0]["question"]}] * count
            return service.http.post("/v1/decisions", json={"model": model, "questions": questions, **options})

        service.ready()
        reply = ask(report.delta).json()
        assert reply["answers"][0]["probability"] == pytest.approx(expected.probability, abs=1e-4)
        assert reply["usage"]["output_tokens"] == expected.reasoning_tokens
        assert ask(str(folder), reason=200).json()["answers"][0]["reasoning"] == expected.reasoning
        assert "reasoning" not in ask(str(folder)).json()["answers"][0]
        assert (ask(str(folder), 5).status_code, ask(report.delta, 5).status_code) == (200, 413)
        assert ask(report.delta, reason=7).status_code == 422
