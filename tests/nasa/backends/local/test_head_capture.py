import numpy as np
import pytest
import torch

import nasa
from tests.nasa.backends.local.reference import ITEMS, eager
from tests.tiny import backend_of, head_outputs


def inputs_of_the_output_projections(network, prompt):
    found, ends = [], ("self_attn.o_proj", "attn.c_proj")
    modules = [module for name, module in network.named_modules() if name.endswith(ends)]
    hooks = [module.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0][0, -1])) for module in modules]
    with torch.no_grad():
        network(torch.tensor([prompt.input_ids]))
    for hook in hooks:
        hook.remove()
    return torch.stack(found).numpy()


def test_head_outputs_are_what_plain_transformers_feeds_its_output_projections(each_family):
    backend, network = backend_of(nasa.load(each_family, dtype="float32")), eager(each_family)
    prompts = backend.encode(ITEMS)
    expected = np.stack([inputs_of_the_output_projections(network, prompt) for prompt in prompts])
    predictions, heads = head_outputs(backend, prompts, range(1, 3), nas=True)
    np.testing.assert_allclose(heads, expected[:, 1:3], atol=1e-4)
    assert predictions.logit == pytest.approx(backend.predict(prompts).logit, abs=1e-4)
    np.testing.assert_allclose(head_outputs(backend, prompts, range(2), stop_early=True)[1], expected[:, :2], atol=1e-4)


def test_a_pass_that_stops_early_runs_no_later_layer_and_leaves_the_model_usable(model):
    backend, calls = backend_of(model), []
    prompts = backend.encode(ITEMS)
    before = backend.predict(prompts).logit
    with backend.layout.layers[2].register_forward_pre_hook(lambda *_: calls.append(1)):
        stopped, _ = head_outputs(backend, prompts, range(1, 2), stop_early=True)
        assert (calls, np.isnan(stopped.logit).all()) == ([], True)
        assert (backend.predict(prompts).logit == before).all()
    assert calls
