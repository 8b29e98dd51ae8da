"""Attention over a pack, with the NAS read-out. No attention matrix is kept."""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from nasa.backends.local.attention import flash
from nasa.backends.local.attention.blockwise import BlockwiseAttention, ScoreSettings
from nasa.backends.local.packing import Pack
from nasa.core.heads import Head
from nasa.prompting.prompts import Prompt

NAME = "nasa_packed"
Prefix = dict[int, tuple[Tensor, Tensor]]
"""Each layer's keys and values for the tokens that all prompts begin with."""
T = TypeVar("T")

_CHANNELS = 8
"""Fused kernels want a width that 8 divides, so the one indicator channel comes with seven empty ones."""


class PackedAttention:
    """One pass's attention. The first `cached` tokens of the pack are not run: `prefix` stands for them.

    `coarse` says that the model computes in 16 bits or fewer. `marks` says where the label words are, for NAS and for
    the `masked_heads` heads. No layer reads a tensor's values on the host, so a GPU is never waited for.
    """

    def __init__(
        self,
        pack: Pack,
        coarse: bool,
        *,
        prefix: Prefix | None = None,
        marks: Prompt | None = None,
        nas: bool = False,
        masked_heads: Collection[Head] = (),
    ) -> None:
        self.pack, self.cached = pack, len(next(iter(prefix.values()))[0]) if prefix else 0
        self.keep: Prefix | None = None
        """Set to a dict to receive each layer's keys and values."""
        self.nas: dict[int, Tensor] = {}  # layer -> [members, heads]
        self._prefix, self._marks, self._reads_nas, self._masked_heads = prefix, marks, nas, masked_heads
        self._coarse = coarse
        self._made: dict[object, object] = {}

    def __call__(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings
    ) -> Tensor:  # [tokens, heads, dim]
        if self.keep is not None:
            self.keep[layer] = (k, v)
        if self._prefix:
            k, v = (torch.cat(pair) for pair in zip(self._prefix[layer], (k, v), strict=True))
        dtype = v.dtype
        if q.is_cpu and self._coarse:
            # The order of attention's sums depends on the pack. Even from float32, a few then round to other coarse
            # values, and later layers grow that to 0.03 in probability. From float64 they round alike.
            # Tuning needs no such promise, and takes float32, whose backward pass is the fastest.
            wide = torch.float32 if any(part.requires_grad for part in (q, k, v)) else torch.float64
            q, k, v = q.to(wide), k.to(wide), v.to(wide)
        if (marks := self._marks) is None or not self._reads_nas:
            return self._mix(layer, q, k, v, scoring).to(dtype)
        # A value channel that is 1 at the two label words comes out as A[i,y] + A[i,n].
        labels, width = (marks.yes_position, marks.no_position), v.shape[-1]
        wide_q, wide_k, wide_v = (functional.pad(part, (0, _CHANNELS)) for part in (q, k, v))
        for label in labels:
            wide_v[label, :, width].fill_(1)
        mixed = self._mix(layer, wide_q, wide_k, wide_v, scoring)
        # The softmax's denominator cancels in ln(A[i,n] / A[i,y]), so weights that underflow do no harm.
        yes, no = scoring.scores(q.transpose(0, 1), torch.stack([k[label] for label in labels], dim=1)).unbind(-1)
        counted = self._once(_counted, self.pack, self.cached, marks, scoring.window, q.device)
        self.nas[layer] = counted @ (mixed[:, :, width] * (no - yes).T).float()
        return mixed[..., :width].to(dtype)

    def _mix(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:
        kind: Callable[..., flash.FlashAttention | BlockwiseAttention] = (
            flash.FlashAttention if flash.fits(q, v, scoring) else BlockwiseAttention
        )
        mixed = self._once(kind, self.pack, self.cached, q.device).mix(q, k, v, scoring)
        if heads := [head.head for head in self._masked_heads if head.layer == layer]:
            blind = self._once(BlockwiseAttention, self.pack, self.cached, q.device, self._marks)
            mixed[:, heads] = blind.mix(q, k, v, scoring)[:, heads]
        return mixed

    def _once(self, make: Callable[..., T], *given: object) -> T:
        """What the layers on one device share."""
        if (key := (make, *given)) not in self._made:
            self._made[key] = make(*given)
        return cast(T, self._made[key])


def _counted(pack: Pack, cached: int, marks: Prompt, window: int | None, device: torch.device) -> Tensor:
    """The rows whose terms make up each member's NAS, as [members, tokens]."""
    positions = np.array(pack.positions)
    rows = pack.paths() & (positions >= marks.first_row)
    if window:
        rows &= positions - min(marks.yes_position, marks.no_position) < window
    return torch.tensor(rows[:, cached:], device=device).float()


current: ContextVar[PackedAttention] = ContextVar("attention")


def _attend(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, _mask: None, **given: Any) -> tuple[Tensor, None]:
    if given.get("s_aux") is not None:
        raise NotImplementedError("attention sinks")
    scale = given.get("scaling") or q.shape[-1] ** -0.5
    layer: Any = module.layer_idx
    window = given["sliding_window"] if "sliding_window" in given else _window(getattr(module, "config", None), layer)
    q, k, v = (part[0].transpose(0, 1) for part in (q, k, v))
    return current.get()(layer, q, k, v, ScoreSettings(scale, window, given.get("softcap")))[None].contiguous(), None


def _window(config: Any, layer: int) -> int | None:
    """Some architectures put their window only in the mask. Those that have no such setting ignore a stray one."""
    kinds = getattr(config, "layer_types", None)
    slides = hasattr(type(config), "sliding_window") and (not kinds or kinds[layer] == "sliding_attention")
    return config.sliding_window if slides else None


AttentionInterface.register(NAME, _attend)
