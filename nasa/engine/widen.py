"""Float32 arithmetic over weights that stay in their stored 16 bits.

A CPU without bfloat16 instructions multiplies float32 several times faster. Widening one matrix at a time
gives float32's speed and exact results in half of its memory.
"""

import threading
from collections.abc import Iterator
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

_BLOCK = 2**24
"""Weights widened at once. Smaller blocks fit the processor's cache, and still measured slower."""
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
    """`inputs @ weight.T` for a frozen weight. Autograd would keep every widened copy."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:  # [tokens, in], [out, in]
        ctx.weight = weight
        parts = [_linear(inputs, block) for block in _blocks(weight)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        parts = gradient.split(max(1, _BLOCK // ctx.weight.shape[1]), dim=1)
        terms = (_linear(part, block.T) for part, block in zip(parts, _blocks(ctx.weight), strict=True))
        return reduce(torch.add, terms), None


class _WideLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        flat: Tensor = _Product.apply(inputs.reshape(-1, self.in_features), self.weight)  # type: ignore[no-untyped-call]
        outputs = flat.view(*inputs.shape[:-1], self.out_features)
        return outputs if self.bias is None else outputs + self.bias


class _WideEmbedding(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).float()


_WIDE: dict[type, type] = {nn.Linear: _WideLinear, nn.Embedding: _WideEmbedding}


def can_widen(model: nn.Module) -> bool:
    """A 16-bit buffer was rounded while the model was built, so its float32 value is lost."""
    return not any(buffer.dtype in (torch.bfloat16, torch.float16) for buffer in model.buffers())


def widen(model: nn.Module) -> None:
    """Make a 16-bit model compute in float32. Only its linear layers and embeddings stay narrow."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if not (type(module) in _WIDE and name == "weight"):
                setattr(module, name, nn.Parameter(parameter.float(), requires_grad=False))
        module.__class__ = _WIDE.get(type(module), type(module))
