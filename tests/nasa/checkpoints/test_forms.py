"""Checkpoints in the forms that compilers, classifiers and the publishers of current families give them."""

import base64
import json
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels

import nasa
from nasa.backends.local.export import merged as merged_network
from nasa.backends.local.export import save_checkpoint
from nasa.checkpoints.checkpoint import ADAPTER_CONFIG, ADAPTER_WEIGHTS, find_checkpoint
from nasa.checkpoints.loading import load_tokenizer, read_network
from nasa.core.errors import ModelError
from tests.nasa.backends.local.reference import eager
from tests.tiny import CHAT_TEMPLATE, configure, labelled_rows, save_tiny

IDS = torch.arange(5, 25)[None]


def write_merged(base, tensors, dtype, folder):
    save_checkpoint(merged_network(base, tensors, dtype), load_tokenizer(base), base, folder)


def rewrite(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(change(tensors), path, {"format": "pt"})


def renamed(old, new):
    return lambda tensors: {name.replace(old, new, 1): tensor for name, tensor in tensors.items()}


def logits_of(folder):
    return read_network(find_checkpoint(str(folder)), torch.float32)(IDS).logits


def save_adapter(base, folder):
    settings = LoraConfig(r=2, target_modules=r".*layers\.\d\.self_attn\.q_proj", init_lora_weights=False)
    adapted = get_peft_model(eager(base), settings)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted(IDS).logits.detach()


@pytest.fixture(scope="module")
def multimodal(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("multimodal"), "qwen3_5")


@pytest.mark.parametrize(("old", "new"), [("", "_orig_mod."), (".self_attn", "._orig_mod.self_attn")])
def test_a_compiled_checkpoint_is_the_same_model_and_exports_plain_names(model, tiny, copy, tmp_path, old, new):
    rewrite(copy / "model.safetensors", renamed(old, new))
    loaded, rows = nasa.load(copy, dtype="float32"), labelled_rows(2)
    assert (loaded.fingerprint, loaded.decide(rows).answers) == (model.fingerprint, model.decide(rows).answers)
    write_merged(find_checkpoint(str(copy)), {}, "auto", tmp_path / "merged")
    assert load_file(tmp_path / "merged/model.safetensors").keys() == load_file(tiny / "model.safetensors").keys()


def test_an_adapter_of_a_compiled_multimodal_model_is_merged(multimodal, tmp_path):
    expected = save_adapter(multimodal, tmp_path)
    rewrite(tmp_path / ADAPTER_WEIGHTS, renamed("", "_orig_mod."))
    torch.testing.assert_close(logits_of(tmp_path), expected, atol=1e-4, rtol=0)


def test_a_classifier_is_refused_by_its_class_its_task_or_its_head(tiny, copy, tmp_path):
    rewrite(copy / "model.safetensors", lambda tensors: tensors | {"score.weight": torch.zeros(2, 32)})
    with pytest.raises(ModelError, match=r"sequence-classification checkpoint \(it has score\.weight\)"):
        nasa.load(copy)
    configure(copy / "config.json", architectures=["LlamaForSequenceClassification"])
    with pytest.raises(ModelError, match=r"sequence-classification checkpoint \(LlamaForSequenceClassification\)"):
        find_checkpoint(str(copy))
    (tmp_path / ADAPTER_CONFIG).write_text(json.dumps({"task_type": "SEQ_CLS", "base_model_name_or_path": str(tiny)}))
    with pytest.raises(ModelError, match=r"sequence-classification checkpoint \(an adapter for SEQ_CLS\)"):
        find_checkpoint(str(tmp_path))


def test_a_merged_multimodal_export_keeps_its_vision_tower_and_processor_files(multimodal, tmp_path):
    source, merged = shutil.copytree(multimodal, tmp_path / "source"), tmp_path / "merged"
    names = ["preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"]
    for name in names:
        (source / name).write_text(json.dumps({"name": name}))
    write_merged(find_checkpoint(str(source)), {}, "auto", merged)
    assert [json.loads((merged / name).read_text())["name"] for name in names] == names
    torch.testing.assert_close(load_file(merged / "model.safetensors"), load_file(source / "model.safetensors"))


def test_mxfp4_experts_are_unpacked_exactly_and_no_kernel_is_fetched(tmp_path, monkeypatch):
    plain = save_tiny(tmp_path / "plain", "gpt_oss")
    packed, rng = shutil.copytree(plain, tmp_path / "packed"), torch.Generator().manual_seed(0)
    values = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
    weights, stored = load_file(plain / "model.safetensors"), load_file(packed / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = stored.pop(name).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), generator=rng)
        powers = torch.randint(-5, -2, (experts, outputs, inputs // 32), generator=rng)
        weights[name] = (values[codes] * 2.0 ** powers[..., None]).flatten(2).mT.contiguous()
        stored[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        stored[f"{name}_scales"] = (powers + 127).to(torch.uint8)
    for folder, tensors in ((plain, weights), (packed, stored)):
        rewrite(folder / "model.safetensors", lambda _, tensors=tensors: {k: v.clone() for k, v in tensors.items()})
    kernels = {"attn_implementation": "kernels-community/vllm-flash-attn3", "experts_implementation": "sonicmoe"}
    configure(packed / "config.json", quantization_config={"quant_method": "mxfp4"}, **kernels)
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", lambda name, **_: pytest.fail(f"{name} was fetched"))

    network = read_network(find_checkpoint(str(packed)), torch.float32)
    assert not network.use_kernels
    torch.testing.assert_close(network(IDS).logits, logits_of(plain), atol=1e-5, rtol=0)
    write_merged(find_checkpoint(str(packed)), {}, "float32", tmp_path / "merged")
    torch.testing.assert_close(load_file(tmp_path / "merged/model.safetensors"), load_file(plain / "model.safetensors"))


def test_a_chat_template_that_only_the_processor_has_is_used(copy):
    (copy / "chat_template.jinja").unlink()
    (copy / "chat_template.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    assert load_tokenizer(find_checkpoint(str(copy))).chat_template == CHAT_TEMPLATE


def test_mistrals_own_tokenizer_file_is_read_with_its_chat_format(copy):
    for path in [*copy.glob("tokenizer*"), copy / "chat_template.jinja"]:
        path.unlink()
    controls = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<pad>"]
    pieces = [*(bytes([byte]) for byte in range(256)), b"No"]
    tekken = {
        "config": {"pattern": r"\w+|\W", "default_vocab_size": 263, "default_num_special_tokens": 6, "version": "v11"},
        "vocab": [{"rank": n, "token_bytes": base64.b64encode(piece).decode()} for n, piece in enumerate(pieces)],
        "special_tokens": [{"rank": n, "token_str": text, "is_control": True} for n, text in enumerate(controls)],
    }
    (copy / "tekken.json").write_text(json.dumps(tekken))
    tokenizer = load_tokenizer(find_checkpoint(str(copy)))
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "No?"}], add_generation_prompt=True)["input_ids"]
    np.testing.assert_array_equal(ids, [1, 3, 262, 6 + ord("?"), 4])
