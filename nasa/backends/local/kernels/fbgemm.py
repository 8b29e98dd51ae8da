"""A matrix in FBGEMM's layout of float16, whose x86 kernels multiply float32 by it without a widened copy."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

_RANGE = (2**-6, 2**16 - 2**8)
"""Range for the largest weight. float16 holds a bfloat16 exactly, but rounds any under 2**-17 to steps of 2**-24."""


class Fp16Matrix:
    def __init__(self, blocks: Iterable[Tensor]) -> None:  # float32 [some rows, in] each
        self._blocks: list[Any] = [torch.ops.quantized.linear_prepack_fp16(block, None) for block in blocks]

    def matmul(self, inputs: Tensor) -> Tensor:  # [tokens, in] -> [tokens, out]
        outputs: list[Tensor] = [torch.ops.quantized.linear_dynamic_fp16(inputs, block) for block in self._blocks]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)

    def unpacked(self) -> Tensor:  # float32 [out, in]
        return torch.cat([torch.ops.quantized.linear_unpack_fp16(block)[0] for block in self._blocks]).float()


def can_pack(weight: Tensor) -> bool:
    if not available():
        return False
    low, high = weight.aminmax()
    return _RANGE[0] <= float(torch.maximum(-low, high)) <= _RANGE[1]


@cache
def available() -> bool:
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    try:
        return bool(Fp16Matrix([torch.ones(8, 8)]).matmul(torch.ones(1, 8)).eq(8).all())
    except (AttributeError, RuntimeError):  # a build without FBGEMM
        return False
