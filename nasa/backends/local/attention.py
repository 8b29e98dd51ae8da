"""Attention over a pack of prompts, by blocks or through FlashAttention, and the NAS that is read from it."""

import inspect
import operator
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

from nasa.backends.local.packing import Pack, pack_together
from nasa.core.heads import Head
from nasa.core.runs import raise_if_cancelled, silent
from nasa.prompting.prompts import Prompt

_MAX_MASK_CELLS = 2**22
"""Largest total size of the masks that layers share. Larger ones are rebuilt, as they grow with length squared."""
_MAX_HEAD_DIM = 256
_MAX_KEYS = 2**16
"""Most keys in one kernel call. A shared context is copied for each member, so many questions take several calls."""
_TAKES_GROUPS = "enable_gqa" in inspect.signature(varlen_attn).parameters
"""Whether query heads may share a key head. In torch 2.11 they may not, so each gets a copy."""
IMPLEMENTATION = "nasa_packed"
Prefix = dict[int, tuple[Tensor, Tensor]]
"""A prefix holds each layer's keys and values for the tokens that all prompts begin with."""
pause: ContextVar[Callable[[], None]] = ContextVar("pause", default=silent)
"""A function that each layer calls before it attends and after each block. Other passes may run in it."""
_CHANNELS = 8
"""Number of channels added to measure NAS. One is used, but fused kernels need a width that 8 divides."""


@dataclass(frozen=True)
class ScoreSettings:
    """The scale, sliding window, soft cap and sinks with which one layer scores its queries against its keys."""

    scale: float
    window: int | None
    cap: float | None
    sinks: Tensor | None = None  # [heads]
    """Each head's score for a key that has no value, and takes its share of the softmax."""

    @property
    def fusable(self) -> bool:
        """Whether fused kernels can compute this attention. They know no soft cap and no sinks."""
        return not self.cap and self.sinks is None

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:  # [..., heads, tokens, dim] each
        if self.fusable:
            return functional.scaled_dot_product_attention(q, k, v, mask, scale=self.scale, enable_gqa=True)
        scores = self.scores(q, k) + mask
        if self.sinks is not None:
            scores = torch.cat([scores, self.sinks.to(scores)[:, None, None].expand_as(scores[..., :1])], dim=-1)
        return scores.softmax(-1)[..., : k.shape[-2]].to(v.dtype) @ _repeat_kv(v, q)

    def scores(self, q: Tensor, k: Tensor) -> Tensor:  # [..., heads, rows, dim], [..., key heads, columns, dim]
        dtype = torch.promote_types(q.dtype, torch.float32)
        scores = q.to(dtype) @ _repeat_kv(k, q).to(dtype).mT * self.scale
        return torch.tanh(scores / self.cap) * self.cap if self.cap else scores


