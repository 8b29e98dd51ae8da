"""Attention over a pack, with the NAS read-out. No attention matrix is kept."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from nasa.engine.packing import Pack
from nasa.engine.prompts import Prompt

NAME = "nasa_packed"
Prefix = dict[int, tuple[Tensor, Tensor]]
"""Each layer's keys and values for the tokens that all prompts begin with."""

_CHANNELS = 8
"""Fused kernels want a width that 8 divides, so the one indicator channel comes with seven empty ones."""


class Attention:
    """One pass's attention. The first `cached` tokens of the pack are not run: `prefix` stands for them."""

    def __init__(
        self, pack: Pack, device: torch.device, *, prefix: Prefix | None = None, nas_of: Prompt | None = None
    ) -> None:
        self.cached = next(iter(prefix.values()))[0].shape[2] if prefix else 0
        self.keep: Prefix | None = None
        """Set to a dict to receive each layer's keys and values."""
        self.nas: dict[int, Tensor] = {}  # layer -> [members, heads]
        self._prefix, self._marks = prefix, nas_of
        self.positions = torch.tensor(pack.positions, device=device)
        self._ends = torch.tensor(pack.ends, device=device)
        self._index = torch.arange(len(pack.tokens), device=device)
        self.paths = self._sees(torch.tensor(pack.lasts, device=device), self._index)  # [members, tokens]
        # A block also scores its rows against each other, which is wasted on rows of different prompts.
        step = min(max(32, max(pack.positions) // 3), 128) if device.type == "cpu" else 1024
        self._blocks = [
            (self._index[start : start + step], self._index[: start + step][self._ends[: start + step] > start])
            for start in range(self.cached, len(pack.tokens), step)
        ]

    def __call__(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None, cap: float | None
    ) -> Tensor:  # [1, heads, tokens, dim] each
        if self.keep is not None:
            self.keep[layer] = (k, v)
        if self._prefix:
            k, v = (torch.cat(pair, dim=2) for pair in zip(self._prefix[layer], (k, v), strict=True))
        dtype = v.dtype
        if q.is_cpu and dtype.itemsize == 2:
            # The order of attention's sums depends on the pack. Even from float32, a few then round to other 16-bit
            # values, and later layers grow that to 0.03 in probability. From float64 they round alike.
            # Tuning needs no such promise, and takes float32, whose backward pass is the fastest.
            wide = torch.float32 if any(part.requires_grad for part in (q, k, v)) else torch.float64
            q, k, v = q.to(wide), k.to(wide), v.to(wide)
        if self._marks is None:
            return self._mix(q, k, v, scale, window, cap).to(dtype)
        # A value channel that is 1 at the two label words comes out as A[i,y] + A[i,n].
        labels, width = [self._marks.yes_position, self._marks.no_position], v.shape[-1]
        wide_q, wide_k, wide_v = (functional.pad(part, (0, _CHANNELS)) for part in (q, k, v))
        wide_v[:, :, labels, width] = 1
        mixed = self._mix(wide_q, wide_k, wide_v, scale, window, cap)
        # The softmax's denominator cancels in ln(A[i,n] / A[i,y]), so weights that underflow do no harm.
        yes, no = _scores(q, k[:, :, labels], scale, cap)[0].unbind(-1)  # [heads, tokens]
        positions = self.positions[self.cached :]
        counted = positions >= self._marks.first_row
        if window:
            counted &= positions - min(labels) < window
        terms = (mixed[0, :, :, width] * (no - yes) * counted).float()
        self.nas[layer] = self.paths[:, self.cached :].float() @ terms.T
        return mixed[..., :width].to(dtype)

    def _sees(self, rows: Tensor, columns: Tensor) -> Tensor:
        return (columns <= rows[:, None]) & (rows[:, None] < self._ends[columns])

    def _mix(self, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None, cap: float | None) -> Tensor:
        """Attend a block of rows at a time, each over only the tokens that its rows can see."""
        outputs = []
        queries = q.split([len(rows) for rows, _ in self._blocks], dim=2)
        for block, (rows, columns) in zip(queries, self._blocks, strict=True):
            mask = self._sees(rows, columns)
            if window:
                mask &= self.positions[rows, None] - self.positions[columns] < window
            keys, values = k.index_select(2, columns), v.index_select(2, columns)
            if cap:  # fused kernels know no soft cap
                weights = _scores(block, keys, scale, cap).masked_fill(~mask, -torch.inf).softmax(-1)
                outputs.append(weights.to(v.dtype) @ _for_each_head(values, q))
            else:
                outputs.append(
                    functional.scaled_dot_product_attention(block, keys, values, mask, scale=scale, enable_gqa=True)
                )
        return torch.cat(outputs, dim=2)


def _for_each_head(grouped: Tensor, q: Tensor) -> Tensor:
    return grouped.repeat_interleave(q.shape[1] // grouped.shape[1], dim=1)


def _scores(q: Tensor, k: Tensor, scale: float, cap: float | None) -> Tensor:
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(wide) @ _for_each_head(k, q).to(wide).mT * scale
    return torch.tanh(scores / cap) * cap if cap else scores


current: ContextVar[Attention] = ContextVar("attention")


def _attend(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, _mask: None, **given: Any) -> tuple[Tensor, None]:
    if given.get("s_aux") is not None:
        raise NotImplementedError("attention sinks")
    scale = given.get("scaling") or q.shape[-1] ** -0.5
    layer: Any = module.layer_idx
    window = given["sliding_window"] if "sliding_window" in given else _window(getattr(module, "config", None), layer)
    mixed = current.get()(layer, q, k, v, scale, window, given.get("softcap"))
    return mixed.transpose(1, 2).contiguous(), None


def _window(config: Any, layer: int) -> int | None:
    """Some architectures put their window only in the mask. Those that have no such setting ignore a stray one."""
    kinds = getattr(config, "layer_types", None)
    slides = hasattr(type(config), "sliding_window") and (not kinds or kinds[layer] == "sliding_attention")
    return config.sliding_window if slides else None


AttentionInterface.register(NAME, _attend)
