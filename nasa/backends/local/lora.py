"""LoRA on every linear layer of the blocks. The study trains it as a baseline for head tuning."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.edits import Edits
from nasa.backends.local.engine import Engine
from nasa.backends.local.layout import weight_of
from nasa.backends.local.training import backpropagate
from nasa.core.arrays import Floats
from nasa.core.progress import Progress
from nasa.prompting.examples import Examples
from nasa.stats.calibration import balancing_weights

_BATCH_SIZE = 16


class Lora:
    """A LoRA trainer. Its factors travel as a flat list: the down and the up matrix of each layer in turn."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._modules = [module for module in engine.layout.layers.modules() if isinstance(module, nn.Linear | Conv1D)]
        self.parameters_per_rank = sum(sum(weight_of(module).shape) for module in self._modules)

    def edits(self, factors: Sequence[Floats], id_: str | None = None) -> Edits:
        tensors = [torch.tensor(factor, dtype=torch.float32, device=self._engine.device) for factor in factors]
        pairs = zip(tensors[::2], tensors[1::2], strict=True)
        return Edits(id=id_, low_rank=dict(zip(self._modules, pairs, strict=True)))

    def train(
        self, train: Examples, rank: int, rate: float, epochs: int, seed: int, progress: Progress
    ) -> Iterator[list[Floats]]:
        """Yield the factors after each epoch. As in joint tuning, the labels weigh the same and the rate falls to 0."""
        rng, initial = np.random.default_rng(seed), []
        for rows, columns in (weight_of(module).shape for module in self._modules):
            initial += [rng.uniform(-1, 1, (rank, columns)) / columns**0.5, np.zeros((rows, rank))]
        edits, weights = self.edits(initial), balancing_weights(train.labels)
        optimiser = torch.optim.Adam([factor.requires_grad_() for factor in edits.parameters])
        for epoch in range(epochs):
            batches = train.batches(_BATCH_SIZE, rng)
            for done, batch in enumerate(batches):
                progress(f"Tuning LoRA at a rate of {rate:g}, epoch {epoch + 1}", done, len(batches))
                backpropagate(self._engine, train.take(batch), weights[batch] / len(batch), edits, None)
                nn.utils.clip_grad_norm_(edits.parameters, 1.0)
                optimiser.param_groups[0]["lr"] = rate * (1 - (epoch + done / len(batches)) / epochs)
                optimiser.step()
            yield [factor.detach().cpu().numpy().copy() for factor in edits.parameters]
