"""Short free-form replies, through transformers' own `generate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from nasa.engine.edits import Edits
from nasa.engine.engine import Engine
from nasa.progress import Tick, silent

_BATCH_TOKENS = 4096


def generate(
    engine: Engine, prompts: Sequence[list[int]], edits: Edits, new_tokens: int, tick: Tick = silent
) -> list[list[int]]:
    """Each prompt's greedy reply, without the token that ends it."""
    network: Any = engine.loaded.network
    ends = network.generation_config.eos_token_id
    stops = [ends] if isinstance(ends, int) else list(ends or [])
    pad = stops[0] if stops else 0
    settings = GenerationConfig(
        max_new_tokens=new_tokens, do_sample=False, repetition_penalty=1.0, eos_token_id=stops or None, pad_token_id=pad
    )
    replies: dict[int, list[int]] = {}
    tick(0, len(prompts))
    for members in _batches(prompts):
        width = len(prompts[members[0]])
        ids = [[pad] * (width - len(prompts[member])) + prompts[member] for member in members]
        mask = [[0] * (width - len(prompts[member])) + [1] * len(prompts[member]) for member in members]
        with engine.edited(edits):
            output = network.generate(
                torch.tensor(ids, device=engine.device),
                attention_mask=torch.tensor(mask, device=engine.device),
                generation_config=settings,
            )
        for member, reply in zip(members, output[:, width:].tolist(), strict=True):
            replies[member] = reply[: next((at for at, id_ in enumerate(reply) if id_ in stops), None)]
        tick(len(replies), len(prompts))
    return [replies[member] for member in range(len(prompts))]


def _batches(prompts: Sequence[list[int]]) -> Iterator[list[int]]:
    waiting = sorted(range(len(prompts)), key=lambda member: -len(prompts[member]))
    while waiting:
        size = max(1, _BATCH_TOKENS // len(prompts[waiting[0]]))
        yield waiting[:size]
        waiting = waiting[size:]
