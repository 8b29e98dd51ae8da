import shutil

import pytest
import torch
from transformers import AutoConfig, Gemma3Config, Gemma3ForConditionalGeneration

from nasa.backends.local.architecture_check import check_architecture
from nasa.core.errors import ModelError
from tests.nasa.backends.local.reference import (
    assert_agree,
    eager,
    engine_of,
    prompter_of,
    prompts_of,
    reference_predictions,
    stored_as,
)
from tests.tiny import save_tiny

EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
OTHERS = {
    "gpt_neox": {},
    "olmo2": {},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.2},
    "cohere": {"logit_scale": 0.5},
    "phi": {},
    # Its window is only in the mask, and is longer than the prompts that the check tries.
    "phimoe": EXPERTS | {"sliding_window": 90},
}
UNPACKABLE = {
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},
    "gpt_oss": EXPERTS | {"head_dim": 8},
    "bloom": {},
    "llama": {"is_causal": False},
    "mamba": {},
    "gemma3_text": {"use_bidirectional_attention": True},
    "llama4_text": EXPERTS | {"head_dim": 8, "intermediate_size_mlp": 64, "attention_chunk_size": 90},
}


def checked(folder, dtype="float32"):
    engine = engine_of(folder, dtype)
    check_architecture(engine, prompter_of(folder))
    return engine


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", OTHERS)
def test_another_architecture_that_passes_the_check_equals_eager_attention(tmp_path, kind, stored):
    folder = stored_as(stored, save_tiny(tmp_path / "made", kind, **OTHERS[kind]), tmp_path / "stored")
    prompts = prompts_of(folder)
    assert_agree(checked(folder).predict(prompts, nas=True), reference_predictions(eager(folder), prompts), 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", UNPACKABLE)
def test_an_architecture_that_packing_breaks_is_refused_by_name(tmp_path, kind, dtype):
    save_tiny(tmp_path, kind, **UNPACKABLE[kind])
    with pytest.raises(ModelError, match=f"The {kind} architecture is not supported"):
        checked(tmp_path, dtype)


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
