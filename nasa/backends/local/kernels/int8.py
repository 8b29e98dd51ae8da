"""Opt-in int8 arithmetic on x86 CPUs, for the linear layers inside the decoder's blocks. All else stays float32.

Weights have a scale for each row, and inputs one for each token. A few channels of the inputs are far larger than the
rest, so both sides are first turned by one Hadamard matrix, which spreads those out and changes no product. Centring
and smoothing the channels from a sample of text as well was no more exact.
"""

import math
from functools import cache

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.layout import weight_of
from nasa.core.errors import OptionError

_TURNED_TOGETHER = 64
_ZERO = 128
"""oneDNN has fast kernels only for unsigned inputs."""


def require_int8(device: torch.device) -> None:
    if device.type != "cpu" or not torch.cpu.get_capabilities().get("avx2"):
        raise OptionError("int8 runs only on x86 CPUs with AVX2. Choose another --dtype, or --device cpu.")


def quantise(layers: nn.Module) -> None:
    """A router stays as it is: a small error there sends a token to another expert."""
    inputs = _Inputs()
    for parent in list(layers.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear | Conv1D) and name not in ("gate", "router"):
                setattr(parent, name, _Int8Linear(child, inputs))


class _Inputs:
    """Remembers the latest, since the query, key and value layers get the same one, as do gate and up."""

    def __init__(self) -> None:
        self._latest: tuple[Tensor, Tensor, Tensor] | None = None

    def rounded(self, inputs: Tensor) -> tuple[Tensor, Tensor]:  # [tokens, in] of uint8, [tokens, 1]
        if (latest := self._latest) is None or latest[0] is not inputs:
            turned = _turned(inputs.flatten(0, -2))
            scales = _scales(turned, 127)
            latest = self._latest = inputs, turned.div_(scales).add_(_ZERO + 0.5).to(torch.uint8), scales
        return latest[1:]


class _Int8Linear(nn.Module):
    def __init__(self, plain: nn.Linear | Conv1D, inputs: _Inputs) -> None:
        super().__init__()
        turned = _turned(weight_of(plain).float())
        scales = _scales(turned, _largest_weight())
        self._packed, self._scales = _pack(turned.div_(scales).round_()), scales[:, 0]
        self._inputs, self.bias = inputs, plain.bias
        self.weight = turned.to("meta")  # only its shape is left

    def forward(self, inputs: Tensor) -> Tensor:
        rounded, scales = self._inputs.rounded(inputs)
        outputs: Tensor = _product(rounded, self._packed, self._scales).mul_(scales).unflatten(0, inputs.shape[:-1])
        return outputs if self.bias is None else outputs.add_(self.bias)


def _turned(rows: Tensor) -> Tensor:
    size = math.gcd(rows.shape[1], _TURNED_TOGETHER)
    return torch.mm(rows.reshape(-1, size), _hadamard(size)).view(rows.shape)


@cache
def _hadamard(size: int) -> Tensor:
    return torch.tensor(hadamard(size) / math.sqrt(size), dtype=torch.float32)


def _scales(rows: Tensor, largest: int) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-20).div_(largest)


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)
    return packed


def _product(rounded: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    zeros = torch.zeros(len(scales), dtype=torch.long)
    outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
        rounded, 1.0, _ZERO, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return outputs


@cache
def _largest_weight() -> int:
    """Without VNNI, two products are added in 16 bits, which overflow unless the weights give up a bit."""
    inputs, weight = torch.full((64, 64), 255, dtype=torch.uint8), torch.full((64, 64), 127)
    exact = _product(inputs, _pack(weight), torch.ones(64)) == 64 * 127 * 127
    return 127 if exact.all() else 63
