"""What the GPU path does that can be checked without a GPU."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from accelerate import dispatch_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, LlamaConfig

from nasa.alignment.examples import Examples
from nasa.alignment.heads import effects
from nasa.alignment.trainer import backpropagate
from nasa.data.dataset import gather
from nasa.delta.parts import Part
from nasa.engine import devices, fused
from nasa.engine.engine import Engine
from nasa.engine.shortcut import Shortcut
from nasa.errors import ModelError
from nasa.progress import silent
from tests.nasa.engine.plain import ITEMS, assert_agree, engine_of, prompter_of, prompts_of, random_edits
from tests.tiny import labelled_rows

GIB = 2**30
PARTS = [Part(1, "q", 1), Part(1, "k", 0), Part(2, "q", 3)]
DENSE = ["llama", "mistral-window", "qwen3", "gemma2-caps-window", "gemma3-window", "phi3"]


def plain_varlen(q, k, v, q_bounds, k_bounds, longest_q, longest_k, *, scale, window_size, enable_gqa):
    """What FlashAttention documents: each sequence alone, with its last query lined up with its last key."""
    assert (q_bounds.dtype, q_bounds.diff().max(), k_bounds.diff().max()) == (torch.int32, longest_q, longest_k)
    outputs, (left, right) = [], window_size
    for rows, columns in zip(pairwise(q_bounds), pairwise(k_bounds), strict=True):
        parts = [part[slice(*span)].transpose(0, 1) for part, span in ((q, rows), (k, columns), (v, columns))]
        back = torch.arange(rows[0] - rows[1], 0)[:, None] - torch.arange(columns[0] - columns[1], 0)
        seen = (back >= -right) & ((back <= left) | (left < 0))
        mixed = torch.nn.functional.scaled_dot_product_attention(*parts, seen, scale=scale, enable_gqa=enable_gqa)
        outputs.append(mixed.transpose(0, 1))
    return torch.cat(outputs)


@pytest.fixture
def through_fused(monkeypatch):
    monkeypatch.setattr(fused, "fits", lambda q, v, scoring: not scoring.cap)


def gradients(engine, model, shortcut=None):
    edits, prompts = random_edits(engine, PARTS), prompts_of(model)
    for tensor in edits.tensors.values():
        tensor.requires_grad_()
    if shortcut:
        engine.fill(shortcut, prompts)
    backpropagate(engine, Examples(ITEMS, prompts), np.ones(len(ITEMS)), edits, shortcut)
    return torch.stack([tensor.grad for tensor in edits.tensors.values()])


@pytest.mark.parametrize("most_keys", [100, 2**16])
@pytest.mark.parametrize("name", ["llama", "mistral-window", "gpt2"])
def test_sequences_for_the_fused_kernel_give_the_blocks_answers(variant, name, most_keys, monkeypatch, request):
    model = variant(name)
    expected, slopes = engine_of(model).read(prompts_of(model), nas=True), gradients(engine_of(model), model)
    request.getfixturevalue("through_fused")
    monkeypatch.setattr(fused, "varlen_attn", plain_varlen)
    monkeypatch.setattr(fused, "_MOST_KEYS", most_keys)
    assert_agree(engine_of(model).read(prompts_of(model), nas=True), expected, 1e-4)
    torch.testing.assert_close(gradients(engine_of(model), model), slopes, rtol=1e-3, atol=1e-4)


def test_a_kernel_that_is_missing_or_wrong_is_not_used(monkeypatch):
    def agrees():
        return fused.agrees.__wrapped__(torch.device("cpu"), torch.float32)

    with pytest.warns(UserWarning, match="slower path"):
        assert not agrees()
    monkeypatch.setattr(fused, "varlen_attn", lambda *given, **named: plain_varlen(*given, **named).flip(0))
    with pytest.warns(UserWarning, match="slower path"):
        assert not agrees()
    monkeypatch.setattr(fused, "varlen_attn", plain_varlen)
    assert agrees()


class Crossings(TorchDispatchMode):
    """Notes each operation that takes a tensor from the host. One that reads a meta tensor's values fails by itself."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(isinstance(own, torch.Tensor) and own.is_cpu and own.ndim for own in tree_leaves((args, kwargs))):
            self.seen.append(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("kernel", ["blocks", "fused"])
@pytest.mark.parametrize("name", DENSE)
def test_no_layer_waits_for_the_host_and_later_ones_take_no_tensor_from_it(variant, name, kernel, request):
    loaded, prompts = engine_of(variant(name), "bfloat16").loaded, prompts_of(variant(name))
    engine = Engine(replace(loaded, device=devices.place(loaded.network, torch.device("meta"))))
    if kernel == "fused":
        request.getfixturevalue("through_fused")
    crossings, counts = Crossings(), []
    engine.anatomy.layers[-1].register_forward_pre_hook(lambda *_: counts.append(len(crossings.seen)))
    engine.anatomy.layers[-1].register_forward_hook(lambda *_: counts.append(len(crossings.seen)))
    batch, edits = next(engine.packs(prompts, 1024)), random_edits(engine, PARTS, "a")
    with torch.no_grad(), crossings:
        states, attended = engine._run(prompts, batch, edits, None, nas=True)
    assert counts[-2] == counts[-1], crossings.seen
    assert {own.device.type for own in (states, *attended.nas.values())} == {"meta"}


@pytest.mark.parametrize("shortcut", [False, True])
def test_recomputing_layers_gives_the_same_gradients_and_keeps_less(each_family, shortcut):
    def run(kept):
        engine, sizes = engine_of(each_family), []
        engine.room = replace(engine.room, kept=kept)
        with torch.autograd.graph.saved_tensors_hooks(lambda own: sizes.append(own.nbytes) or own, lambda own: own):
            return gradients(engine, each_family, Shortcut(1) if shortcut else None), sum(sizes)

    (found, few), (expected, many) = run(0), run(10**6)
    torch.testing.assert_close(found, expected)
    assert few < 0.7 * many


def test_the_hooks_that_spread_a_model_survive_shortcuts_and_recomputing(tiny):
    plain, loaded = engine_of(tiny), engine_of(tiny).loaded
    names = ["lm_head", *(f"model.{name}" for name in ("embed_tokens", "norm", "layers.0", "layers.1", "layers.2"))]
    dispatch_model(loaded.network, dict.fromkeys([*names, "model.rotary_emb"], "cpu"), force_hooks=True)
    engine, before = Engine(loaded), [vars(layer)["forward"] for layer in loaded.network.model.layers]
    engine.room = replace(engine.room, kept=0)
    torch.testing.assert_close(gradients(engine, tiny, Shortcut(1)), gradients(plain, tiny))
    assert [vars(layer)["forward"] for layer in engine.anatomy.layers] == before
    assert_agree(engine.read(prompts_of(tiny), nas=True), plain.read(prompts_of(tiny), nas=True), 1e-5)


@pytest.fixture(scope="module")
def seventy_billion():
    shape = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8}
    with torch.device("meta"):
        config = LlamaConfig(**shape, num_hidden_layers=80, vocab_size=128256)
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def test_a_model_takes_the_emptiest_card_or_is_spread_evenly_in_whole_layers(seventy_billion):
    assert devices.device_map(seventy_billion, {0: 100 * GIB, 1: 180 * GIB}) == {"": 1}
    found = devices.device_map(seventy_billion, dict.fromkeys(range(4), 79 * GIB))
    cards = [found[f"model.layers.{layer}"] for layer in range(80)]
    assert cards == sorted(cards)
    assert all(17 <= cards.count(card) <= 23 for card in range(4))


