"""Exports are read here by stock transformers and peft, and by nothing of this project."""

import json
import math

import numpy as np
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import nasa
from nasa.core.heads import Head
from nasa.core.options import ExportOptions, LoadOptions
from nasa.core.runs import silent
from nasa.delta.file import write_delta
from nasa.reports.html import render
from nasa.stats.calibration import Calibration
from nasa.workflows.export.workflow import export
from nasa.workflows.source import ModelSource
from tests.nasa.delta.factories import delta_of
from tests.tiny import backend_of, save_tiny

ROWS = [
    {"question": "Is 3 larger than 2?"},
    {"question": "What is it?", "context": "A long way {round}.", "candidate": "few"},
]
HEADS = [Head(0, 1), Head(0, 2), Head(2, 3)]


@pytest.fixture
def exported(tmp_path):
    """Exports a random delta of a base. Gives the report, and the delta's own answers."""

    def run(base, dtype="float32", heads=HEADS, rows=ROWS, template=None, **form):
        model, random = nasa.load(base, dtype=dtype, template=template), np.random.default_rng(0)
        layout = backend_of(model).layout
        parts = sorted({part for head in heads for part in layout.parts(head)})
        tensors = {part: random.normal(0, 0.2, (layout.head_dim, layout.hidden)).astype("f4") for part in parts}
        fitted = {"calibration": Calibration(slope=0.5, offset=1), "template": backend_of(model).template}
        delta = delta_of(model.fingerprint, tensors, **fitted)
        write_delta(delta, tmp_path / "delta")
        source = ModelSource(str(base), tmp_path / "delta", None, LoadOptions(dtype=dtype))
        report = export(source, rows, ExportOptions(**form), silent, out=tmp_path / "out")
        answers = model.with_delta(delta).decide(rows).answers
        assert (
            not heads
            or max(abs(a.logit - b.logit) for a, b in zip(answers, model.decide(rows).answers, strict=True)) > 0.01
        )
        return report, answers

    return run


@torch.no_grad()
def stock_answer(network, tokenizer, folder, row):
    """The logit and the probability, from `nasa.json` alone."""
    config = json.loads((folder / "nasa.json").read_text())
    layout, fitted = config["prompt"], config["calibration"]
    assert config["format_version"] == 2
    assert not config.keys() & {"pieces", "spellings", "chunk"}
    body = "".join(layout[name].format(**row) for name in ("context", "question", "candidate") if name in row)
    ids = tokenizer(layout["prefix"] + body + layout["suffix"], add_special_tokens=False, return_tensors="pt").input_ids
    logits = network(ids).logits[0, -1]
    logit = float(logits[config["yes_ids"]].logsumexp(0) - logits[config["no_ids"]].logsumexp(0))
    return logit, 1 / (1 + math.exp(-fitted["slope"] * logit - fitted["offset"]))


@pytest.mark.parametrize("form", ["peft", "merged"])
def test_stock_libraries_give_the_deltas_answers(each_family, form, exported, tmp_path):
    (report, answers), out = exported(each_family, format=form), tmp_path / "out"
    folder = out if form == "merged" else each_family
    network = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    network = (PeftModel.from_pretrained(network, out) if form == "peft" else network).eval()
    for row, answer in zip(ROWS, answers, strict=True):
        actual = stock_answer(network, AutoTokenizer.from_pretrained(folder), out, row)
        assert actual == pytest.approx((answer.logit, answer.probability), abs=1e-4)
    assert report.fidelity.max_logit_difference < 1e-4


@pytest.mark.parametrize("layout", [None, "Claim: {claim} {{x}}\nSource: {source}"])
@torch.no_grad()
def test_a_layout_and_label_words_of_several_tokens_can_be_served_from_the_file_alone(
    tiny, exported, tmp_path, layout, any_label_mass
):
    row, out = {"question": "Is it {source}?", "claim": "Is it {source}?", "source": "few"}, tmp_path / "out"
    words = {"yes": "Compliant", "no": "Noncompliant"}
    template = nasa.Template(system="Be fair.", layout=layout, examples=[row | {"label": "no"}], **words)
    report, [answer] = exported(tiny, rows=[row], template=template, format="merged")
    config = json.loads((out / "nasa.json").read_text())
    network, tokenizer = AutoModelForCausalLM.from_pretrained(out), AutoTokenizer.from_pretrained(out)

    def logit(values):
        pieces = config.get("pieces") or [
            config["prompt"]["prefix"] + "Question: ",
            "question",
            config["prompt"]["suffix"],
        ]
        text = "".join(values[piece] if index % 2 else piece for index, piece in enumerate(pieces))
        ids = tokenizer.encode(text, add_special_tokens=False)

        def log_probability(word):
            log_probs = network(torch.tensor([ids + word])).logits[0, len(ids) - 1 : -1].log_softmax(-1)
            return log_probs[range(len(word)), word].sum()

        yes, no = (torch.stack([*map(log_probability, label)]).logsumexp(0) for label in config["spellings"])
        return float(yes - no)

    assert (config["format_version"], config["prompt"] is None) == (2, layout is not None)
    assert logit(row) == pytest.approx(answer.logit, abs=1e-4)
    assert report.fidelity.max_logit_difference < 1e-4
    if layout:
        assert logit(config["example"]["fields"]) == pytest.approx(config["example"]["logit"], abs=1e-4)


