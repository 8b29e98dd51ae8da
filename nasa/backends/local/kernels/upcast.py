"""Float32 arithmetic over weights that stay in 16 bits.

A CPU without bfloat16 instructions multiplies float32 several times faster. This gives float32's speed and results in
half of its memory: through FBGEMM where that fits, and otherwise by widening one matrix at a time.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor, nn

from nasa.backends.local.kernels.fbgemm import Fp16Matrix, fits
from nasa.core.memory import discard, memory_limit, trim_heap

_BLOCK = 2**24
"""Weights widened at once. Smaller blocks fit the processor's cache, and still measured slower."""
_MAX_DOUBLED = 2**27
"""An output layer of more weights is not packed, since it is needed as it is too."""
_MAX_PACKERS = 4
_LARGEST_SHARE = 0.2
"""Of the memory, for weights to be packed. Processes cannot share those, and tuning doubles them."""
_scratch = threading.local()


def _blocks(weight: Tensor) -> Iterator[Tensor]:
    """Each block lasts until the next. Fresh memory for each would cost more in page faults than the copy does."""
    for block in weight.split(max(1, _BLOCK // weight.shape[1])):
        if not hasattr(_scratch, "values") or len(_scratch.values) < block.numel():
            with torch.inference_mode(False):
                _scratch.values = torch.empty(block.numel())
        yield _scratch.values[: block.numel()].view(block.shape).copy_(block)


def _linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """PyTorch sends float32 to MKL, which takes half as long again as oneDNN for a few tokens."""
    if not torch.backends.mkldnn.is_available():
        return inputs @ weight.T
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")
    return outputs


class _Product(torch.autograd.Function):
    """The product with a frozen layer's weight. Autograd would keep every widened copy."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: "_UpcastLinear") -> Tensor:  # [tokens, in]
        ctx.layer = layer
        return layer.times(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.times_transpose(gradient), None


class _UpcastLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.reshape(-1, self.in_features)
        flat = _Product.apply(flat, self) if flat.requires_grad else self.times(flat)  # type: ignore[no-untyped-call]
        outputs = flat.view(*inputs.shape[:-1], self.out_features)
        return outputs if self.bias is None else outputs + self.bias

    def times(self, inputs: Tensor) -> Tensor:
        parts = [_linear(inputs, block) for block in _blocks(self.weight)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def times_transpose(self, gradient: Tensor) -> Tensor:
        parts = gradient.split(max(1, _BLOCK // self.in_features), dim=1)
        terms = (_linear(part, block.T) for part, block in zip(parts, _blocks(self.weight), strict=True))
        return reduce(torch.add, terms)


class PackedLinear(_UpcastLinear):
    """Its `weight` may be only a shape. The first backward pass packs the transpose too, which doubles its memory."""

    packed: Fp16Matrix

    def times(self, inputs: Tensor) -> Tensor:
        return self.packed.times(inputs)

    def times_transpose(self, gradient: Tensor) -> Tensor:
        return self.transpose.times(gradient)

    @cached_property
    def transpose(self) -> Fp16Matrix:
        return Fp16Matrix(_blocks(self.packed.unpacked().T))


class _UpcastEmbedding(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).float()


_WIDE: dict[type, type] = {nn.Linear: _UpcastLinear, nn.Embedding: _UpcastEmbedding}


def can_upcast(model: nn.Module) -> bool:
    """A 16-bit buffer was rounded while the model was built, so its float32 value is lost."""
    return not any(buffer.dtype in (torch.bfloat16, torch.float16) for buffer in model.buffers())


def upcast(model: nn.Module, head: nn.Module | None = None) -> None:
    """Make a 16-bit model compute in float32. Only its linear layers and embeddings stay narrow.

    The linear layers' old weights are destroyed, except those that are tied and that of `head`, the output layer.
    """
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if not (type(module) in _WIDE and name == "weight"):
                setattr(module, name, nn.Parameter(parameter.float(), requires_grad=False))
        module.__class__ = _WIDE.get(type(module), type(module))
    if sum(own.nbytes for own in model.parameters()) > _LARGEST_SHARE * memory_limit():
        return
    uses = Counter(own.data_ptr() for _, own in model.named_parameters(remove_duplicate=False))
    layers = [own for own in model.modules() if type(own) is _UpcastLinear]
    kept = [own is head or uses[own.weight.data_ptr()] > 1 for own in layers]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_PACKERS)) as packers:
        list(packers.map(_pack, layers, kept))


def free_transposes(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, PackedLinear):
            vars(module).pop("transpose", None)
    trim_heap()


def _pack(layer: Any, keep_weight: bool) -> None:
    weight = layer.weight
    if (keep_weight and weight.numel() > _MAX_DOUBLED) or not fits(weight):
        return
    layer.packed, layer.__class__ = Fp16Matrix(_blocks(weight)), PackedLinear
    if not keep_weight:
        del layer.weight
        layer.weight = torch.empty_like(weight, device="meta", dtype=torch.float32)
        discard(weight)
