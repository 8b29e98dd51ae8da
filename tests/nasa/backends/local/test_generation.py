import json
import shutil

import pytest
import torch

from nasa.backends.local.edits import BASE
from nasa.backends.local.generation import generate
from nasa.core.heads import HeadSlice
from tests.nasa.backends.local.reference import ITEMS, eager, engine_of, prompter_of, random_edits


@torch.no_grad()
def greedy(network, ids, count):
    reply = []
    while len(reply) < count:
        token = int(network(torch.tensor([ids + reply])).logits[0, -1].argmax())
        if token == network.config.eos_token_id:
            break
        reply.append(token)
    return reply


def questions(folder):
    prompter = prompter_of(folder)
    return [prompter.short_answer(item) for item in ITEMS]


@pytest.mark.parametrize("name", ["llama", "gpt2", "mistral-window", "gemma2-caps-window", "phi3-long-rope"])
def test_batched_replies_equal_greedy_ones_made_alone(variant, name):
    prompts, network = questions(variant(name)), eager(variant(name))
    expected = [greedy(network, ids, 20) for ids in prompts]
    assert any(expected)
    assert generate(engine_of(variant(name)), prompts, BASE, 20) == expected


def test_replies_follow_the_edits(tiny):
    engine, prompts, network, part = engine_of(tiny), questions(tiny), eager(tiny), HeadSlice(0, "q", 0)
    edits = random_edits(engine, [part])
    network.model.layers[0].self_attn.q_proj.weight.data[:8] += edits.tensors[part]
    actual = generate(engine, prompts, edits, 5)
    assert actual == [greedy(network, ids, 5) for ids in prompts] != generate(engine, prompts, BASE, 5)


def test_a_checkpoints_own_generation_settings_are_ignored(tiny, tmp_path):
    path = shutil.copytree(tiny, tmp_path / "copy") / "generation_config.json"
    settings = {"use_cache": False, "num_beams": 3, "no_repeat_ngram_size": 1, "return_dict_in_generate": True}
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    prompts = questions(tiny)
    assert generate(engine_of(path.parent), prompts, BASE, 20) == generate(engine_of(tiny), prompts, BASE, 20)
