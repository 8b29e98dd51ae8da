"""The tests that need a GPU. `scripts/gpu` runs them."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.special import expit

import nasa
from nasa.backends.local import attention, devices
from nasa.core.heads import HeadSlice
from tests.nasa.backends.local.reference import assert_agree, engine_of, gradients, prompts_of, random_edits
from tests.nasa.conftest import FAMILIES, VARIANTS
from tests.tiny import NO_HARM_LIMITS, learnable_rows, save_tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")


@pytest.fixture(params=FAMILIES)
def model(request, tmp_path):
    kind, config = VARIANTS[request.param]
    return save_tiny(tmp_path, kind, **config)


def predict(model, dtype, device):
    engine = engine_of(model, dtype, device)
    edits = random_edits(engine, [HeadSlice(0, "q", 1), HeadSlice(0, "k", 0), HeadSlice(2, "q", 3)], "a")
    return engine.predict(prompts_of(model), edits, nas=True)


def test_the_fused_kernel_is_in_use(tiny, monkeypatch):
    predict(tiny, "bfloat16", "cuda")
    monkeypatch.setattr(attention, "varlen_attn", kernel := Mock(wraps=attention.varlen_attn))
    predict(tiny, "bfloat16", "cuda")
    assert kernel.call_count >= 3


def test_answers_agree_with_the_cpu(model):
    expected, bfloat16 = predict(model, "float32", "cpu"), predict(model, "bfloat16", "cuda")
    assert_agree(predict(model, "float32", "cuda"), expected, 1e-3)
    np.testing.assert_allclose(expit(bfloat16.logit), expit(expected.logit), atol=0.1)
    assert np.linalg.norm(bfloat16.nas - expected.nas) < 0.15 * np.linalg.norm(expected.nas)


@pytest.mark.parametrize("max_stored", [0, 10**6], ids=["recomputed", "kept"])
def test_gradients_agree_with_the_cpu(model, max_stored):
    """The limit follows what bfloat16 costs on a CPU, which for some families is a third of the gradient."""
    engine, expected = engine_of(model, "bfloat16", "cuda"), gradients(engine_of(model), model)
    engine.token_budget = replace(engine.token_budget, max_stored=max_stored)
    rounding = (gradients(engine_of(model, "bfloat16"), model) - expected).norm()
    assert (gradients(engine, model).cpu() - expected).norm() < max(0.3 * expected.norm(), 1.5 * rounding)


def test_a_delta_tuned_here_serves_on_the_cpu(tiny, tmp_path):
    model, rows, out = nasa.load(tiny, dtype="float32", device="cuda"), learnable_rows(80), tmp_path / "delta"
    assert model.align(rows, out=out, method="joint", heads=4, max_accuracy_drop=1, **NO_HARM_LIMITS).heads
    here, there = (
        loaded.decide(rows).answers
        for loaded in (model.with_delta(out), nasa.load(tiny, out, dtype="float32", device="cpu"))
    )
    np.testing.assert_allclose([answer.logit for answer in here], [answer.logit for answer in there], atol=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="There is one card.")
@pytest.mark.parametrize("tied", [False, True])
def test_a_model_spread_over_two_cards_agrees_with_the_cpu(tmp_path, tied, monkeypatch):
    tiny = save_tiny(tmp_path, tie_word_embeddings=tied)
    size = engine_of(tiny).loaded.network.get_memory_footprint()
    monkeypatch.setattr(devices, "_free_bytes", lambda gpu: size if gpu < 2 else 0)
    engine = engine_of(tiny, "float32", "cuda")
    assert len({weight.device for weight in engine.loaded.network.parameters()}) == 2
    assert_agree(predict(tiny, "float32", "cuda"), predict(tiny, "float32", "cpu"), 1e-3)
    torch.testing.assert_close(gradients(engine, tiny).cpu(), gradients(engine_of(tiny), tiny), rtol=1e-2, atol=1e-3)
