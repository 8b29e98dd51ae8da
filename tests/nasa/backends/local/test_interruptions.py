"""A pass that pauses between its layers, and the work that runs meanwhile, each give what they give alone."""

from contextvars import Context

import pytest

from nasa.backends.local.edits import BASE
from nasa.backends.local.generation import generate
from nasa.core.heads import HeadSlice
from nasa.core.runs import interruptible
from tests.nasa.backends.local.reference import assert_agree, engine_of, prompts_of, random_edits
from tests.nasa.conftest import VARIANTS
from tests.tiny import save_tiny


@pytest.mark.parametrize("variant", ["llama", "gpt2", "gemma3-window", "phi3-long-rope"])
def test_neither_pass_sees_the_others_edits_or_hooks(variant, tmp_path):
    kind, config = VARIANTS[variant]
    model = save_tiny(tmp_path, kind, **config)
    engine, prompts = engine_of(model), prompts_of(model)
    edits = random_edits(engine, [HeadSlice(0, "k", 0), HeadSlice(2, "q", 3)], "tuned")

    def urgent():
        return engine.predict(prompts[:1], BASE, nas=True), generate(engine, [[5, 6, 7]], BASE, 4)

    meanwhile = []
    with interruptible(lambda: lambda: meanwhile.append(Context().run(urgent))):
        paused = engine.predict(prompts, edits, nas=True)

    engine = engine_of(model)
    assert_agree(paused, engine.predict(prompts, edits, nas=True), 1e-6)
    predictions, reply = urgent()
    assert len(meanwhile) >= 3
    for got, generated in meanwhile:
        assert_agree(got, predictions, 1e-6)
        assert generated == reply
