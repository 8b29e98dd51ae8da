import numpy as np

from nasa.core.progress import silent
from nasa.data.dataset import gather
from nasa.methods.tuning.selection import effects
from nasa.prompting.examples import Examples
from tests.nasa.backends.local.plain import engine_of, prompter_of
from tests.tiny import labelled_rows


def test_effects_taken_a_layer_at_a_time_are_the_same(tiny, monkeypatch):
    engine = engine_of(tiny)
    train = Examples.of(gather(labelled_rows(8)).items, prompter_of(tiny))
    whole = effects(engine, train, np.random.default_rng(0), silent)
    monkeypatch.setattr("nasa.methods.tuning.selection._MOST_WEIGHTS", 1)
    np.testing.assert_allclose(effects(engine, train, np.random.default_rng(0), silent), whole, rtol=1e-4)
