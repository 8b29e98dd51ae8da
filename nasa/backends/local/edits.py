"""Edits: changes to a model that hooks apply during a forward pass. The base's weights are never written to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from nasa.backends.local.layout import ModelLayout
from nasa.core.heads import Head, HeadSlice
from nasa.delta.file import Tensors


@dataclass(frozen=True)
class Edits:
    tensors: Mapping[HeadSlice, Tensor] = field(default_factory=dict)  # float32 [head_dim, hidden]
    id: str | None = None
    """A cache key for these exact values. Values that are being tuned have none."""
    masked_heads: frozenset[Head] = frozenset()
    """The heads that cannot see the label words from the instruction's end on. Only the study masks heads."""
    low_rank: Mapping[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)  # [rank, in], [out, rank]
    """The two LoRA factors of some linear layers. Only the study uses them."""

    @property
    def parameters(self) -> list[Tensor]:
        return [*self.tensors.values(), *(factor for pair in self.low_rank.values() for factor in pair)]

    def arrays(self) -> Tensors:
        """Copy the heads' tensors to the host, in the form that a delta stores."""
        return {head_slice: tensor.cpu().numpy() for head_slice, tensor in self.tensors.items()}


BASE = Edits(id="base")


@contextmanager
def applied(layout: ModelLayout, edits: Edits) -> Iterator[None]:
    changes: dict[nn.Module, list[tuple[slice, Tensor]]] = defaultdict(list)
    for head_slice, tensor in edits.tensors.items():
        module, columns = layout.locate(head_slice)
        changes[module].append((columns, tensor))
    with ExitStack() as hooks:
        for module, own in changes.items():
            own.sort(key=lambda change: change[0].start)  # so that rounding does not follow the order of the tensors
            hooks.enter_context(module.register_forward_hook(partial(_add_terms, own)))
        for module, factors in edits.low_rank.items():
            hooks.enter_context(module.register_forward_hook(partial(_add_low_rank, *factors)))
        yield


def _add_terms(changes: list[tuple[slice, Tensor]], _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    terms = inputs[0].to(output.device).float() @ torch.cat([tensor for _, tensor in changes]).to(output.device).T
    edited = output.clone()
    for (columns, _tensor), term in zip(changes, terms.chunk(len(changes), dim=-1), strict=True):
        edited[..., columns].add_(term)
    return edited


def _add_low_rank(down: Tensor, up: Tensor, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    term = inputs[0].to(output.device).float() @ down.to(output.device).T @ up.to(output.device).T
    return (output + term).to(output.dtype)
