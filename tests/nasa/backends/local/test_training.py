import numpy as np

from nasa.data.dataset import load_dataset
from tests.tiny import backend_of, labelled_rows


def test_gradient_norms_taken_a_layer_at_a_time_are_the_same(model, monkeypatch):
    backend = backend_of(model)
    examples = backend.examples(load_dataset(labelled_rows(8)).items)
    whole = backend.query_gradient_norms(examples)
    monkeypatch.setattr("nasa.backends.local.training._MAX_WEIGHTS", 1)
    assert whole.min() > 0
    np.testing.assert_allclose(backend.query_gradient_norms(examples), whole, rtol=1e-4)
