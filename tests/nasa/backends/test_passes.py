import numpy as np
import pytest

from nasa.backends.passes import PassRequest, run_pass
from nasa.core.errors import DeltaError
from nasa.delta.file import Delta
from nasa.delta.manifest import GuardInfo, ReadoutInfo
from nasa.delta.readout import Guard, Readout
from tests.nasa.backends.local.reference import ITEMS
from tests.nasa.delta.factories import delta_of
from tests.tiny import backend_of


def reading(layer, width=32, at_turn_end=False):
    band = {"first_layer": layer, "last_layer": layer}
    info = ReadoutInfo(**band, offsets=(0,), logit_weight=0, strength=1, at_turn_end=at_turn_end)
    ones = np.ones((1, 1, width), "f4")
    guard = Guard(GuardInfo(**band, threshold=1), ones, ones)
    return Delta.create(delta_of(tensors={}).manifest, {}, Readout(info, ones), guard)


def test_each_request_of_a_shared_pass_gets_what_it_gets_alone(model):
    backend = backend_of(model)
    prompts = backend.encode(ITEMS)
    requests = [
        PassRequest(reading(0, at_turn_end=True), prompts[:4], full=True),
        PassRequest(None, prompts[1:3]),
        PassRequest(reading(2), prompts[2:]),
    ]
    for request, shared in zip(requests, run_pass(backend, requests), strict=True):
        [alone] = run_pass(backend, [request])
        np.testing.assert_allclose(shared.model.logit, alone.model.logit, atol=1e-4)
        np.testing.assert_allclose(shared.projected, alone.projected, atol=1e-4)
        np.testing.assert_array_equal(shared.flags, alone.flags)


def test_a_delta_that_reads_another_width_is_refused(model):
    backend = backend_of(model)
    with pytest.raises(DeltaError, match="reads 8 values a layer, not 32"):
        run_pass(backend, [PassRequest(reading(1, width=8), backend.encode(ITEMS))])