def test_an_exact_adapter_selects_rows_at_one_rank(tiny, exported, tmp_path):
    report, _ = exported(tiny)
    config = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert config["r"] == config["lora_alpha"] == report.rank == report.exact_rank == 16
    tensors = load_file(tmp_path / "out/adapter_model.safetensors")
    assert all(set(tensor.unique().tolist()) == {0, 1} for name, tensor in tensors.items() if "lora_B" in name)
    assert report.warnings == ()
    assert "rank 16, which is exact" in render(report)


def test_a_lower_rank_is_the_best_of_its_kind_and_says_what_it_costs(tiny, exported, tmp_path):
    report, _ = exported(tiny, rank=2)
    tensors, name = load_file(tmp_path / "out/adapter_model.safetensors"), "base_model.model.model.layers.2.self_attn"
    cut = tensors[f"{name}.q_proj.lora_B.weight"] @ tensors[f"{name}.q_proj.lora_A.weight"]
    whole = load_file(tmp_path / "delta")["layers.2.q.3"]
    assert torch.isclose(torch.linalg.norm(cut[24:] - whole), torch.linalg.svdvals(whole)[2:].norm())
    assert not cut[:24].any()
    assert report.fidelity.max_probability_difference > 0.01
    assert "--rank 16 is exact" in report.warnings[0]


def test_the_rank_that_vllm_needs_is_stated(tiny, exported):
    report, _ = exported(tiny, heads=[Head(0, head) for head in range(3)])
    assert (report.rank, report.notes[-1]) == (24, "Start vLLM with --max-lora-rank 32.")


def test_merging_into_bfloat16_measures_the_rounding(tiny, exported):
    report, _ = exported(tiny, dtype="bfloat16", format="merged")
    assert report.dtype == "bfloat16"
    assert 1e-3 < report.fidelity.max_logit_difference < 0.5


def test_a_delta_with_no_heads_exports_its_calibration(tiny, exported):
    report, _ = exported(tiny, heads=[])
    assert report.fidelity.max_logit_difference < 1e-4
    assert "tunes no head" in " ".join(report.notes)


def test_a_folder_that_holds_something_is_left_alone(tiny, exported, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine").write_text("kept")
    with pytest.raises(nasa.OptionError, match="not empty"):
        exported(tiny)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_a_failed_export_leaves_nothing(tmp_path):
    write_delta(delta_of(), tmp_path / "delta")
    source = ModelSource(str(save_tiny(tmp_path / "base")), tmp_path / "delta", None, LoadOptions())
    with pytest.raises(nasa.DeltaError, match="fingerprint"):
        export(source, ROWS, ExportOptions(), silent, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_adapter_has_factors_for_all_that_sglang_stacks(tiny, exported, tmp_path):
    exported(tiny)
    names = {tuple(name.split(".")[4:8]) for name in load_file(tmp_path / "out/adapter_model.safetensors")}
    assert names == {
        (layer, "self_attn", f"{kind}_proj", f"lora_{x}") for layer in "02" for kind in "qkv" for x in "AB"
    }


def test_a_merged_checkpoint_keeps_what_converters_read(copy, exported, tmp_path):
    config = json.loads((copy / "config.json").read_text())
    del config["rope_parameters"]
    older = {"rope_theta": 500.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}
    (copy / "config.json").write_text(json.dumps(config | older))
    (copy / "tokenizer.model").write_bytes(b"pieces")
    exported(copy, format="merged")
    assert json.loads((tmp_path / "out/config.json").read_text()).items() >= older.items()
    assert (tmp_path / "out/tokenizer.model").read_bytes() == b"pieces"


def test_the_example_of_a_layout_has_the_texts_that_its_tokens_hold(tiny, exported, tmp_path):
    exported(tiny, rows=ROWS[1:], template="grounding")
    example = json.loads((tmp_path / "out/nasa.json").read_text())["example"]
    assert example["fields"] == {"context": example["context"], "candidate": example["candidate"]}
    text = AutoTokenizer.from_pretrained(tiny).decode(example["input_ids"])
    assert "Source: {context}\nResponse: {candidate}\n".format(**example) in text


def test_a_delta_that_was_calibrated_in_int8_is_refused(tmp_path):
    source = ModelSource("owner/base", delta_of(dtype="int8"), None, LoadOptions())
    with pytest.raises(nasa.OptionError, match="calibrated in int8"):
        export(source, ROWS, ExportOptions(), silent, out=tmp_path / "out")
