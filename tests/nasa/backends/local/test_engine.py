from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from transformers import AutoModelForCausalLM

from nasa.backends.local.edits import BASE
from nasa.core.errors import ModelError
from nasa.core.heads import HeadSlice
from nasa.core.items import Item
from nasa.core.template import BUILTIN_TEMPLATES, Template
from nasa.data.builtin import builtin_items
from tests.nasa.backends.local.reference import (
    ITEMS,
    assert_agree,
    eager,
    engine_of,
    joined,
    prompts_of,
    random_edits,
    reference_predictions,
)
from tests.tiny import SMOL

PARTS = [HeadSlice(0, "q", 1), HeadSlice(0, "k", 0), HeadSlice(2, "q", 3)]


@pytest.fixture(scope="module")
def smol():
    return engine_of(SMOL)


def one_by_one(engine, prompts, **options):
    return joined([engine.predict([prompt], **options) for prompt in prompts])


def fail_above(engine, tokens, error):
    def refuse(_, inputs):
        if inputs[0].shape[1] > tokens:
            raise error

    return engine.layout.layers[1].register_forward_pre_hook(refuse)


def test_nas_and_logits_equal_eager_attention(each_architecture):
    engine, prompts = engine_of(each_architecture), prompts_of(each_architecture)
    expected = reference_predictions(eager(each_architecture), prompts)
    assert np.abs(expected.nas).max() > 0.1
    assert_agree(engine.predict(prompts, nas=True), expected, 1e-3)
    np.testing.assert_allclose(engine.predict(prompts).logit, expected.logit, rtol=0, atol=1e-3)


def test_nas_and_logits_equal_eager_attention_on_a_real_model(smol):
    prompts = prompts_of(SMOL)
    actual, expected = smol.predict(prompts, nas=True), reference_predictions(eager(SMOL), prompts)
    assert_agree(actual, expected, 1e-3)
    np.testing.assert_allclose(actual.item_nas, expected.item_nas, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "template",
    [BUILTIN_TEMPLATES["no-yes"], BUILTIN_TEMPLATES["true-false"], Template(instruction="{yes} or {no}", opening="")],
    ids=["swapped", "other words", "label words at both ends"],
)
def test_one_engine_serves_several_templates(tiny, template):
    engine, prompts = engine_of(tiny), prompts_of(tiny, template=template)
    engine.predict(prompts_of(tiny))
    assert_agree(engine.predict(prompts, nas=True), reference_predictions(eager(tiny), prompts), 1e-3)


def test_an_answer_does_not_depend_on_its_batch(each_architecture):
    engine, prompts = engine_of(each_architecture), prompts_of(each_architecture)
    together = engine.predict(prompts, nas=True)
    assert_agree(one_by_one(engine, prompts, nas=True), together, 1e-4)
    engine.token_budget = replace(engine.token_budget, pack=80)
    assert_agree(engine.predict(prompts, nas=True), together, 1e-4)


def test_a_real_answer_does_not_depend_on_its_batch(smol):
    prompts = prompts_of(SMOL)
    np.testing.assert_allclose(one_by_one(smol, prompts).logit, smol.predict(prompts).logit, rtol=0, atol=1e-4)


def test_a_real_answer_in_bfloat16_hardly_depends_on_its_batch():
    engine, prompts = engine_of(SMOL, "bfloat16"), prompts_of(SMOL, ITEMS + builtin_items("score")[:6])
    assert np.abs(expit(one_by_one(engine, prompts).logit) - expit(engine.predict(prompts).logit)).max() < 0.02


@pytest.mark.parametrize("name", ["gemma2-caps-window", "phi3", "gpt2"])
def test_an_edited_pass_in_bfloat16_stays_near_float32(variant, name):
    prompts, bfloat16_engine, float32_engine = (
        prompts_of(variant(name)),
        engine_of(variant(name), "bfloat16"),
        engine_of(variant(name)),
    )
    actual, expected = (
        engine.predict(prompts, random_edits(engine, PARTS), nas=True) for engine in (bfloat16_engine, float32_engine)
    )
    np.testing.assert_allclose(expit(actual.logit), expit(expected.logit), atol=0.05)
    assert np.linalg.norm(actual.nas - expected.nas) < 0.1 * np.linalg.norm(expected.nas)


def test_bfloat16_logits_are_not_rounded_to_bfloat16(tiny):
    """The final norm and the label rows, redone in float64 from what entered the norm, give the same logit."""
    engine, [prompt] = engine_of(tiny, "bfloat16"), prompts_of(tiny, ITEMS[:1])
    norm_inputs = []
    with engine.layout.final_norm.register_forward_pre_hook(lambda _, inputs: norm_inputs.append(inputs[0][0, -1])):
        actual = engine.predict([prompt]).logit[0]
    network = engine.loaded.network
    state = torch.rms_norm(norm_inputs[-1].double(), [32], network.model.norm.weight.double(), 1e-6)
    logits = network.lm_head.weight.double() @ state
    expected = logits[list(prompt.yes_ids)].logsumexp(0) - logits[list(prompt.no_ids)].logsumexp(0)
    assert norm_inputs[-1].dtype == torch.bfloat16
    assert actual == pytest.approx(float(expected), abs=1e-5)


