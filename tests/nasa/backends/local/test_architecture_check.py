import shutil

import numpy as np
import pytest
import torch
from transformers import AutoConfig, Gemma3Config, Gemma3ForConditionalGeneration

import nasa
from nasa.core.errors import ModelError, OptionError
from nasa.core.options import ExportOptions, LoadOptions
from nasa.core.runs import silent
from nasa.workflows.export.workflow import export
from nasa.workflows.source import ModelSource
from tests.nasa.backends.local.reference import (
    assert_agree,
    eager,
    prompts_of,
    reference_predictions,
    stored_as,
)
from tests.tiny import QUICK_HARM_CHECK, backend_of, head_outputs, labelled_rows, learnable_rows, save_tiny

EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
OTHERS = {
    "gpt_neox": {},
    "olmo2": {},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.2},
    "granitemoe": EXPERTS | {"logits_scaling": 3.0},
    "cohere": {"logit_scale": 0.5},
    "phi": {},
    # Its window is only in the mask, and is longer than the prompts that the check tries.
    "phimoe": EXPERTS | {"sliding_window": 90},
}
BIDIRECTIONAL = {"llama": {"is_causal": False}, "gemma3_text": {"use_bidirectional_attention": True}, "bert": {}}


def checked(folder):
    return backend_of(nasa.load(folder, dtype="float32"))._engine


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", OTHERS)
def test_another_architecture_that_passes_the_check_equals_eager_attention(tmp_path, kind, stored):
    folder = stored_as(stored, save_tiny(tmp_path / "made", kind, **OTHERS[kind]), tmp_path / "stored")
    prompts = prompts_of(folder)
    assert_agree(checked(folder).predict(prompts, nas=True), reference_predictions(eager(folder), prompts), 1e-3)


@pytest.mark.parametrize("kind", BIDIRECTIONAL)
def test_a_bidirectional_model_is_refused_by_name(tmp_path, kind):
    with pytest.raises(ModelError, match=f"The {kind} architecture is not supported.*bidirectional"):
        checked(save_tiny(tmp_path, kind, **BIDIRECTIONAL[kind]))


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0}),
        ("gemma4", {"use_bidirectional_attention": "vision"}),
        ("mistral3", {}),
        ("gpt_oss", {}),
    ],
    ids=["gemma4_text", "gemma4", "mistral3", "gpt_oss"],
)
def test_a_current_family_is_packed_and_equals_eager_attention(tmp_path, kind, config):
    prompts = prompts_of(save_tiny(tmp_path, kind, **config))
    actual, expected = checked(tmp_path).predict(prompts, nas=True), reference_predictions(eager(tmp_path), prompts)
    assert_agree(actual, expected, 1e-3)
    np.testing.assert_allclose(actual.logit, expected.logit, rtol=0, atol=1e-4)


def test_mistral_3_is_tuned_and_exported_with_its_vision_tower(tmp_path, out):
    folder = save_tiny(tmp_path / "model", "mistral3")
    assert (
        nasa.load(folder)
        .align(learnable_rows(24), out=out, method="joint", heads=2, epochs=1, **QUICK_HARM_CHECK)
        .heads
    )
    source, rows = ModelSource(str(folder), out, None, LoadOptions(dtype="float32")), labelled_rows(2)
    for form in ("peft", "merged"):
        report = export(source, rows, ExportOptions(format=form), silent, out=tmp_path / form)
        assert report.fidelity.max_logit_difference < 1e-4


def test_gemma_4_gives_read_outs_over_heads_of_two_sizes_and_says_why_it_cannot_be_tuned(tmp_path, out):
    model = nasa.load(save_tiny(tmp_path / "model", "gemma4_text"), dtype="float32")
    backend = backend_of(model)
    _, heads = head_outputs(backend, prompts_of(tmp_path / "model"), range(2, 4))
    assert np.count_nonzero(heads[0], axis=1).tolist() == [4 * 8, 4 * 16]
    model.align(labelled_rows(24), out=out, method="readout", keep_unusable=True)
    assert model.with_delta(out).decide(labelled_rows(1)).answers[0].out_of_domain is False
    with pytest.raises(OptionError, match=r"cannot be tuned\. Its heads differ in size"):
        model.align(labelled_rows(24), out=tmp_path / "joint.safetensors", method="joint")


def test_the_text_model_inside_a_vision_model_equals_eager_attention(variant, tmp_path):
    shutil.copytree(variant("gemma3-window"), tmp_path, dirs_exist_ok=True)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = Gemma3Config(
        text_config=AutoConfig.from_pretrained(tmp_path, final_logit_softcapping=1.5),
        vision_config=vision,
        mm_tokens_per_image=4,
    )
    Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path)
    prompts = prompts_of(tmp_path)
    assert_agree(checked(tmp_path).predict(prompts, nas=True), reference_predictions(eager(tmp_path), prompts), 1e-3)