def _repeat_kv(grouped: Tensor, q: Tensor) -> Tensor:
    return grouped.repeat_interleave(q.shape[-3] // grouped.shape[-3], dim=-3)


@dataclass
class PackedAttention:
    """The attention of one forward pass. No layer reads a tensor's values on the host, so none waits for a GPU."""

    pack: Pack
    low_precision: bool
    """Whether the model computes in 16 bits or fewer."""
    prefix: Prefix | None = None
    """The keys and values of the pack's first `cached` tokens, which are not run."""
    reads_nas: bool = False
    masked_heads: Collection[Head] = ()
    captured: Prefix | None = None
    """A dict that receives each layer's keys and values."""
    observe: Callable[[int, Tensor], None] = silent
    """A function that is given each layer's number and output."""

    def __post_init__(self) -> None:
        self.cached = len(next(iter(self.prefix.values()))[0]) if self.prefix else 0
        self.nas: dict[int, Tensor] = {}  # layer -> [members, heads]
        self._once: Callable[..., Any] = cache(operator.call)  # the layers on one device share what this builds

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:
        """Return one layer's attention output. The inputs and the output are each [tokens, heads, dim]."""
        if self.captured is not None:
            self.captured[layer] = (k, v)
        if self.prefix:
            k, v = (torch.cat(pair) for pair in zip(self.prefix[layer], (k, v), strict=True))
        dtype = v.dtype
        if q.is_cpu and self.low_precision:
            # The order of attention's sums depends on the pack. Even from float32, a few then round to other 16-bit
            # values, and later layers grow that to 0.03 in probability. From float64 they round alike.
            # Tuning needs no such promise, and takes float32, whose backward pass is the fastest.
            compute_dtype = torch.float32 if any(tensor.requires_grad for tensor in (q, k, v)) else torch.float64
            q, k, v = (tensor.to(compute_dtype) for tensor in (q, k, v))
        if not self.reads_nas:
            return self._attend(layer, q, k, v, scoring).to(dtype)

        # A value channel that is 1 at the two label words comes out as A[i,y] + A[i,n].
        prompt = self.pack.prompts[0]
        labels = (prompt.yes_position, prompt.no_position)
        width = v.shape[-1]
        padded_q, padded_k, padded_v = (functional.pad(tensor, (0, _CHANNELS)) for tensor in (q, k, v))
        for label in labels:
            padded_v[label, :, width].fill_(1)
        output = self._attend(layer, padded_q, padded_k, padded_v, scoring)
        # The softmax's denominator cancels in ln(A[i,n] / A[i,y]), so weights that underflow do no harm.
        yes, no = scoring.scores(q.transpose(0, 1), torch.stack([k[label] for label in labels], dim=1)).unbind(-1)
        nas_rows = self._once(_nas_rows, self.pack, self.cached, prompt, scoring.window, q.device)
        self.nas[layer] = nas_rows @ (output[:, :, width] * (no - yes).T).float()
        return output[..., :width].to(dtype)

    def _attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:
        kernel = FlashAttention if can_use_flash(q, v, scoring) else BlockwiseAttention
        output: Tensor = self._once(kernel, self.pack, self.cached, q.device).attend(q, k, v, scoring)
        if heads := [head.head for head in self.masked_heads if head.layer == layer]:
            masked = self._once(BlockwiseAttention, self.pack, self.cached, q.device, self.pack.prompts[0])
            output[:, heads] = masked.attend(q, k, v, scoring)[:, heads]
        return output


def _nas_rows(pack: Pack, cached: int, prompt: Prompt, window: int | None, device: torch.device) -> Tensor:
    """Return a mask of the rows whose terms make up each member's NAS, as [members, tokens]."""
    positions = np.array(pack.positions)
    rows = pack.paths(pack.last_indices) & (positions >= prompt.first_row)
    if window:
        rows &= positions - min(prompt.yes_position, prompt.no_position) < window
    return torch.tensor(rows[:, cached:], device=device).float()


class BlockwiseAttention:
    """Masked attention over one pack, whose first `cached` tokens have keys and values but no queries.

    If `mask_labels_of` is given, the rows that NAS counts cannot see that prompt's label words.
    """

    def __init__(self, pack: Pack, cached: int, device: torch.device, mask_labels_of: Prompt | None = None) -> None:
        # A block also scores its rows against each other, which is wasted on rows of different prompts.
        step, budget = (min(max(32, max(pack.positions) // 3), 128), 1024) if device.type == "cpu" else (512, 16384)
        self._positions, self._ends = (torch.tensor(ints, device=device) for ints in (pack.positions, pack.ends))
        self._batches = [
            [
                pad_sequence(list(part), batch_first=True, padding_value=-1).to(device)
                for part in zip(*batch, strict=True)
            ]
            for batch in _batch_blocks(pack, cached, step, budget)
        ]
        """The rows and the columns of each batch, as [blocks, rows] and [blocks, columns]. Padding is column -1."""
        self._keeps_masks = sum(columns.numel() for _, columns in self._batches) * step <= _MAX_MASK_CELLS
        self._masks: dict[object, Tensor] = {}
        self._mask_labels_of = mask_labels_of

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:  # [tokens, heads, dim] each
        outputs = []
        sizes = [rows.numel() for rows, _ in self._batches]
        for (rows, columns), batch_q in zip(self._batches, q.split(sizes), strict=True):
            mask = self._mask(rows, columns, scoring.window, q.dtype)
            seen = columns.flatten().clamp(min=0)
            queries, keys, values = (
                tensor.unflatten(0, (len(rows), -1)).transpose(1, 2)  # [blocks, heads, tokens, dim]
                for tensor in (batch_q, k.index_select(0, seen), v.index_select(0, seen))
            )
            outputs.append(scoring.attend(queries, keys, values, mask).transpose(1, 2).flatten(0, 1))
            pause.get()()
        return torch.cat(outputs)

    def _mask(self, rows: Tensor, columns: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
        if (key := (id(rows), window)) in self._masks:
            return self._masks[key].to(dtype)
        rows = rows[:, None, :, None]
        columns = columns[:, None, None]
        visible = (columns >= 0) & (columns <= rows) & (rows < self._ends[columns])
        if window:
            visible &= self._positions[rows] - self._positions[columns] < window
        if prompt := self._mask_labels_of:
            labels = (columns == prompt.yes_position) | (columns == prompt.no_position)
            visible &= ~labels | (self._positions[rows] < prompt.first_row)
        mask = torch.where(visible, 0, -torch.inf).to(dtype)  # [blocks, 1, rows, columns]
        if self._keeps_masks:
            self._masks[key] = mask
        return mask


def _batch_blocks(pack: Pack, first: int, step: int, budget: int) -> list[list[tuple[Tensor, Tensor]]]:
    """Return each block's rows and the columns that they may see, in batches of up to `budget` padded columns."""
    ends = torch.tensor(pack.ends)
    batches: list[list[tuple[Tensor, Tensor]]] = []
    for rows in torch.arange(first, len(ends)).split(step):
        [columns] = torch.where(ends[: rows[-1] + 1] > rows[0])
        grown = [*batches[-1], (rows, columns)] if batches and len(rows) == step else []
        if grown and len(grown) * max(len(seen) for _, seen in grown) <= budget:
            batches[-1] = grown
        else:
            batches.append([(rows, columns)])
    return batches


@dataclass(frozen=True)
class _KernelCall:
    rows: int
    columns: Tensor
    cu_seqlens: tuple[Tensor, Tensor]
    """The cumulative sequence lengths of the queries and of the keys."""
    max_seqlens: tuple[int, int]


class FlashAttention:
    """FlashAttention over one pack, whose first `cached` tokens have keys and values but no queries.

    Each member is one sequence. Its queries are the tokens that it brought to the pack, and its keys are its whole
    prompt. The kernel lines the last query up with the last key, so it needs no mask.
    """

    def __init__(self, batch: Pack, cached: int, device: torch.device) -> None:
        self._calls = []
        for sequences in _sequences(batch, cached):
            rows, paths = zip(*sequences, strict=True)
            widths = [len(path) for path in paths]
            queries = torch.tensor([0, *accumulate(rows)], dtype=torch.int32, device=device)
            keys = torch.tensor([0, *accumulate(widths)], dtype=torch.int32, device=device)
            columns = torch.tensor(np.concatenate(paths), device=device)
            self._calls.append(_KernelCall(sum(rows), columns, (queries, keys), (max(rows), max(widths))))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scoring: ScoreSettings) -> Tensor:  # [tokens, heads, dim] each
        outputs = []
        window = (scoring.window - 1 if scoring.window else -1, 0)
        grouped: dict[str, Any] = {"enable_gqa": True} if _TAKES_GROUPS else {}
        if not grouped:
            k, v = (tensor.repeat_interleave(q.shape[1] // tensor.shape[1], dim=1) for tensor in (k, v))
        for call, queries in zip(self._calls, q.contiguous().split([call.rows for call in self._calls]), strict=True):
            qkv = (queries, k.index_select(0, call.columns), v.index_select(0, call.columns))
            output = varlen_attn(
                *qkv, *call.cu_seqlens, *call.max_seqlens, scale=scoring.scale, window_size=window, **grouped
            )
            assert isinstance(output, Tensor)
            outputs.append(output)
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _sequences(batch: Pack, cached: int) -> Iterator[list[tuple[int, list[int]]]]:
    """Yield each kernel call's sequences, as (number of queries, key indices). A repeated prompt adds none."""
    sequences: list[tuple[int, list[int]]] = []
    keys = 0
    done = cached
    for path in map(np.flatnonzero, batch.paths(np.concatenate(batch.read_indices))):
        if (rows := int(path[-1]) + 1 - done) <= 0:
            continue
        if sequences and keys + len(path) > _MAX_KEYS:
            yield sequences
            sequences = []
            keys = 0
        sequences.append((rows, path.tolist()))
        keys += len(path)
        done += rows
    yield sequences


def can_use_flash(q: Tensor, v: Tensor, scoring: ScoreSettings) -> bool:
    """Return whether the kernel can take these tensors."""
    width = q.shape[-1]
    valid = width == v.shape[-1] and width % 8 == 0 and width <= _MAX_HEAD_DIM
    return q.is_cuda and q.dtype.itemsize == 2 and valid and scoring.fusable and kernel_works(q.device, q.dtype)


@cache
@torch.no_grad()
def kernel_works(device: torch.device, dtype: torch.dtype) -> bool:
    """Compare the kernel once with blockwise attention. Old GPUs lack it, and builds differ in how they align rows."""
    batch = pack_together((0, 1, 2, 3, 4, 5), (0, 1, 2, 3, 6, 7, 8), (0, 1, 2, 9))
    rng = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(len(batch.tokens), heads, 64, generator=rng).to(device, dtype) for heads in (4, 2, 2))
    try:
        for scoring in (ScoreSettings(0.1, None, None), ScoreSettings(0.1, 3, None)):
            actual = FlashAttention(batch, 2, device).attend(q[2:], k, v, scoring)
            expected = BlockwiseAttention(batch, 2, device).attend(q[2:], k, v, scoring)
            torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.05)
    except (AssertionError, RuntimeError) as error:
        warnings.warn(f"Attention on {device} takes the slower path: {str(error).splitlines()[0]}", stacklevel=1)
        return False
    return True


current_attention: ContextVar[PackedAttention] = ContextVar("attention")


def _forward(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, _mask: None, **kwargs: Any) -> tuple[Tensor, None]:
    pause.get()()
    raise_if_cancelled()
    scale = kwargs.get("scaling") or q.shape[-1] ** -0.5
    layer: Any = module.layer_idx
    window = kwargs["sliding_window"] if "sliding_window" in kwargs else _window(getattr(module, "config", None), layer)
    q, k, v = (tensor[0].transpose(0, 1) for tensor in (q, k, v))
    attention = current_attention.get()
    output = attention(layer, q, k, v, ScoreSettings(scale, window, kwargs.get("softcap"), kwargs.get("s_aux")))
    attention.observe(layer, output)
    return output[None].contiguous(), None


def _window(config: Any, layer: int) -> int | None:
    """Return a layer's window, for models that put it only in the mask. A model with no such setting ignores it."""
    layer_types = getattr(config, "layer_types", None)
    slides = hasattr(type(config), "sliding_window") and (not layer_types or layer_types[layer] == "sliding_attention")
    return config.sliding_window if slides else None


AttentionInterface.register(IMPLEMENTATION, _forward)