def test_the_instruction_and_a_shared_context_are_computed_once(tiny):
    engine = engine_of(tiny)
    first, second = prompts_of(tiny, [Item("A?", "long " * 20), Item("B?", "long " * 20)])
    engine.predict([first])
    counts = []
    with engine.layout.layers[0].register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].shape[1])):
        engine.predict([first, second])
    shared = [a == b for a, b in zip(first.input_ids, second.input_ids, strict=True)].index(False)
    assert counts == [2 * len(first.input_ids) - shared - first.first_row]


def test_label_mass_is_a_real_models_probability_of_either_label(smol):
    usual = smol.predict(prompts_of(SMOL, ITEMS[:1]))
    off_topic = smol.predict(prompts_of(SMOL, ITEMS[:1], Template(opening="The capital of France is")))
    assert usual.label_mass[0] > 0.5
    assert off_topic.label_mass[0] < 0.01


def test_no_prompts_give_no_predictions(tiny):
    assert engine_of(tiny).predict([], nas=True).nas.shape == (0, 3, 4)


def test_progress_rises_from_nothing_to_every_prompt(tiny):
    engine, ticks = engine_of(tiny), []
    engine.token_budget = replace(engine.token_budget, pack=1)
    engine.predict(prompts_of(tiny, ITEMS[:3]), tick=lambda *tick: ticks.append(tick))
    assert ticks == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_threads_with_different_edits_get_their_own_answers(tiny):
    engine, prompts = engine_of(tiny), prompts_of(tiny)
    choices = [BASE, random_edits(engine, PARTS, "a", seed=1), random_edits(engine, PARTS, "b", seed=2)]
    expected = [engine_of(tiny).predict(prompts, edits, nas=True) for edits in choices]
    with ThreadPoolExecutor(3) as pool:
        actual = list(pool.map(lambda edits: engine.predict(prompts, edits, nas=True), choices * 8))
    for one, wanted in zip(actual, expected * 8, strict=True):
        assert_agree(one, wanted, 1e-5)


def test_running_out_of_memory_makes_packs_smaller(tiny):
    engine, prompts = engine_of(tiny), prompts_of(tiny, [Item(f"{n} is larger than ten?") for n in range(20)])
    expected = engine.predict(prompts, nas=True)
    ticks = []
    with fail_above(engine, 100, torch.OutOfMemoryError()):
        assert_agree(engine.predict(prompts, nas=True, tick=lambda done, _: ticks.append(done)), expected, 1e-4)
    assert len(list(engine.packs(dict(enumerate(prompts)), engine.token_budget.pack))) == 1 < len(ticks[1:])


def test_a_prompt_that_never_fits_is_an_error(tiny):
    engine = engine_of(tiny)
    with fail_above(engine, 100, MemoryError()), pytest.raises(ModelError, match="Out of memory on cpu"):
        engine.predict(prompts_of(tiny))


def test_a_failed_pass_leaves_the_engine_and_the_network_as_they_were(tiny):
    engine, prompts = engine_of(tiny), prompts_of(tiny)
    ids = torch.tensor([prompts[0].input_ids])
    before, network_logits = engine.predict(prompts), engine.loaded.network(ids).logits
    with fail_above(engine, 100, RuntimeError("broken")), pytest.raises(RuntimeError, match="broken"):
        engine.predict(prompts, random_edits(engine, PARTS, "a"))
    assert np.array_equal(engine.predict(prompts).logit, before.logit)
    assert torch.equal(engine.loaded.network(ids).logits, network_logits)


def test_weights_that_give_nan_are_an_error(tiny):
    engine = engine_of(tiny)
    engine.loaded.network.model.layers[0].mlp.up_proj.weight[0, 0] = torch.nan
    with pytest.raises(ModelError, match="NaN"):
        engine.predict(prompts_of(tiny))


def test_packed_log_probabilities_equal_a_plain_forward_pass(tiny):
    prompts, replies = [[9, 8, 7], [9, 8], [5, 6]], [[30, 31], [7, 30, 40], [50]]
    network = AutoModelForCausalLM.from_pretrained(tiny)
    plain = [network(torch.tensor([p + r])).logits[0, len(p) - 1 : -1] for p, r in zip(prompts, replies, strict=True)]
    actual = engine_of(tiny).log_probabilities(prompts, replies, BASE)
    assert torch.allclose(actual, torch.cat(plain).log_softmax(-1), atol=1e-4)


def test_the_prefix_that_was_used_longest_ago_is_the_one_computed_again(tiny, monkeypatch):
    monkeypatch.setattr("nasa.backends.local.engine._MAX_PREFIXES", 2)
    monkeypatch.setattr("nasa.backends.local.engine._MAX_PREFIX_TOKENS", 0)
    engine, prompts, passes = engine_of(tiny), prompts_of(tiny, ITEMS[:1]), []
    for id_ in "abacab":
        passes.append(0)
        with engine.layout.layers[0].register_forward_pre_hook(lambda *_: passes.append(passes.pop() + 1)):
            engine.predict(prompts, random_edits(engine, PARTS, id_))
    assert passes == [2, 2, 1, 2, 1, 2]
