import shutil

import numpy as np
import pytest
import torch
from scipy.special import expit

import nasa
from nasa.backends.local import LocalBackend
from nasa.core.errors import DeltaError
from nasa.core.heads import HeadSlice
from nasa.delta.file import write_delta
from nasa.stats.calibration import Calibration
from tests.nasa.backends.local.reference import ITEMS, eager, engine_of, prompter_of, prompts_of, reference_predictions
from tests.nasa.delta.factories import delta_of, tensors_of


def logits(model):
    return [answer.logit for answer in model.decide(ITEMS).answers]


def test_a_stored_delta_gives_the_changed_weights_answers_calibrated(tiny, tmp_path):
    delta = delta_of(engine_of(tiny).loaded.fingerprint, calibration=Calibration(slope=2, offset=-1))
    write_delta(delta, tmp_path / "a.delta")
    network, (query, key) = eager(tiny), delta.tensors.values()
    network.model.layers[1].self_attn.q_proj.weight.data[24:32] += torch.tensor(query)
    network.model.layers[1].self_attn.k_proj.weight.data[8:16] += torch.tensor(key)
    expected = reference_predictions(network, prompts_of(tiny)).logit

    renamed = shutil.copytree(tiny, tmp_path / "renamed")
    decisions = nasa.load(renamed, tmp_path / "a.delta", dtype="float32").decide(ITEMS)
    assert decisions.delta == delta.id
    np.testing.assert_allclose([answer.logit for answer in decisions.answers], expected, atol=1e-4)
    np.testing.assert_allclose([answer.probability for answer in decisions.answers], expit(2 * expected - 1), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_removing_a_delta_restores_the_base_bit_for_bit(tiny, dtype):
    engine, untouched, prompts = engine_of(tiny, dtype), engine_of(tiny, dtype), prompts_of(tiny)
    changed = engine.predict(
        prompts, LocalBackend(engine, prompter_of(tiny)).with_delta(delta_of(engine.loaded.fingerprint)).edits, nas=True
    )
    actual, expected = engine.predict(prompts, nas=True), untouched.predict(prompts, nas=True)
    assert (changed.logit != expected.logit).all()
    np.testing.assert_equal(vars(actual), vars(expected))
    torch.testing.assert_close(
        engine.loaded.network.state_dict(), untouched.loaded.network.state_dict(), rtol=0, atol=0
    )


def test_switching_deltas_never_answers_from_the_old_one(tiny):
    base = nasa.load(tiny)
    first, second = (delta_of(base.fingerprint, tensors_of(seed=seed)) for seed in (1, 2))
    deltas = [first, second, None, first]
    actual = [logits(base.with_delta(delta)) for delta in deltas]
    assert actual == [logits(nasa.load(tiny, delta)) for delta in deltas]
    assert len(set(map(tuple, actual))) == 3


def test_another_base_of_the_same_shape_refuses_with_both_fingerprints(tiny, other_tiny):
    fingerprint, other = engine_of(tiny).loaded.fingerprint, engine_of(other_tiny)
    with pytest.raises(DeltaError, match=f"{fingerprint}.*{other.loaded.fingerprint}"):
        nasa.load(other_tiny, delta_of(fingerprint))


@pytest.mark.parametrize(
    "tensors",
    [
        tensors_of(layer=3),
        tensors_of(shape=(32, 8)),
        {HeadSlice(0, "q", 4): np.zeros((8, 32), "f4")},
        {HeadSlice(0, "k", 2): np.zeros((8, 32), "f4")},
    ],
    ids=["layer", "shape", "head", "key head"],
)
def test_a_tensor_that_matches_no_module_is_an_error(tiny, tensors):
    engine = engine_of(tiny)
    with pytest.raises(DeltaError, match="matches no head"):
        nasa.load(tiny, delta_of(engine.loaded.fingerprint, tensors))
