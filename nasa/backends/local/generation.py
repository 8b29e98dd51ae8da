"""Greedy replies from transformers' own `generate`, in batches from which finished replies are taken out."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from nasa.backends.local.edits import Edits
from nasa.backends.local.runner import Runner, Tokens
from nasa.core.runs import Tick, raise_if_cancelled, silent
from nasa.prompting.prompts import common_length

_PROMPT_TOKENS = 4096
_ALL_TOKENS = 20_000
"""The most tokens of a batch, in its prompts and with their replies."""
_STRETCH = 16
"""The tokens that are generated before a batch is thinned, and other work may use the model."""


@torch.no_grad()
def generate(
    runner: Runner, prompts: Tokens, edits: Edits, new_tokens: int, tick: Tick = silent, stops: Sequence[int] = ()
) -> Tokens:
    """Return each prompt's reply, without the token that ends it. One that has `new_tokens` tokens did not end."""
    eos = runner.network.generation_config.eos_token_id
    stops = [*([eos] if isinstance(eos, int) else eos or []), *stops]
    window = getattr(runner.layout.config, "sliding_window", None) or math.inf
    waiting = sorted(range(len(prompts)), key=lambda member: -len(prompts[member]))
    replies: list[list[int]] = [[] for _ in prompts]
    total = len(prompts) * new_tokens
    tick(0, len(prompts))
    while waiting:
        longest = len(prompts[waiting[0]])
        is_batched = longest + new_tokens <= runner.max_batched_length
        size = max(min(_PROMPT_TOKENS // longest, _ALL_TOKENS // (longest + new_tokens)), 1) if is_batched else 1
        members, waiting = waiting[:size], waiting[size:]
        # The padding goes after the tokens that all prompts share, unless a sliding window would count it there.
        can_share = is_batched and longest + new_tokens <= window
        ids, cache = _start(runner, [prompts[member] for member in members], edits, can_share)

        left = new_tokens
        while members:
            count = min(_STRETCH, left) if is_batched else left
            fresh, cache = _extend(runner, ids, cache, edits, count, stops)
            for member, tokens in zip(members, fresh.tolist(), strict=True):
                replies[member] += takewhile(lambda token: token not in stops, tokens)

            left -= count
            going = [row for row, member in enumerate(members) if left and len(replies[member]) + left == new_tokens]
            if 0 < len(going) < len(members):
                cache.reorder_cache(ids.new_tensor(going))
            ids = torch.cat([ids, fresh], dim=1)[going]
            members = [members[row] for row in going]
            tick(total - len(waiting) * new_tokens - len(members) * left, total)
    return replies


def _start(runner: Runner, prompts: Tokens, edits: Edits, can_share: bool) -> tuple[Tensor, Any]:
    """Pad prompts with -1 to the length of the first. Return them, with a cache of any tokens that they share."""
    shared = min(common_length(min(prompts), max(prompts)), len(prompts[-1]) - 1) if can_share else 0
    padded = [row[:shared] + [-1] * (len(prompts[0]) - len(row)) + row[shared:] for row in prompts]
    ids = torch.tensor(padded, device=runner.device)
    if not shared:
        return ids, None
    with runner.edited(edits):
        cache = runner.network.base_model(ids[:1, :shared], use_cache=True).cache
    cache.batch_repeat_interleave(len(prompts))
    return ids, cache


def _extend(runner: Runner, ids: Tensor, cache: Any, edits: Edits, count: int, stops: list[int]) -> tuple[Tensor, Any]:
    """Return up to `count` more tokens for each row, and the cache that has grown by them."""
    pad = stops[0] if stops else 0
    settings = GenerationConfig(
        max_new_tokens=count,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=stops or None,
        pad_token_id=pad,
        return_dict_in_generate=True,
    )
    is_token = ids >= 0
    with runner.edited(edits), runner.layout.lm_head.register_forward_pre_hook(_before_logits):
        output = runner.network.generate(
            ids.where(is_token, pad), attention_mask=is_token.long(), generation_config=settings, cache=cache
        )
    return output.sequences[:, ids.shape[1] :], output.cache


def _before_logits(_: object, inputs: tuple[Tensor]) -> Tensor:
    """Make the input contiguous. Given a strided slice, PyTorch copies the whole output matrix for each row."""
    raise_if_cancelled()
    return inputs[0].clone(memory_format=torch.contiguous_format)