def test_a_model_that_no_cards_hold_is_refused_with_the_sizes(seventy_billion):
    with pytest.raises(ModelError, match=r"take 131\.4 GiB, and the 2 visible cards have 80\.0 GiB free"):
        devices.device_map(seventy_billion, {0: 40 * GIB, 1: 40 * GIB})


def test_packs_follow_a_cards_free_memory(seventy_billion, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    rooms = []
    for free in (0, 4 * GIB, 60 * GIB):
        monkeypatch.setattr(devices, "_free", lambda card, free=free: free)
        rooms.append(devices.room_for(seventy_billion, torch.bfloat16))
    assert 256 == rooms[0].pack < rooms[1].pack < rooms[2].pack == 16384
    assert rooms[0].kept < rooms[1].kept < rooms[2].kept


def test_tuning_that_runs_out_of_memory_goes_on_with_recomputed_layers(tiny):
    engine = engine_of(tiny)

    def refuse(*_):
        if engine.room.kept:
            raise torch.OutOfMemoryError

    engine.anatomy.layers[2].register_forward_pre_hook(refuse)
    torch.testing.assert_close(gradients(engine, tiny), gradients(engine_of(tiny), tiny), rtol=1e-3, atol=1e-4)


def test_effects_taken_a_layer_at_a_time_are_the_same(tiny, monkeypatch):
    engine = engine_of(tiny)
    train = Examples.of(gather(labelled_rows(8)).items, prompter_of(tiny))
    whole = effects(engine, train, np.random.default_rng(0), silent)
    monkeypatch.setattr("nasa.alignment.heads._MOST_WEIGHTS", 1)
    np.testing.assert_allclose(effects(engine, train, np.random.default_rng(0), silent), whole, rtol=1e-4)
