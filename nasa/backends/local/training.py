"""Gradient steps on the query and key rows of some heads."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nasa.backends.local.activation_cache import ActivationCache
from nasa.backends.local.edits import Edits
from nasa.backends.local.engine import Engine
from nasa.backends.local.packing import Pack
from nasa.core.arrays import Floats
from nasa.core.errors import OptionError
from nasa.core.heads import Head, HeadSlice
from nasa.core.progress import Tick, silent
from nasa.prompting.examples import Examples
from nasa.prompting.prompts import Prompt
from nasa.stats.calibration import balancing_weights

_MAX_WEIGHTS = 2**28
"""Largest number of weights whose gradients are taken at once. All of a 70B model's queries would need 60 GiB."""
_RELATIVE_STEP = 0.09
"""Adam moves every weight by about its rate, so a rate of `this * rms / sqrt(hidden)` moves a head's queries
and keys by the same fraction of their size in a model of any width and scale."""


def backpropagate(
    engine: Engine,
    examples: Examples,
    weights: Floats,
    edits: Edits,
    activations: ActivationCache | None,
    tick: Tick = silent,
    handicaps: Floats | None = None,
) -> Floats:
    """Set each trainable edit's gradient to that of the weighted cross-entropy on the labels, and return the logits."""
    found = np.zeros(len(examples))
    targets, scales, shifts = (
        torch.tensor(values, dtype=torch.float32, device=engine.device)
        for values in (examples.labels, weights, found if handicaps is None else handicaps)
    )

    def learn(batch: Pack) -> None:
        with torch.enable_grad():
            logits, rows = engine.logits(examples.prompts, batch, edits, activations), batch.members
            functional.binary_cross_entropy_with_logits(
                logits + shifts[rows], targets[rows], scales[rows], reduction="sum"
            ).backward()
        found[rows] = logits.detach().cpu().numpy()

    budget = engine.token_budget.tuning
    while True:
        for tensor in edits.parameters:
            tensor.grad = None
        try:
            done = 0
            for batch in engine.packs(examples.prompts, budget):
                learn(batch)
                tick(done := done + len(batch.members), len(examples))
            return found
        except (RuntimeError, MemoryError) as error:
            budget = engine.halved(budget, error)
            engine.token_budget = replace(engine.token_budget, kept=0)  # the estimate was too hopeful


def blank(engine: Engine) -> Tensor:
    return torch.zeros(engine.layout.head_dim, engine.layout.hidden, device=engine.device)


def query_gradient_norms(engine: Engine, examples: Examples, tick: Tick) -> Floats:  # [layers, heads]
    """Return the norm of the balanced loss's gradient on each head's query rows."""
    layout, norms = engine.layout, []
    together = max(1, _MAX_WEIGHTS // (layout.heads * layout.head_dim * layout.hidden))
    for start in range(0, len(layout.layers), together):
        layers = range(len(layout.layers))[start : start + together]
        parts = [HeadSlice(layer, "q", head) for layer in layers for head in range(layout.heads)]
        edits = Edits({part: blank(engine).requires_grad_() for part in parts})
        tick(0, len(examples))
        backpropagate(engine, examples, balancing_weights(examples.labels), edits, None, tick)
        norms += [0.0 if tensor.grad is None else float(tensor.grad.norm()) for tensor in edits.parameters]
    return np.reshape(norms, (-1, layout.heads))


class Trainer:
    """Tunes `heads`, on top of the edits in `start`."""

    def __init__(
        self,
        engine: Engine,
        heads: Iterable[Head],
        start: Edits,
        rate: float | None,
        boost: float = 1,
        keys: bool = True,
    ) -> None:
        """`boost` multiplies the automatic rate, which applies where `rate` is None."""
        self._engine = engine
        parts = sorted({part for head in heads for part in engine.layout.parts(head) if keys or part.kind == "q"})
        own = {part: start.tensors.get(part, blank(engine)).clone().requires_grad_() for part in parts}
        self.edits = Edits({**start.tensors, **own})
        self.activations = ActivationCache(parts[0].layer)
        self._rates = [rate or boost * self._automatic_rate(part) for part in parts]
        self._optimiser = torch.optim.Adam([{"params": [tensor]} for tensor in own.values()])

    def fill_cache(self, prompts: Sequence[Prompt], tick: Tick = silent) -> None:
        """Run the layers below the lowest tuned one, so that later steps can start from there."""
        self._engine.fill(self.activations, prompts, tick)

    def step(self, batch: Examples, weights: Floats, pace: float = 1, handicaps: Floats | None = None) -> Floats:
        """`pace` scales the learning rate for this step. Returns the logits from before it."""
        logit = backpropagate(
            self._engine, batch, weights / len(batch), self.edits, self.activations, handicaps=handicaps
        )
        own = [group["params"][0] for group in self._optimiser.param_groups]
        if not torch.nn.utils.clip_grad_norm_(own, 1.0).isfinite():
            raise OptionError("Tuning diverged. Lower the learning rate, or use a wider dtype.")
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * pace
        self._optimiser.step()
        return logit

    def snapshot(self) -> Edits:
        return Edits({part: tensor.detach().clone() for part, tensor in self.edits.tensors.items()})

    def state(self) -> list[list[object]]:
        """For each part, its values and Adam's memory of it."""
        own = [group["params"][0] for group in self._optimiser.param_groups]
        return [[tensor, self._optimiser.state[tensor]] for tensor in own]

    @torch.no_grad()
    def restore(self, state: Sequence[Sequence[Any]]) -> None:
        for group, (values, memory) in zip(self._optimiser.param_groups, state, strict=True):
            tensor = group["params"][0].copy_(values)
            self._optimiser.state[tensor] = {
                key: value.cpu() if key == "step" else value for key, value in memory.items()
            }

    def _automatic_rate(self, part: HeadSlice) -> float:
        weight = self._engine.layout.weight(part).float()
        return float(_RELATIVE_STEP * (weight.square().mean() / weight.shape[1]).sqrt())
