from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import pytest
import torch

import nasa
from nasa.backends.base import Capability
from nasa.core.errors import OptionError
from nasa.core.runs import cancellable
from tests.nasa.backends.local.reference import ITEMS, eager, log_odds, stored_as
from tests.nasa.backends.local.test_whole_words import TWO, plain_probability
from tests.tiny import backend_of, configure, head_outputs, labelled_rows, save_tiny

CAUSES = {
    "qwen3_5": ({}, "its linear attention layers"),
    "qwen3_5_moe_text": ({}, "its linear attention layers"),
    "llama4": ({}, "its chunked attention layers"),
    "llama4_text": ({}, "its chunked attention layers"),
    "lfm2": ({"layer_types": ["conv", "full_attention", "conv"]}, "its conv layers"),
    "mamba": ({"num_attention_heads": None, "state_size": 2}, "it has no attention heads"),
    "bloom": ({}, "packed prompts do not give the answers"),
}


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("hybrid"), "qwen3_5_text")
    return folder, nasa.load(folder, dtype="float32")


@pytest.mark.filterwarnings("ignore:Casting complex values")  # Llama 4's RoPE table, which is not stored
@pytest.mark.parametrize("kind", CAUSES)
@torch.no_grad()
def test_an_architecture_that_cannot_be_packed_gives_the_logits_of_plain_transformers(tmp_path, kind):
    config, cause = CAUSES[kind]
    folder = stored_as(torch.bfloat16, save_tiny(tmp_path / "made", kind, **config), tmp_path / "stored")
    backend, network = backend_of(nasa.load(folder, dtype="float32")), eager(folder)
    prompts = backend.encode([ITEMS[0], ITEMS[5], nasa.Item("Is tea cold?")])
    actual, heads = head_outputs(backend, prompts, range(1, 3))
    logits = [network(torch.tensor([prompt.input_ids]), use_cache=False).logits[0, -1] for prompt in prompts]
    labels = [*prompts[0].yes_ids, *prompts[0].no_ids]
    np.testing.assert_allclose(actual.logit, [log_odds(row, prompts[0]) for row in logits], atol=1e-4, rtol=0)
    np.testing.assert_allclose(actual.label_mass, [row.softmax(0)[labels].sum() for row in logits], rtol=1e-3)
    np.testing.assert_allclose(heads[2], head_outputs(backend, prompts[2:], range(1, 3))[1][0], atol=1e-4)
    assert np.ptp(heads, axis=0).any(axis=1).all()
    assert cause in backend.unavailable[Capability.NAS]


@torch.no_grad()
def test_llama_4_with_no_chunk_size_attends_to_the_whole_prompt(tmp_path):
    """Llama Guard 4 is published so, and transformers itself fails on it."""
    folder = save_tiny(tmp_path, "llama4_text", attention_chunk_size=512, moe_layers=[])
    network = eager(folder)
    configure(folder / "config.json", attention_chunk_size=None)
    backend = backend_of(nasa.load(folder, dtype="float32"))
    [prompt] = backend.encode(ITEMS[:1])
    expected = log_odds(network(torch.tensor([prompt.input_ids]), use_cache=False).logits[0, -1], prompt)
    assert backend.predict([prompt]).logit[0] == pytest.approx(float(expected), abs=1e-4)


@torch.no_grad()
def test_whole_words_are_scored_and_layers_are_read_at_the_prompts_last_token(hybrid):
    backend, network = backend_of(hybrid[1]), eager(hybrid[0])
    prompt = replace(backend.encode(ITEMS[:1])[0], spellings=TWO)
    actual, layers = head_outputs(backend, [prompt], range(2))
    expected = [sum(plain_probability(network, prompt, ids) for ids in label) for label in TWO]
    np.testing.assert_allclose(actual.log_probs[0], np.log(expected), atol=1e-4)
    states = network(torch.tensor([prompt.input_ids]), output_hidden_states=True).hidden_states
    np.testing.assert_allclose(layers[0], torch.cat(states[1:3])[:, -1], atol=1e-4)
    stopped, early = head_outputs(backend, [prompt], range(2), stop_early=True)
    assert (np.isnan(stopped.logit[0]), np.array_equal(early, layers)) == (True, True)


def test_a_batch_keeps_to_the_budget_and_gets_logits_only_for_its_last_tokens(hybrid, monkeypatch):
    backend, shapes = backend_of(hybrid[1]), []
    engine, prompts = backend._engine, backend.encode(ITEMS[:1] * 5)
    monkeypatch.setattr(engine, "token_budget", replace(engine.token_budget, pack=2 * len(prompts[0].input_ids)))
    with engine.loaded.network.lm_head.register_forward_hook(lambda _, __, logits: shapes.append(logits.shape[:2])):
        backend.predict(prompts)
    assert shapes == [(2, 1), (2, 1), (1, 1)]


def test_a_cancelled_pass_stops_at_the_next_layer(hybrid):
    backend, finished = backend_of(hybrid[1]), []
    with (
        backend.layout.layers[0].register_forward_hook(lambda *_: finished.append(0)),
        backend.layout.layers[1].register_forward_hook(lambda *_: finished.append(1)),
        cancellable(lambda: bool(finished)),
        pytest.raises(CancelledError),
    ):
        backend.predict(backend.encode(ITEMS[:1]))
    assert finished == [0]


@pytest.mark.parametrize("method", ["calibrate", "readout"])
def test_methods_that_tune_no_head_work_and_bring_a_guard(hybrid, out, method):
    hybrid[1].align(labelled_rows(20), out=out, method=method, keep_unusable=True)
    assert hybrid[1].with_delta(out).decide(labelled_rows(1)).answers[0].out_of_domain is False


def test_head_tuning_is_refused_with_the_reason(hybrid, out):
    with pytest.raises(OptionError, match=r"be tuned.*qwen3_5_text.*linear attention layers cannot take packed"):
        hybrid[1].align(labelled_rows(20), out=out, method="joint")
