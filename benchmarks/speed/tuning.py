"""The same tuning steps through our trainer, and through whole forward and backward passes of plain transformers."""

import numpy as np
import torch

import nasa
from benchmarks.speed.plain import Plain
from benchmarks.speed.race import race, ratio, seconds
from benchmarks.speed.workloads import sources
from benchmarks.targets import Bars
from nasa.backends.local.edits import BASE, Edits, applied
from nasa.backends.local.layout import Anatomy
from nasa.backends.local.training import Trainer, batches
from nasa.core.options import AlignOptions
from nasa.core.progress import silent
from nasa.methods.tuning.probing import probe
from nasa.methods.tuning.selection import choose_heads
from nasa.model import Stages
from nasa.prompting.examples import Examples
from nasa.stats.calibration import balanced_loss


def tuning(model: nasa.Model, peer: Plain, items: int, bars: Bars) -> None:
    """Two epochs on the default heads. The peer trains the same rows, which is cheaper than whole matrices."""
    engine, random, short = Stages(model).engine, np.random.default_rng(0), sources()[0]
    train, validation = (Examples.of(own, Stages(model).prompter) for own in (short[-items:], short[:32]))
    probing = probe(engine, Stages(model).prompter, train, 1, random, silent)
    trainer = Trainer(engine, choose_heads(engine, probing, train, AlignOptions(), random, silent), BASE, None)
    edits = Edits({part: tensor.clone().requires_grad_() for part, tensor in trainer.snapshot().tensors.items()})
    own = list(edits.tensors.values())
    optimiser = torch.optim.Adam([{"params": [one], "lr": rate} for one, rate in zip(own, trainer._rates, strict=True)])

    def plain_step(batch: Examples) -> None:
        optimiser.zero_grad()
        with applied(Anatomy(peer.network), edits):
            logit = peer.batch(batch.prompts)[:, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logit, logit.new_tensor(batch.labels)).backward()
        torch.nn.utils.clip_grad_norm_(own, 1.0)
        optimiser.step()

    steps = [train.take(rows) for _ in range(2) for rows in batches(train, 16, random)]
    filling = seconds(engine.fill, trainer.shortcut, train.prompts)
    times = race({"ours": lambda batch: trainer.step(batch, np.ones(len(batch))), "plain": plain_step}, steps)
    speed, spread = ratio(times["ours"] + filling / len(steps), times["plain"])
    print(f"\nTuning: {len(steps)} steps from layer {trainer.shortcut.layer} on")
    bars.check(f"tuning, times the plain loop {spread}", speed, least=3)
    losses = [
        balanced_loss(engine.read(validation.prompts, e).logit, validation.labels) for e in (trainer.edits, edits)
    ]
    bars.check(f"tuning, validation loss over the plain loop's {losses[1]:.3f}", losses[0] - losses[1], most=0.01)
