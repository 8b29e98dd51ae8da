"""The rival LoRA: on every linear layer of the blocks, with as many parameters as the joint delta."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.edits import Edits
from nasa.backends.local.layout import weight_of
from nasa.backends.local.training import backpropagate, batches
from nasa.stats.calibration import balancing_weights, calibrated_loss
from nasa.workflows.study.cache import Arrays, digest
from nasa.workflows.study.context import JOINT, Lab

_RATES = (2e-4, 1e-3)
"""The usual one, and one for the few steps of a small training set. The validation loss chooses."""
_BATCH = 16


def lora(lab: Lab) -> tuple[Edits, str]:
    """The edits, and a sentence about them."""
    modules = [own for own in lab.engine.anatomy.layers.modules() if isinstance(own, nn.Linear | Conv1D)]
    wanted, each = (
        sum(own.numel() for own in lab.tuned(JOINT).parameters),
        sum(sum(weight_of(m).shape) for m in modules),
    )
    rank, tried = max(1, round(wanted / each)), {}
    for rate in _RATES:
        key = ["lora", lab.tuning_key, rank, rate]
        kept = lab.notebook.kept(key, partial(_train, lab, modules, rank, rate))
        factors = [torch.tensor(kept[str(index)], device=lab.engine.device) for index in range(2 * len(modules))]
        tried[float(kept["loss"][0]), rate] = _edits(modules, factors, digest(key))
    best = min(tried)
    return tried[best], (
        f"LoRA has rank {rank} and {rank * each:,} parameters, against the joint delta's {wanted:,}. "
        f"Its learning rate, {best[1]:g}, did best of {len(_RATES)} on the validation rows."
    )


def _edits(modules: Sequence[nn.Module], factors: Sequence[Tensor], id_: str | None = None) -> Edits:
    return Edits(id=id_, low_rank=dict(zip(modules, zip(factors[::2], factors[1::2], strict=True), strict=True)))


def _train(lab: Lab, modules: Sequence[nn.Module], rank: int, rate: float) -> Arrays:
    """As the joint tuner does: both labels weigh the same, the rate falls to zero, and the best epoch is kept."""
    random, epochs, factors = np.random.default_rng(lab.options.seed), lab.options.epochs, []
    for rows, columns in (weight_of(module).shape for module in modules):
        for start in (random.uniform(-1, 1, (rank, columns)) / columns**0.5, np.zeros((rows, rank))):
            factors.append(torch.tensor(start, dtype=torch.float32, device=lab.engine.device, requires_grad=True))
    train, validation = lab.examples(lab.plan.train), lab.examples(lab.plan.validation)
    edits, weights, optimiser = _edits(modules, factors), balancing_weights(train.labels), torch.optim.Adam(factors)
    best = {"loss": np.array([np.inf])}
    for epoch in range(epochs):
        plan = batches(train, _BATCH, random)
        for done, batch in enumerate(plan):
            lab.progress(f"Tuning LoRA at a rate of {rate:g}, epoch {epoch + 1}", done, len(plan))
            backpropagate(lab.engine, train.take(batch), weights[batch] / len(batch), edits, None)
            nn.utils.clip_grad_norm_(factors, 1.0)
            optimiser.param_groups[0]["lr"] = rate * (1 - (epoch + done / len(plan)) / epochs)
            optimiser.step()
        logit = lab.engine.read(validation.prompts, edits).logit
        loss = calibrated_loss(logit, validation.labels)
        if loss < best["loss"][0]:
            best = {str(index): own.detach().cpu().numpy().copy() for index, own in enumerate(factors)}
            best["loss"] = np.array([loss])
    return best
