import shutil

import pytest
import torch
from torch import nn

from nasa.engine.widen import widen
from tests.nasa.engine.plain import assert_agree, eager, engine_of, prompts_of, read_plainly


def stored_as(dtype, source, folder):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    eager(source).to(dtype).save_pretrained(folder)
    return folder


def test_a_bfloat16_checkpoint_run_in_float32_equals_one_loaded_in_float32(each_architecture, tmp_path):
    prompts = prompts_of(stored_as(torch.bfloat16, each_architecture, tmp_path))
    assert_agree(engine_of(tmp_path).read(prompts, nas=True), read_plainly(eager(tmp_path), prompts), 1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_linear_weights_stay_in_their_stored_type(tiny, tmp_path, dtype):
    engine, prompts = engine_of(stored_as(dtype, tiny, tmp_path)), prompts_of(tiny)
    assert {module.weight.dtype for module in engine.loaded.network.modules() if isinstance(module, nn.Linear)} == {
        dtype
    }
    assert_agree(engine.read(prompts, nas=True), read_plainly(eager(tmp_path), prompts), 1e-3)


@pytest.mark.parametrize("tokens", [1, 130])
def test_a_weight_of_several_blocks_gives_the_plain_product_and_gradient(tokens, monkeypatch):
    monkeypatch.setattr("nasa.engine.widen._BLOCK", 2**20)
    torch.manual_seed(0)
    layer = nn.Linear(2048, 2100).bfloat16().requires_grad_(False)
    inputs, slope = torch.randn(1, tokens, 2048, requires_grad=True), torch.randn(1, tokens, 2100)
    expected = nn.functional.linear(inputs, layer.weight.float(), layer.bias.float())
    widen(layer)
    found = layer(inputs)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, inputs, slope), torch.autograd.grad(expected, inputs, slope))
