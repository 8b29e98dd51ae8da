"""Float32 arithmetic over weights that stay in their stored 16 bits.

A CPU without bfloat16 instructions multiplies float32 several times faster. Widening a few rows at a time
gives float32's speed and exact results in half of its memory.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


def _blocks(weight: Tensor, tokens: int) -> Iterator[tuple[slice, Tensor]]:
    # Few tokens wait on memory, so their block stays in the processor's cache. Many gain from a large product.
    size = 2**20 if tokens < 128 else 2**22
    step = max(64, size // weight.shape[1] // 64 * 64)
    scratch = torch.empty(min(step, len(weight)), weight.shape[1])
    for start in range(0, len(weight), step):
        block = weight[start : start + step]
        yield slice(start, start + step), scratch[: len(block)].copy_(block)


class _Product(torch.autograd.Function):
    """`inputs @ weight.T` for a frozen weight. Autograd would keep every widened copy."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:  # [tokens, in], [out, in]
        ctx.weight = weight
        outputs = inputs.new_empty(len(inputs), len(weight))
        for rows, block in _blocks(weight, len(inputs)):
            torch.mm(inputs, block.T, out=outputs[:, rows])
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = gradient.new_zeros(len(gradient), ctx.weight.shape[1])
        for rows, block in _blocks(ctx.weight, len(gradient)):
            total.addmm_(gradient[:, rows], block)
        return total, None


class _WideLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        flat: Tensor = _Product.apply(inputs.reshape(-1, self.in_features), self.weight)  # type: ignore[no-untyped-call]
        outputs = flat.view(*inputs.shape[:-1], self.out_features)
        return outputs if self.bias is None else outputs + self.bias


def can_widen(model: nn.Module) -> bool:
    """A 16-bit buffer was rounded while the model was built, so its float32 value is lost."""
    return not any(buffer.dtype in (torch.bfloat16, torch.float16) for buffer in model.buffers())


def widen(model: nn.Module) -> None:
    """Make a 16-bit model compute in float32. Only the weights of its linear layers stay narrow."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if not (type(module) is nn.Linear and name == "weight"):
                setattr(module, name, nn.Parameter(parameter.float(), requires_grad=False))
        if type(module) is nn.Linear:
            module.__class__ = _WideLinear
