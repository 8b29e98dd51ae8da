"""Greedy replies from transformers' own `generate`, in batches from which finished replies are taken out."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile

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
    waiting = sorted(range(len(prompts)), key=lambda member: -len(prompts[member]))
    replies: list[list[int]] = [[] for _ in prompts]
    done = 0
    tick(0, len(prompts))
    while waiting:
        longest = len(prompts[waiting[0]])
        fitting = min(_PROMPT_TOKENS // longest, _ALL_TOKENS // (longest + new_tokens))
        size = max(fitting, 1) if longest + new_tokens <= runner.max_batched_length else 1
        members, waiting = waiting[:size], waiting[size:]
        own = [replies[member] for member in members]
        for length, left in _extend(runner, [prompts[member] for member in members], own, edits, new_tokens, stops):
            tick((done + len(members) - left) * new_tokens + left * length, len(prompts) * new_tokens)
        done += len(members)
    return replies


def _extend(
    runner: Runner, prompts: Tokens, replies: Tokens, edits: Edits, new_tokens: int, stops: list[int]
) -> Iterator[tuple[int, int]]:
    """Fill in one batch's replies. After each stretch, yield their length so far and the number that go on."""
    network = runner.network
    pad = stops[0] if stops else 0
    longest = len(prompts[0])
    is_batched = longest + new_tokens <= runner.max_batched_length
    # The padding goes after the tokens that all prompts share, unless a sliding window would count it there.
    window = getattr(runner.layout.config, "sliding_window", None) or math.inf
    can_share = is_batched and longest + new_tokens <= window
    shared = min(common_length(min(prompts), max(prompts)), len(prompts[-1]) - 1) if can_share else 0
    gaps = [(row, longest - len(row)) for row in prompts]
    ids = torch.tensor([row[:shared] + [pad] * gap + row[shared:] for row, gap in gaps], device=runner.device)
    mask = ids.new_tensor([[1] * shared + [0] * gap + [1] * (len(row) - shared) for row, gap in gaps])

    past = {}
    if shared:
        with runner.edited(edits):
            past["cache"] = network.base_model(ids[:1, :shared], use_cache=True).cache
        past["cache"].batch_repeat_interleave(len(prompts))
    length = 0
    while replies:
        count = min(_STRETCH, new_tokens - length) if is_batched else new_tokens
        settings = GenerationConfig(
            max_new_tokens=count,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=stops or None,
            pad_token_id=pad,
            return_dict_in_generate=True,
        )
        with runner.edited(edits), runner.layout.lm_head.register_forward_pre_hook(_before_logits):
            output = network.generate(ids, attention_mask=mask, generation_config=settings, **past)
        for reply, fresh in zip(replies, output.sequences[:, ids.shape[1] :].tolist(), strict=True):
            reply += takewhile(lambda token: token not in stops, fresh)

        length += count
        going = [row for row, reply in enumerate(replies) if len(reply) == length < new_tokens]
        if going:
            past["cache"] = output.cache
            if len(going) < len(replies):
                output.cache.reorder_cache(ids.new_tensor(going))
            ids = output.sequences[going]
            mask = torch.cat([mask[going], mask.new_ones(len(going), count)], dim=1)
        replies = [replies[row] for row in going]
        yield length, len(going)


def _before_logits(_: object, inputs: tuple[Tensor]) -> Tensor:
    """Make the input contiguous. Given a strided slice, PyTorch copies the whole output matrix for each row."""
    raise_if_cancelled()
    return inputs[0].clone(memory_format=torch.contiguous_format)
