"""A matrix in FBGEMM's layout of float16, whose x86 kernels multiply float32 by it without a widened copy."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

_RANGE = (2**-6, 2**16 - 2**8)
"""For the largest weight. float16 holds a bfloat16 exactly, but rounds those under 2**-17 to steps of 2**-24."""


class Fp16Matrix:
    def __init__(self, blocks: Iterable[Tensor]) -> None:  # float32 [some rows, in] each
        self._blocks: list[Any] = [torch.ops.quantized.linear_prepack_fp16(block, None) for block in blocks]

    def times(self, inputs: Tensor) -> Tensor:  # [tokens, in] -> [tokens, out]
        parts: list[Tensor] = [torch.ops.quantized.linear_dynamic_fp16(inputs, own) for own in self._blocks]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def unpacked(self) -> Tensor:  # float32 [out, in]
        return torch.cat([torch.ops.quantized.linear_unpack_fp16(own)[0] for own in self._blocks]).float()


def fits(weight: Tensor) -> bool:
    if not available():
        return False
    low, high = weight.aminmax()
    return _RANGE[0] <= float(torch.maximum(-low, high)) <= _RANGE[1]


@cache
def available() -> bool:
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    try:
        return bool(Fp16Matrix([torch.ones(8, 8)]).times(torch.ones(1, 8)).eq(8).all())
    except (AttributeError, RuntimeError):  # a build without FBGEMM
        return False
