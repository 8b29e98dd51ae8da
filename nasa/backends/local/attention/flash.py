"""Attention over a pack through FlashAttention's variable-length kernel, on CUDA.

Each member is one sequence. Its queries are the tokens that it brought to the pack, and its keys are its whole prompt.
The kernel lines the last query up with the last key, so it needs no mask.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from nasa.backends.local.attention.blockwise import BlockwiseAttention, ScoreSettings
from nasa.backends.local.packing import Pack, pack

_WIDEST = 256
_MAX_KEYS = 2**16
"""In one call. A shared context is copied for each member, so hundreds of questions take several calls."""


@dataclass(frozen=True)
class _Call:
    rows: int
    columns: Tensor
    bounds: tuple[Tensor, Tensor]
    """Where each sequence begins among the queries, and among the keys."""
    longest: tuple[int, int]


class FlashAttention:
    """The first `cached` tokens have keys and values but no queries."""

    def __init__(self, batch: Pack, cached: int, device: torch.device) -> None:
        self._calls = []
        for sequences in _sequences(batch, cached):
            rows, paths = zip(*sequences, strict=True)
            widths = [len(path) for path in paths]
            queries, keys = (
                torch.tensor([0, *accumulate(own)], dtype=torch.int32, device=device) for own in (rows, widths)
            )
            columns = torch.tensor(np.concatenate(paths), device=device)
            self._calls.append(_Call(sum(rows), columns, (queries, keys), (max(rows), max(widths))))

    def mix(self, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:  # [tokens, heads, dim] each
        outputs, window = [], (scoring.window - 1 if scoring.window else -1, 0)
        for call, own in zip(self._calls, q.contiguous().split([call.rows for call in self._calls]), strict=True):
            parts = (own, k.index_select(0, call.columns), v.index_select(0, call.columns))
            mixed = varlen_attn(
                *parts, *call.bounds, *call.longest, scale=scoring.scale, window_size=window, enable_gqa=True
            )
            assert isinstance(mixed, Tensor)
            outputs.append(mixed)
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _sequences(batch: Pack, cached: int) -> Iterator[list[tuple[int, list[int]]]]:
    """For each call, each member's count of queries and its keys. A member that repeats another brings none."""
    sequences, keys, done = list[tuple[int, list[int]]](), 0, cached
    for path in map(np.flatnonzero, batch.paths()):
        if (rows := int(path[-1]) + 1 - done) <= 0:
            continue
        if sequences and keys + len(path) > _MAX_KEYS:
            yield sequences
            sequences, keys = [], 0
        sequences.append((rows, path.tolist()))
        keys, done = keys + len(path), done + rows
    yield sequences


def fits(q: Tensor, v: Tensor, scoring: ScoreSettings) -> bool:
    """Whether the kernel takes these tensors."""
    width = q.shape[-1]
    shaped = width == v.shape[-1] and width % 8 == 0 and width <= _WIDEST
    return q.is_cuda and q.dtype.itemsize == 2 and shaped and not scoring.cap and agrees(q.device, q.dtype)


@cache
@torch.no_grad()
def agrees(device: torch.device, dtype: torch.dtype) -> bool:
    """Try the kernel once against the blocks. Old cards lack it, and builds differ in how they line rows up."""
    batch = next(pack([(0, 1, 2, 3, 4, 5), (0, 1, 2, 3, 6, 7, 8), (0, 1, 2, 9)], 99))
    random = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(len(batch.tokens), heads, 64, generator=random).to(device, dtype) for heads in (4, 2, 2))
    try:
        for scoring in (ScoreSettings(0.1, None, None), ScoreSettings(0.1, 3, None)):
            found, expected = (
                kind(batch, 2, device).mix(q[2:], k, v, scoring) for kind in (FlashAttention, BlockwiseAttention)
            )
            torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)
    except (AssertionError, RuntimeError) as error:
        warnings.warn(f"Attention on {device} takes the slower path: {str(error).splitlines()[0]}", stacklevel=1)
        return False
    return True
