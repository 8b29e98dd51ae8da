"""Short free-form replies, through transformers' own `generate`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from nasa.backends.local.edits import Edits
from nasa.backends.local.engine import Engine
from nasa.core.progress import Tick, silent
from nasa.prompting.prefixes import common_length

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
    shared = _shared(engine, prompts, new_tokens)
    for members in _batches(prompts, engine.longest_short - new_tokens):
        # The padding goes after the tokens that all prompts share, so that those are computed once.
        gaps = [(prompts[member], len(prompts[members[0]]) - len(prompts[member])) for member in members]
        ids = torch.tensor([own[:shared] + [pad] * gap + own[shared:] for own, gap in gaps], device=engine.device)
        mask = [[1] * shared + [0] * gap + [1] * (len(own) - shared) for own, gap in gaps]
        with engine.edited(edits), torch.no_grad(), network.get_output_embeddings().register_forward_pre_hook(_packed):
            cache = network.base_model(ids[:1, :shared], use_cache=True).cache if shared else None
            if cache is not None:
                cache.batch_repeat_interleave(len(members))
            output = network.generate(ids, attention_mask=ids.new_tensor(mask), cache=cache, generation_config=settings)
        width = ids.shape[1]
        for member, reply in zip(members, output[:, width:].tolist(), strict=True):
            replies[member] = reply[: next((at for at, id_ in enumerate(reply) if id_ in stops), None)]
        tick(len(replies), len(prompts))
    return [replies[member] for member in range(len(prompts))]


def _packed(_: object, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """Given a strided slice of last tokens, PyTorch copies the whole output matrix for each row."""
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _shared(engine: Engine, prompts: Sequence[list[int]], new_tokens: int) -> int:
    """How many first tokens to compute once. None where a window or LongRoPE would count the padding among them."""
    window = getattr(engine.loaded.network.config.get_text_config(), "sliding_window", None) or math.inf
    if max(map(len, prompts)) + new_tokens > min(window, engine.longest_short):
        return 0
    return min(common_length(tuple(min(prompts)), tuple(max(prompts))), min(map(len, prompts)) - 1)


def _batches(prompts: Sequence[list[int]], longest_shared: float) -> Iterator[list[int]]:
    """A longer prompt goes alone: under LongRoPE it would change the positions of its whole batch."""
    waiting = sorted(range(len(prompts)), key=lambda member: -len(prompts[member]))
    while waiting:
        longest = len(prompts[waiting[0]])
        size = 1 if longest > longest_shared else max(1, _BATCH_TOKENS // longest)
        yield waiting[:size]
        waiting = waiting[size:]
