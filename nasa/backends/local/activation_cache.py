"""Starting a pass at the lowest tuned layer, from activations that tuning cannot change."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from nasa.backends.local.layout import running_as
from nasa.backends.local.packing import Pack
from nasa.prompting.prefixes import Ids

_MAX_BYTES = 2**30


class StopForward(Exception):
    """Ends a pass that was run only to fill a shortcut."""


class ActivationCache:
    """Remembers what enters `layer` for each prompt. It holds while no edit below that layer changes."""

    def __init__(self, layer: int) -> None:
        self.layer = layer
        self._entering: dict[Ids, Tensor] = {}  # [prompt tokens, hidden]
        self._bytes = 0
        self.only_learning = False

    @property
    def full(self) -> bool:
        return self._bytes >= _MAX_BYTES

    @contextmanager
    def taken(self, layers: nn.ModuleList, prompts: Sequence[Ids], pack: Pack) -> Iterator[None]:
        """Skip the lower layers if all of the pack's prompts are known, and learn them otherwise."""
        members = [prompts[member] for member in pack.members]
        known = all(ids in self._entering for ids in members)

        def enter(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            if known and not self.only_learning:
                own = [self._entering[ids][shared:] for ids, shared in zip(members, pack.shared, strict=True)]
                return torch.cat(own)[None], *inputs[1:]
            for ids, path in zip(members, torch.from_numpy(pack.paths()), strict=True):
                if ids not in self._entering and not self.full:
                    self._entering[ids] = inputs[0][0, path].detach()
                    self._bytes += self._entering[ids].nbytes
            if self.only_learning:
                raise StopForward
            return inputs

        with ExitStack() as stack:
            for layer in list(layers)[: self.layer] if known else ():
                stack.enter_context(running_as(layer, _pass_through))
            stack.enter_context(layers[self.layer].register_forward_pre_hook(enter))
            yield


def _pass_through(hidden: Tensor, *_: object, **__: object) -> Tensor:
    return hidden
