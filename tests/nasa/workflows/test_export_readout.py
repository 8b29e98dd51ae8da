"""A folded read-out is run here by stock transformers, or by llama.cpp where that is installed."""

import json
import re
import shlex
import shutil

import httpx
import numpy as np
import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

import nasa
from nasa.core.options import ExportOptions, LoadOptions
from nasa.core.runs import silent
from nasa.delta.file import Delta, read_delta
from nasa.delta.manifest import ReadoutInfo
from nasa.delta.readout import Readout
from nasa.stats.budget import Budget
from nasa.stats.calibration import Calibration
from nasa.tasks import chunks_for
from nasa.workflows.export.workflow import export
from nasa.workflows.source import ModelSource
from tests.endpoint_server import NAME, EndpointServer
from tests.nasa.delta.factories import delta_of, tensors_of
from tests.processes import Service
from tests.servers import Server
from tests.tiny import backend_of, choice_rows, head_outputs, learnable_rows, save_tiny

ROWS = [
    {"question": f"Is {n} {word}?"} for n, word in enumerate(["few", "larger than 2", "a word", "Yes", "é {x}"] * 2)
]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e2,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FOLDED = {
    "llama": ("llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE}),
    "llama-odd-heads": ("llama", {"hidden_size": 48, "num_attention_heads": 6}),
    "mistral": ("mistral", {"sliding_window": 12}),
    "mixtral": ("mixtral", {}),
    "phi3": ("phi3", {"partial_rotary_factor": 0.5}),
    "qwen2": ("qwen2", {"hidden_size": 48, "num_attention_heads": 6}),
    "qwen3": ("qwen3", {}),
    "qwen3_moe": ("qwen3_moe", {}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
}
REFUSED = ["gemma", "gemma2", "gemma3_text", "gemma4", "gpt2", "gpt_neox", "gpt_oss", "olmo2", "granite", "granitemoe"]
REFUSED += ["mistral3", "qwen3_5", "qwen3_5_moe_text", "llama4", "lfm2", "mamba", "bloom"]


def random_readout(model, logit_weight=0.0, tensors=None, turn_end=False, **fields):
    """Return a delta whose read-out has a large offset, as fitted ones do, and probabilities on both sides."""
    backend = backend_of(model).with_tensors(tensors or {})
    layers = range(1, max(backend.layer_count - 1, 2))
    prompts = [one.until(turn_end) for one in backend.encode([nasa.Item(**row) for row in ROWS])]
    own, heads = head_outputs(backend, prompts, layers)
    weight = np.random.default_rng(0).normal(size=(1, *heads.shape[1:])).astype("f4")
    weight /= (heads * weight).sum(axis=(1, 2)).std()
    scores = (heads * weight).sum(axis=(1, 2)) + logit_weight * own.logit
    info = ReadoutInfo(
        first_layer=layers[0],
        last_layer=layers[-1],
        offsets=(-scores.mean(),),
        logit_weight=logit_weight,
        strength=1,
        at_turn_end=turn_end,
    )
    fields = {"calibration": Calibration(slope=1.5, offset=0.3)} | fields
    plain = delta_of(model.fingerprint, tensors or {}, **fields)
    return Delta.create(plain.manifest, plain.tensors, Readout(info, weight))


def exported(base, delta, out, rows=ROWS, dtype="float32", **options):
    source = ModelSource(str(base), delta, None, LoadOptions(dtype=dtype))
    return export(source, rows, ExportOptions(**options), silent, out=out)


class Stock:
    """An export in stock transformers."""

    def __init__(self, folder, **options):
        self.tokenizer = AutoTokenizer.from_pretrained(folder, **options)
        self.network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)

    def ids(self, message):
        return self.tokenizer.apply_chat_template([{"role": "user", "content": message}], return_tensors="pt").input_ids

    @torch.no_grad()
    def probabilities(self, message, replies=("Yes",)):
        shares = self.network(self.ids(message)).logits[0, -1].softmax(-1)
        return shares[self.tokenizer.convert_tokens_to_ids(list(replies))].tolist()

    def reply(self, message):
        ids = self.ids(message)
        return self.tokenizer.decode(self.network.generate(ids, max_new_tokens=5)[0, ids.shape[1] :])


def assert_same_probabilities(stock, model, delta, tolerance=0.002):
    own = [answer.probability for answer in model.with_delta(delta).decide(ROWS).answers]
    assert min(own) < 0.4 < 0.6 < max(own)
    assert [stock.probabilities(row["question"])[0] for row in ROWS] == pytest.approx(own, abs=tolerance)
    return own


@pytest.mark.parametrize("family", FOLDED)
def test_a_plain_chat_request_gets_the_deltas_probability_from_fewer_layers(family, tmp_path):
    base = save_tiny(tmp_path / "base", FOLDED[family][0], **FOLDED[family][1])
    model = nasa.load(base, dtype="float32")
    report = exported(base, delta := random_readout(model), tmp_path / "out")
    stock = Stock(tmp_path / "out")
    own = assert_same_probabilities(stock, model, delta)
    assert stock.network.config.num_hidden_layers == backend_of(model).layer_count - 1
    assert [stock.reply(row["question"]) for row in ROWS] == [f"{'Yes' if p > 0.5 else 'No'}<|im_end|>" for p in own]
    assert [path.name for path in (tmp_path / "out").glob("*.safetensors")] == ["model.safetensors"]
    assert (report.format, report.fidelity.changed_decisions) == ("merged", 0)


@pytest.mark.parametrize("family", REFUSED)
def test_a_family_that_cannot_be_folded_exactly_is_refused_by_name(family, tmp_path):
    base = save_tiny(tmp_path / "base", family)
    with pytest.raises(nasa.ModelError, match=f"cannot be folded exactly into this {family}"):
        exported(base, random_readout(nasa.load(base, dtype="float32")), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_read_out_at_the_end_of_the_turn_is_exported_with_a_prompt_that_ends_there(tiny, model, tmp_path):
    exported(tiny, delta := random_readout(model, turn_end=True), tmp_path / "out")
    stock = Stock(tmp_path / "out")
    own = assert_same_probabilities(stock, model, delta)
    assert stock.tokenizer.decode(stock.ids("Is it?")[0]).endswith("Question: Is it?<|im_end|>")
    assert json.loads((tmp_path / "out/nasa.json").read_text())["prompt"]["suffix"] == "<|im_end|>"
    assert [stock.reply(row["question"]) for row in ROWS] == [f"{'Yes' if p > 0.5 else 'No'}<|im_end|>" for p in own]
    assert stock.reply(" ") == "<|im_end|>"


def test_tuned_heads_under_a_read_out_are_merged_too(tiny, model, tmp_path):
    exported(tiny, delta := random_readout(model, tensors=tensors_of()), tmp_path / "out")
    assert_same_probabilities(Stock(tmp_path / "out"), model, delta)


def test_a_read_out_that_weighs_the_models_own_logit_takes_one_more_layer(tiny, tmp_path):
    template = nasa.Template(yes="True", no="False")
    network, tokenizer = AutoModelForCausalLM.from_pretrained(tiny), AutoTokenizer.from_pretrained(tiny)
    for word in ("True", "False"):  # as in a trained model, a word's spellings rise and fall together
        plain, spaced = (tokenizer.encode(text, add_special_tokens=False)[0] for text in (word, f" {word}"))
        network.lm_head.weight.data[plain] = 0.9 * network.lm_head.weight.data[spaced]
    for part in (network, tokenizer):
        part.save_pretrained(base := tmp_path / "base")

    model = nasa.load(base, dtype="float32", template=template)
    exported(base, delta := random_readout(model, logit_weight=0.8, template=template), tmp_path / "out")
    stock = Stock(tmp_path / "out")
    assert_same_probabilities(stock, model, delta, tolerance=0.01)
    assert stock.network.config.num_hidden_layers == 4


def test_a_base_in_bfloat16_is_written_in_float16_unless_that_could_overflow(tiny, tmp_path):
    network = AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.bfloat16)
    for name, scale in (("float16", 1), ("bfloat16", 2**14)):
        network.model.layers[1].mlp.down_proj.weight.data *= scale
        network.save_pretrained(base := shutil.copytree(tiny, tmp_path / name))
        report = exported(base, random_readout(nasa.load(base, dtype="float32")), base / "out", dtype="auto")
        assert (report.dtype, report.fidelity.dtype) == (name, "float32")


def test_an_export_that_is_too_far_off_is_refused(tiny, model, tmp_path, monkeypatch):
    monkeypatch.setattr("nasa.backends.local.fold._FAINT", 30)
    with pytest.raises(nasa.ModelError, match="too far from the delta's"):
        exported(tiny, random_readout(model), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def fitted(model, tmp_path_factory):
    """Deltas as `align` writes them, each with its rows. All of the rows of one have the same question."""
    folder = tmp_path_factory.mktemp("fitted")
    described = {"few": "not many", "larger": "more", "words": "text"}
    rows = {
        "predicate": [row | {"context": row["question"], "question": "Is it few?"} for row in learnable_rows(60)],
        "choice": [row | {"choices": described} for row in choice_rows(45)],
        "score": choice_rows(45, "levels"),
    }
    for kind, own in rows.items():
        model.align(own, type=kind, method="readout", out_of_domain="answer", keep_unusable=True, out=folder / kind)
    return {kind: (folder / kind, own) for kind, own in rows.items()}


def probabilities_of(answer):
    if not hasattr(answer, "probabilities"):
        return {"yes": answer.probability, "no": 1 - answer.probability}
    return {getattr(one, "label", one.value): one.probability for one in answer.probabilities}


@pytest.mark.parametrize("kind", ["predicate", "choice", "score"])
def test_rows_give_the_export_their_question_and_each_answer_has_one_token(kind, fitted, tiny, model, tmp_path):
    delta, rows = fitted[kind]
    report = exported(tiny, delta, tmp_path / "out", rows, limit=6)
    stock = Stock(tmp_path / "out")
    assert report.message == "{context}"
    for row, answer in zip(rows, model.with_delta(delta).decide(rows[:9], type=kind).answers, strict=False):
        own = [probabilities_of(answer)[value] for value in report.replies]
        assert stock.probabilities(row["context"], report.replies.values()) == pytest.approx(own, abs=0.02)
        assert stock.reply(row["context"]) == f"{list(report.replies.values())[np.argmax(own)]}<|im_end|>"


@pytest.mark.parametrize("kind", ["predicate", "choice"])
def test_without_rows_a_message_holds_the_question_and_one_that_lacks_it_gets_no_answer(
    kind, fitted, tiny, model, tmp_path
):
    delta, rows = fitted[kind]
    report = exported(tiny, delta, tmp_path / "out", None, limit=4)
    stock = Stock(tmp_path / "out")
    [answer] = model.with_delta(delta).decide(rows[:1], type=kind).answers
    own = [probabilities_of(answer)[value] for value in report.replies]
    assert stock.probabilities(report.message.format(**rows[0]), report.replies.values()) == pytest.approx(
        own, abs=0.01
    )
    for incomplete in ("{context}", "Context: {context}", "Question: {question}", " "):
        assert stock.reply(incomplete.format(**rows[0])) == "<|im_end|>"


def test_only_a_users_last_message_is_judged_whatever_its_form(exports):
    tokenizer = AutoTokenizer.from_pretrained(exports / "predicate")

    def prompt(*turns):
        return tokenizer.apply_chat_template([{"role": role, "content": text} for role, text in turns], tokenize=False)

    plain = prompt(("user", "few"))
    assert prompt(("system", "Be kind."), ("user", "a"), ("assistant", "No"), ("user", " few\n")) == plain
    assert prompt(("user", [{"type": "text", "text": "few"}])) == plain
    assert prompt(("user", "few"), ("system", "Be kind.")) == prompt(("user", " "))


def test_an_older_choice_needs_rows_to_show_its_descriptions(fitted, tiny, tmp_path):
    path, rows = fitted["choice"]
    delta = read_delta(path)
    older = delta.revised(probe_scores=(), question=delta.manifest.question.model_copy(update={"descriptions": ()}))
    with pytest.raises(nasa.OptionError, match="whether its options had descriptions"):
        exported(tiny, older, tmp_path / "out", None)
    exported(tiny, older, tmp_path / "out", rows, limit=2)
    assert "few (not many)" in (tmp_path / "out/chat_template.jinja").read_text()


def test_rows_of_another_task_are_refused(fitted, tiny, tmp_path):
    with pytest.raises(nasa.DataError, match="ask another question"):
        exported(tiny, fitted["predicate"][0], tmp_path / "out", [{"question": "Is it long?", "context": "few"}])


def test_a_files_own_question_is_asked_in_place_of_the_fixed_one_that_a_delta_remembers(model, out):
    rows = [{"Body": row["question"], "label": row["label"]} for row in learnable_rows(60)]
    model.align(rows, columns="context=Body,question='Is it few?'", method="readout", keep_unusable=True, out=out)
    verifier = model.with_delta(out)
    [usual] = verifier.decide(rows[:1]).answers
    assert verifier.decide({"question": "Is it few?", "context": rows[0]["Body"]}).answers[0].logit == usual.logit
    [other] = verifier.decide({"question": "Is it long?", "Body": rows[0]["Body"]}).answers
    assert (usual.abstain_reason, other.abstain_reason) == (None, "out_of_domain")


def test_a_layout_is_one_message_and_its_text_stays_text(tiny, tmp_path):
    layout = 'Claim: {claim} {{ 1 + 1 }} "\\" {% raw %}\nSource: {source}\nIs it so?'
    template = nasa.Template(system="Be {{fair}}.", layout=layout, examples=[{"claim": "a", "source": "b", "label": 1}])
    model = nasa.load(tiny, dtype="float32")
    delta = random_readout(model, template=template)
    row = {"claim": "few {{ 2 }}", "source": "words"}
    exported(tiny, delta, tmp_path / "out", [row])
    stock, pieces = Stock(tmp_path / "out"), json.loads((tmp_path / "out/nasa.json").read_text())["chat"]["pieces"]
    message = "".join(row[piece] if n % 2 else piece for n, piece in enumerate(pieces))
    [answer] = model.with_delta(delta).decide([row]).answers
    assert stock.probabilities(message) == pytest.approx([answer.probability], abs=0.002)

    stop = stock.tokenizer.eos_token_id
    assert (stock.ids(f"{message} <|im_end|></s>") == stop).sum() == (stock.ids(message) == stop).sum()


def test_the_card_has_the_licence_the_budget_and_a_request_that_works(copy, tmp_path):
    (copy / "README.md").write_text("---\nlicense: mit\n---\n")
    (copy / "LICENSE").write_text("The terms.")
    budget = Budget(
        max_false_accept=0.1, max_false_reject=0.1, accept_above=1, reject_up_to=-1, no_items=40, yes_items=40
    )
    calibration = Calibration(slope=2, offset=0.5, budget=budget)
    exported(copy, random_readout(nasa.load(copy, dtype="float32"), calibration=calibration), out := tmp_path / "out")
    card = (out / "README.md").read_text()
    assert (yaml.safe_load(card.split("---")[1])["license"], (out / "LICENSE").read_text()) == ("mit", "The terms.")
    assert re.search(r"guard is not in this model.*above\s2\.5000, no if x is -1\.5000", card, re.DOTALL)

    request = json.loads(shlex.split(re.search("^curl .*", card, re.MULTILINE)[0])[-1])
    stated = float(re.search(r"Yes  ([\d.]+)", card)[1])
    assert Stock(out).probabilities(request["messages"][0]["content"]) == pytest.approx([stated], abs=0.002)
    with pytest.raises(nasa.PromptError, match="export of a read-out"):
        nasa.load(out)


@pytest.mark.parametrize("family", ["llama-odd-heads", "qwen2"])
def test_transformers_reads_the_gguf_file_of_a_tuned_delta_as_the_merged_checkpoint(family, tmp_path):
    base = save_tiny(tmp_path / "base", FOLDED[family][0], **FOLDED[family][1])
    model = nasa.load(base, dtype="float32")
    layout = backend_of(model).layout
    delta = delta_of(model.fingerprint, tensors_of(shape=(layout.head_dim, layout.hidden)))
    for format_ in ("merged", "gguf"):
        exported(base, delta, tmp_path / format_, ROWS[:2], format=format_)
    merged, read = Stock(tmp_path / "merged"), Stock(tmp_path / "gguf", gguf_file="model.gguf")
    ids = merged.ids("Is 3 larger than 2?")
    assert torch.equal(read.ids("Is 3 larger than 2?"), ids)
    assert torch.allclose(read.network(ids).logits, merged.network(ids).logits, atol=1e-4)


def test_gguf_refuses_what_llama_cpp_would_compute_in_another_way(variant, tmp_path):
    base = variant("mistral-window")
    with pytest.raises(nasa.ModelError, match="cannot be written as GGUF, since it has a sliding window"):
        exported(base, random_readout(nasa.load(base, dtype="float32")), tmp_path / "out", format="gguf")


class LlamaCpp(Server):
    def __init__(self, weights):
        self._weights = weights

    def command(self):
        return ["llama-server", "--model", self._weights, "--host", "127.0.0.1", "--port", str(self.port)]

    def probe(self):
        try:
            httpx.get(f"http://127.0.0.1:{self.port}/health", trust_env=False).raise_for_status()
        except httpx.HTTPError as error:
            raise ConnectionError from error


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
@pytest.mark.parametrize("family", ["llama", "llama-odd-heads", "qwen2", "qwen3", "smollm3"])
def test_llama_cpp_gives_the_deltas_probabilities(family, tmp_path):
    base = save_tiny(tmp_path / "base", FOLDED[family][0], **FOLDED[family][1])
    model = nasa.load(base, dtype="float32")
    exported(base, delta := random_readout(model), tmp_path / "out", dtype="auto", format="gguf")
    with LlamaCpp(tmp_path / "out/model.gguf") as server:
        served = nasa.load(NAME, tmp_path / "out/nasa.delta", endpoint=f"http://127.0.0.1:{server.port}/v1")
        theirs = [answer.probability for answer in served.decide(ROWS).answers]
    assert theirs == pytest.approx([one.probability for one in model.with_delta(delta).decide(ROWS).answers], abs=0.02)


@pytest.fixture(scope="module")
def exports(fitted, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for kind, (delta, rows) in fitted.items():
        exported(tiny, delta, folder / kind, rows, limit=2)
    return folder


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NASA_ENDPOINT_CACHE", str(tmp_path / "cache"))
    with EndpointServer() as running:
        yield running


@pytest.mark.parametrize("kind", ["predicate", "choice", "score"])
def test_an_endpoint_that_runs_the_export_stands_in_for_the_base(kind, fitted, exports, server, model, tmp_path):
    delta, rows = fitted[kind]
    fresh = [row | {"context": f"7 {row['context']}"} for row in rows[:12]]
    local, remote = model.with_delta(delta), nasa.load(NAME, delta, endpoint=server.run(exports / kind).url)
    for ours, theirs in zip(*(one.decide(fresh, type=kind).answers for one in (local, remote)), strict=True):
        assert probabilities_of(theirs) == pytest.approx(probabilities_of(ours), abs=0.02)

    accuracy = local.score(fresh, type=kind, one_order=True).metrics.accuracy
    result = remote.evaluate(fresh, type=kind)
    assert (result.aligned_calibrated.accuracy, result.verdict) == (accuracy, "unmeasured")
    assert nasa.gate(remote, fresh, type=kind, min_accuracy=accuracy - 0.01).metrics.accuracy == accuracy


def test_an_export_is_found_on_a_server_that_lists_no_tokens_for_an_empty_reply(fitted, tiny, server, tmp_path):
    delta, rows = fitted["predicate"]
    exported(tiny, delta, tmp_path / "out", None, limit=2)
    server.run(tmp_path / "out").fault = lambda one: (
        one.text.endswith("<|im_end|>") and one.reply(200, {"choices": [{}]})
    )
    assert nasa.load(NAME, delta, endpoint=server.url).decide(rows[:1]).answers[0].decision in ("yes", "no")


def test_a_choice_abstains_at_once_when_another_export_takes_the_place_of_its_own(fitted, exports, server):
    delta, rows = fitted["choice"]
    remote = nasa.load(NAME, delta, endpoint=server.run(exports / "choice").url)
    server.run(exports / "score")
    right = server.model
    server.model = lambda text: dict(list(right(text).items())[:1])  # as llama.cpp lists an empty reply
    model = remote._predictor
    [answer] = model.answer_all(
        chunks_for(model, [nasa.Item(**rows[0] | {"choices": tuple(rows[0]["choices"])})], None), silent
    )
    assert answer.abstain_reason == "no_label_word"


def test_only_the_deltas_own_export_is_accepted(fitted, exports, server, tiny, tmp_path, monkeypatch):
    delta, rows = fitted["predicate"]
    whole = read_delta(delta)
    sibling = whole.revised(
        calibration=whole.manifest.calibration.model_copy(update={"offset": whole.manifest.calibration.offset + 0.1})
    )
    exported(tiny, sibling, tmp_path / "sibling", rows, limit=2)
    for other in (tiny, exports / "choice", tmp_path / "sibling"):
        with pytest.raises(nasa.DeltaError, match="does not answer as the export of"):
            nasa.load(NAME, delta, endpoint=server.run(other).url)

    monkeypatch.setenv("NASA_ENDPOINT_CHECK_SECONDS", "0")
    remote = nasa.load(NAME, delta, endpoint=server.run(exports / "predicate").url)
    with pytest.raises(nasa.OptionError, match="Name the delta"):
        remote.with_delta(None).decide(rows[:1])
    with pytest.raises(nasa.OptionError, match="cannot be revised through its export"):
        remote.align(rows, recentre=True, yes_share=0.5, out=tmp_path / "revised")
    right = server.model
    server.model = lambda text: {token: value - (token == "Yes") for token, value in right(text).items()}
    with pytest.raises(nasa.DeltaError, match=r"is 1\.00 away in log-odds"):
        remote.decide(rows[:1])


def test_an_error_budget_abstains_on_the_same_items_through_the_export(tiny, model, server, tmp_path):
    budget = Budget(
        max_false_accept=0.1, max_false_reject=0.1, accept_above=0.5, reject_up_to=-0.5, no_items=40, yes_items=40
    )
    delta = random_readout(model, calibration=Calibration(slope=2, offset=0.5, budget=budget))
    exported(tiny, delta, out := tmp_path / "out")
    with pytest.raises(nasa.DeltaError, match=r"nasa\.delta that `nasa export` wrote"):
        nasa.load(NAME, delta, endpoint=server.run(out).url)
    remote = nasa.load(NAME, out / "nasa.delta", endpoint=server.url)
    ours, theirs = ([one.decision for one in side.decide(ROWS).answers] for side in (model.with_delta(delta), remote))
    assert (theirs, set(ours)) == (ours, {"yes", "no", "abstain"})

    right = server.model
    server.model = lambda text: {token: value - 0.2 * (token == "Yes") for token, value in right(text).items()}
    with pytest.raises(nasa.NasaError, match="answers too differently for it to hold"):
        nasa.load(NAME, out / "nasa.delta", endpoint=server.url)


def test_an_export_of_tuned_heads_is_asked_with_the_bases_tokens(tiny, model, server, tmp_path):
    delta = delta_of(model.fingerprint, calibration=Calibration(slope=0.5, offset=1))
    exported(tiny, delta, out := tmp_path / "out", format="merged")
    network, tokenizer = AutoModelForCausalLM.from_pretrained(out), AutoTokenizer.from_pretrained(out)
    words = [space + word for space in ("", " ") for word in ("Yes", "No", "yes", "no")]

    @torch.no_grad()
    def label_words(text):  # a random model has none of them among its likeliest tokens
        log_probs = (
            network(torch.tensor([tokenizer.encode(text, add_special_tokens=False)])).logits[0, -1].log_softmax(-1)
        )
        return {word: float(log_probs[tokenizer.encode(word, add_special_tokens=False)[0]]) for word in words}

    server.run(out).model = label_words
    remote = nasa.load(NAME, out / "nasa.delta", endpoint=server.url, tokenizer=out)
    ours, theirs = (
        [one.probability for one in side.decide(ROWS).answers] for side in (model.with_delta(delta), remote)
    )
    assert theirs == pytest.approx(ours, abs=1e-3)


def test_the_service_answers_through_an_export(fitted, exports, server, model, tmp_path):
    delta, rows = fitted["predicate"]
    other = fitted["score"][0]
    arguments = ["--model", NAME, "--delta", delta, "--endpoint", server.run(exports / "predicate").url]
    with Service(tmp_path / "home", *arguments) as service:
        http, id_ = service.ready().http, read_delta(delta).id
        assert {one["id"]: one["base"] for one in http.get("/v1/models").json()["data"]}[id_] == NAME
        question = {"type": "predicate", "instructions": rows[0]["question"]}
        request = {"model": id_, "input": rows[0]["context"], "questions": [question]}
        [answer] = http.post("/v1/decisions", json=request).json()["answers"]

        http.post("/v1/deltas", files={"file": other.read_bytes()}).raise_for_status()
        refusals = [http.post("/v1/decisions", json=request | {"model": read_delta(other).id})]
        asked = len(server.requests)
        refusals.append(http.post("/v1/decisions", json=request | {"model": read_delta(other).id}))
    [own] = model.with_delta(delta).decide(rows[:1]).answers
    assert answer["probability"] == pytest.approx(own.probability, abs=0.002)
    assert ([one.status_code for one in refusals], len(server.requests)) == ([404, 404], asked)
