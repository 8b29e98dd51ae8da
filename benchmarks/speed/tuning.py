"""The same tuning steps through our trainer, and through whole forward and backward passes of plain transformers."""

import numpy as np
import torch

import nasa
from benchmarks.speed.baseline import TransformersBaseline
from benchmarks.speed.timing import ratio, seconds, time_in_turns
from benchmarks.speed.workloads import sources
from benchmarks.targets import Targets
from nasa.backends.local import Trainer
from nasa.backends.local.edits import Edits, applied
from nasa.backends.local.layout import ModelLayout
from nasa.core.runs import silent
from nasa.methods.head_tuning import Joint
from nasa.methods.tuning.heads import choose_heads, probe
from nasa.prompting.prompts import Examples
from nasa.stats.calibration import balanced_loss
from tests.tiny import backend_of


def tuning(model: nasa.Model, baseline: TransformersBaseline, items: int, targets: Targets) -> None:
    """Time two epochs on the default heads. The baseline trains the same rows, which is cheaper than whole matrices."""
    backend, rng, short = backend_of(model), np.random.default_rng(0), sources()[0]
    train, validation = (backend.examples(split) for split in (short[-items:], short[:32]))
    probing = probe(backend, train, 1, rng, silent)
    trainer = Trainer(backend, choose_heads(backend, probing, train, Joint.default_selection, rng, silent))
    edits = Edits({part: tensor.clone().requires_grad_() for part, tensor in trainer.snapshot().tensors.items()})
    parameters = list(edits.tensors.values())
    groups = zip(parameters, trainer._optimiser.param_groups, strict=True)
    optimiser = torch.optim.Adam([{"params": [tensor], "lr": group["rate"]} for tensor, group in groups])

    def plain_step(batch: Examples) -> None:
        optimiser.zero_grad()
        with applied(ModelLayout(baseline.network), edits):
            logit = baseline.batch(batch.prompts)[:, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logit, logit.new_tensor(batch.labels)).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()

    steps = [train.take(rows) for _ in range(2) for rows in train.batches(16, rng)]
    filling = seconds(trainer.fill_cache, train.prompts)
    times = time_in_turns({"ours": lambda batch: trainer.step(batch, np.ones(len(batch))), "plain": plain_step}, steps)
    speed, spread = ratio(times["ours"] + filling / len(steps), times["plain"])
    print(f"\nTuning: {len(steps)} steps from layer {trainer.activations.layer} on")
    targets.check(f"tuning, times the plain loop {spread}", speed, minimum=3)
    losses = [
        balanced_loss(backend.with_edits(e).predict(validation.prompts).logit, validation.labels)
        for e in (trainer.edits, edits)
    ]
    targets.check(f"tuning, validation loss over the plain loop's {losses[1]:.3f}", losses[0] - losses[1], maximum=0.01)
