"""Attention over a pack on any device: a block of rows at a time, each over only the tokens that its rows can see."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from nasa.backends.local.packing import Pack
from nasa.prompting.prompts import Prompt

_MAX_KEPT_CELLS = 2**22
"""Larger masks are made again for each layer, since together they grow with the square of a prompt's length."""


@dataclass(frozen=True)
class ScoreSettings:
    """How one layer turns queries and keys into scores."""

    scale: float
    window: int | None
    cap: float | None

    def scores(self, q: Tensor, k: Tensor) -> Tensor:  # [..., heads, rows, dim], [..., key heads, columns, dim]
        wide = torch.promote_types(q.dtype, torch.float32)
        scores = q.to(wide) @ _for_each_head(k, q).to(wide).mT * self.scale
        return torch.tanh(scores / self.cap) * self.cap if self.cap else scores


def _for_each_head(grouped: Tensor, q: Tensor) -> Tensor:
    return grouped.repeat_interleave(q.shape[-3] // grouped.shape[-3], dim=-3)


@dataclass(frozen=True)
class _Stack:
    """Neighbouring blocks that go through the kernel together."""

    rows: Tensor  # [blocks, rows, 1]
    columns: Tensor  # [blocks, 1, columns]
    masks: dict[int | None, Tensor] = field(default_factory=dict)


class BlockwiseAttention:
    """The first `cached` tokens have keys and values but no queries. With `blind_to`, the rows that NAS counts cannot
    see that prompt's label words."""

    def __init__(self, pack: Pack, cached: int, device: torch.device, blind_to: Prompt | None = None) -> None:
        # A block also scores its rows against each other, which is wasted on rows of different prompts.
        step, room = (min(max(32, max(pack.positions) // 3), 128), 1024) if device.type == "cpu" else (512, 16384)
        self._positions, self._ends = (torch.tensor(own, device=device) for own in (pack.positions, pack.ends))
        self._stacks = [
            _Stack(torch.tensor(rows[:, :, None], device=device), torch.tensor(columns[:, None], device=device))
            for rows, columns in _stacks(np.array(pack.ends), cached, step, room)
        ]
        self._keep = sum(stack.columns.numel() for stack in self._stacks) * step <= _MAX_KEPT_CELLS
        self._blind_to = blind_to

    def mix(self, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:  # [tokens, heads, dim] each
        outputs = []
        for stack, own in zip(self._stacks, q.split([stack.rows.numel() for stack in self._stacks]), strict=True):
            columns, mask = stack.columns.flatten().clamp(min=0), self._mask(stack, scoring.window, q.dtype)
            queries, keys, values = (
                part.unflatten(0, (len(stack.rows), -1)).transpose(1, 2)  # [blocks, heads, tokens, dim]
                for part in (own, k.index_select(0, columns), v.index_select(0, columns))
            )
            if scoring.cap:  # fused kernels know no soft cap
                mixed = (scoring.scores(queries, keys) + mask).softmax(-1).to(v.dtype) @ _for_each_head(values, queries)
            else:
                mixed = functional.scaled_dot_product_attention(
                    queries, keys, values, mask, scale=scoring.scale, enable_gqa=True
                )
            outputs.append(mixed.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs)

    def _mask(self, stack: _Stack, window: int | None, dtype: torch.dtype) -> Tensor:  # [blocks, 1, rows, columns]
        if window in stack.masks:
            return stack.masks[window].to(dtype)
        rows, columns = stack.rows, stack.columns
        seen = (columns >= 0) & (columns <= rows) & (rows < self._ends[columns])
        if window:
            seen &= self._positions[rows] - self._positions[columns] < window
        if marks := self._blind_to:
            labels = (columns == marks.yes_position) | (columns == marks.no_position)
            seen &= ~labels | (self._positions[rows] < marks.first_row)
        mask = torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, -torch.inf)[:, None]
        if self._keep:
            stack.masks[window] = mask
        return mask


def _stacks(
    ends: NDArray[np.int_], first: int, step: int, room: int
) -> Iterator[tuple[NDArray[np.int_], NDArray[np.int_]]]:
    """Rows and columns, for as many blocks at a time as have `room` columns between them. Padding is column -1."""
    blocks = [
        (np.arange(start, min(start + step, len(ends))), np.flatnonzero(ends[: start + step] > start))
        for start in range(first, len(ends), step)
    ]
    while blocks:
        widths = np.maximum.accumulate([len(columns) for _, columns in blocks])
        count = max(1, sum(len(rows) == step and widths[n] * (n + 1) <= room for n, (rows, _) in enumerate(blocks)))
        padded = np.full((count, widths[count - 1]), -1)
        for own, (_, columns) in zip(padded, blocks, strict=False):
            own[: len(columns)] = columns
        yield np.stack([rows for rows, _ in blocks[:count]]), padded
        blocks = blocks[count:]
