import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import nasa
from nasa.core.errors import ModelError
from tests.nasa.backends.local.reference import engine_of, prompter_of, prompts_of


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("config.json", ".*copy/config.json is damaged"),
        ("tokenizer.json", "Cannot load the tokenizer of .*copy"),
        ("model.safetensors", "Cannot load the weights of .*copy"),
    ],
)
def test_a_damaged_file_is_named_on_one_line(copy, file, message):
    (copy / file).write_bytes((copy / file).read_bytes()[:200])
    with pytest.raises(ModelError, match=f"^{message}: .+$"):
        nasa.load(copy)


def test_a_missing_tokenizer_is_refused(copy):
    for path in copy.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ModelError, match="tokenizer"):
        prompter_of(copy)


def test_a_missing_weight_is_refused_and_not_made_up(tiny, copy):
    tensors = load_file(tiny / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file(tensors, copy / "model.safetensors")
    with pytest.raises(ModelError, match=r"lacks 1 weights.*lm_head\.weight"):
        engine_of(copy)


def test_a_model_that_is_not_causal_is_refused_by_name(copy):
    (copy / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(ModelError, match="t5 model, not a causal"):
        engine_of(copy)


def test_writing_over_the_folder_does_not_change_a_loaded_model(copy, other_tiny):
    engine, prompts = engine_of(copy), prompts_of(copy)
    before = engine.predict(prompts).logit
    with (copy / "model.safetensors").open("r+b") as file:
        file.write((other_tiny / "model.safetensors").read_bytes())
    assert np.array_equal(engine.predict(prompts).logit, before)


def test_loading_prints_nothing(tiny, capfd):
    capfd.readouterr()
    nasa.load(tiny)
    assert capfd.readouterr() == ("", "")
