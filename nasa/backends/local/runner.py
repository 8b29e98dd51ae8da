"""What the two engines share: running prompts a batch at a time, cached activations, and the heads' outputs."""

import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from nasa.backends.base import Capability, HeadReceiver, Predictions
from nasa.backends.local.devices import token_budget_for
from nasa.backends.local.edits import BASE, Edits, applied
from nasa.backends.local.layout import ModelLayout
from nasa.backends.local.packing import Pack
from nasa.checkpoints.checkpoint import Checkpoint
from nasa.core.errors import ModelError, OutOfMemoryError
from nasa.core.runs import Tick, silent
from nasa.prompting.prompts import Ids, Prompt

_MAX_BYTES = 2**30
Tokens = Sequence[list[int]]
Observer = Callable[[int, Tensor], None]
"""A function that is given each layer's number and output."""


@dataclass(frozen=True)
class LoadedModel:
    checkpoint: Checkpoint
    network: PreTrainedModel
    fingerprint: str
    device: torch.device
    dtype: torch.dtype
    int8: bool = False
    """Whether the blocks' linear layers are in int8, and only the rest is in `dtype`."""
    repacked: bool = False
    """Whether linear layers were replaced with faster ones, whose `weight` can no longer be read."""
    is_borrowed: bool = False
    """Whether the weights are those of a caller's model, which may go on to change them."""

    @property
    def dtype_name(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")


class HeadCapture(NamedTuple):
    layers: range
    receive: HeadReceiver
    stop_early: bool


class StopForward(Exception):
    """Raised to end a forward pass whose later layers are not needed."""


class ActivationCache:
    """A cache of each prompt's input to `layer`. It stays valid while no edit below that layer changes."""

    def __init__(self, layer: int) -> None:
        self.layer = layer
        self._inputs: dict[Ids, Tensor] = {}  # [tokens of the prompt and then of its branches, hidden]
        self._bytes = 0
        self.fill_only = False

    def attach(self, layers: nn.ModuleList, batch: Pack, hooks: ExitStack) -> None:
        """Skip the lower layers if all of the pack's prompts are cached, and otherwise cache their activations."""
        keys = [prompt.input_ids for prompt in batch.prompts]
        cached = all(ids in self._inputs for ids in keys)
        if self.fill_only and (cached or self._bytes >= _MAX_BYTES):
            raise StopForward

        def restore(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            rows = [self._inputs[ids][shared:] for ids, shared in zip(keys, batch.shared, strict=True)]
            return torch.cat(rows)[None], *inputs[1:]

        def store(_: nn.Module, inputs: tuple[Any, ...]) -> None:
            for ids, read in zip(keys, batch.read_indices, strict=True):
                if ids not in self._inputs and self._bytes < _MAX_BYTES:
                    self._inputs[ids] = inputs[0][0, batch.paths(read).any(axis=0)].detach()
                    self._bytes += self._inputs[ids].nbytes
            if self.fill_only:
                raise StopForward

        for layer in list(layers)[: self.layer] if cached else ():
            hooks.enter_context(patch.object(layer, "forward", lambda hidden, *_, **__: hidden))
        hooks.enter_context(layers[self.layer].register_forward_pre_hook(restore if cached else store))


class Runner(ABC):
    """A runner for one base model. The prompts of one call share a template, and threads take turns."""

    max_batched_length: float = 0
    """The length, with its reply, up to which a prompt can be padded and generated beside others."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.loaded = loaded
        self.network: Any = loaded.network
        self.device = loaded.device
        self.layout = ModelLayout(self.network)
        self.token_budget = token_budget_for(self.network, loaded.dtype)
        self.unavailable: dict[Capability, str] = {}
        """The capabilities that this engine lacks for the model, each with the reason."""
        self._text_layers = set(range(len(self.layout.layers)))
        self._width = self.layout.padded_width
        self._lock = threading.RLock()
        self._borrowed = [(weight, weight._version) for weight in self.network.parameters() if loaded.is_borrowed]

    @torch.no_grad()
    def predict(
        self,
        prompts: Sequence[Prompt],
        edits: Edits = BASE,
        *,
        nas: bool = False,
        cache: ActivationCache | None = None,
        capture: HeadCapture | None = None,
        tick: Tick = silent,
        budget: int = 0,
    ) -> Predictions:
        """Run the prompts. Layers that the activation cache skips report a NAS of zero."""
        count = len(prompts)
        layers = len(self.layout.layers) if nas else 0
        output = Predictions(
            logit=np.full(count, np.nan),
            label_mass=np.full(count, np.nan),
            nas=np.zeros((count, layers, self.layout.heads), "f4"),
            log_probs=np.full((count, max((len(prompt.spellings) for prompt in prompts), default=0)), -np.inf),
        )
        pending = dict(enumerate(prompts))
        budget = budget or self.token_budget.pack
        tick(0, count)
        while pending:
            try:
                for batch in self.packs(pending, budget):
                    with suppress(StopForward):
                        self._predict_into(output, batch, edits, cache, capture)
                        for part in (output.logit, output.label_mass, output.nas):
                            self._require_finite(part[batch.members])
                    for member in batch.members:
                        del pending[member]
                    tick(count - len(pending), count)
            except (RuntimeError, MemoryError) as error:
                budget = self.retry_budget(budget, error)
        return output

    def retry_budget(self, budget: int, error: BaseException) -> int:
        """Return the token budget to retry with after running out of memory. Raise any other error again."""
        if not is_out_of_memory(error):
            raise error
        traceback.clear_frames(error.__traceback__)  # they hold the failed pass's activations
        if budget <= 1:
            raise OutOfMemoryError(f"Out of memory on {self.device}, even with one prompt at a time.") from error
        return budget // 2

    @contextmanager
    def edited(self, edits: Edits) -> Iterator[None]:
        """Lock the network and apply the edits to it, for as long as the context lasts."""
        if any(weight._version != version for weight, version in self._borrowed):
            raise ModelError("The model's weights have changed since it was given to nasa.load. Load it again.")
        with self._lock, applied(self.layout, edits):
            yield

    @abstractmethod
    def packs(self, prompts: Mapping[int, Prompt], budget: int) -> Iterator[Pack]:
        """Divide numbered prompts into batches of about `budget` tokens, in which none changes another's answer."""

    @abstractmethod
    def _predict_into(
        self, output: Predictions, batch: Pack, edits: Edits, cache: ActivationCache | None, capture: HeadCapture | None
    ) -> None: ...

    def _require_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise ModelError(
                f"{self.loaded.checkpoint.name} gave NaN or infinite values. "
                "Its weights are damaged, or overflow in this dtype."
            )

    def _observer(self, capture: HeadCapture, batch: Pack, last_tokens: Any) -> Observer:
        """Return an observer that hands over the captured layers at the index `last_tokens`, once it has them all.

        A narrow layer is padded with zeros, and one that text never passes through is all zeros.
        """
        waiting = self._text_layers.intersection(capture.layers) or self._text_layers.copy()
        outputs: dict[int, Tensor] = {}  # [members, the layer's width]

        def observe(layer: int, states: Tensor) -> None:
            if layer not in waiting:
                return
            waiting.remove(layer)
            outputs[layer] = states[last_tokens].flatten(1)
            if waiting:
                return
            parts = [outputs.get(index, outputs[layer][:, :0]) for index in capture.layers]
            padded = [functional.pad(part, (0, max(0, self._width - part.shape[1]))) for part in parts]
            heads = torch.stack([part.to(states.device).float() for part in padded], dim=1).cpu().numpy()
            self._require_finite(heads)
            capture.receive(batch.members, heads)
            if capture.stop_early:
                raise StopForward

        return observe


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def record_labels(output: Predictions, rows: list[int], log_probs: Tensor) -> None:  # [rows, labels]
    """Fill in some prompts' figures from their labels' log-probabilities."""
    labels = log_probs.cpu().numpy()
    output.logit[rows] = labels[:, 0] - labels[:, 1]
    output.label_mass[rows] = np.exp(labels).sum(axis=1).clip(max=1)
    if output.log_probs.size:
        output.log_probs[rows, : labels.shape[1]] = labels
