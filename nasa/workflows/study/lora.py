"""The LoRA baseline, with about as many parameters as the joint delta."""

from functools import partial

import numpy as np

from nasa.backends.local import Edits
from nasa.stats.calibration import calibrated_loss
from nasa.workflows.study.cache import Arrays, digest
from nasa.workflows.study.context import JOINT, StudyContext

_RATES = (2e-4, 1e-3)
"""The learning rates tried: LoRA's usual one, and one for a small training set. The validation loss chooses."""


def lora(study: StudyContext) -> tuple[Edits, str]:
    """Return the trained edits, and a sentence that describes them."""
    adapter, budget = study.backend.lora(), sum(tensor.numel() for tensor in study.tuned(JOINT).parameters)
    rank, tried = max(1, round(budget / adapter.parameters_per_rank)), {}
    for rate in _RATES:
        key = ["lora", study.tuning_key, rank, rate]
        cached = study.cache.get_or_compute(key, partial(_best_epoch, study, rank, rate))
        factors = [cached[str(n)] for n in range(len(cached) - 1)]
        tried[float(cached["loss"][0]), rate] = adapter.edits(factors, digest(key))
    best = min(tried)
    return tried[best], (
        f"LoRA has rank {rank} and {rank * adapter.parameters_per_rank:,} parameters, against the joint delta's "
        f"{budget:,}. Its learning rate, {best[1]:g}, did best of {len(_RATES)} on the validation rows."
    )


def _best_epoch(study: StudyContext, rank: int, rate: float) -> Arrays:
    backend, options, adapter = study.backend, study.options, study.backend.lora()
    train, validation = backend.examples(study.plan.train), backend.examples(study.plan.validation)
    best = {"loss": np.array([np.inf])}
    for factors in adapter.train(train, rank, rate, options.epochs, options.seed, study.progress):
        logit = backend.with_edits(adapter.edits(factors)).predict(validation.prompts).logit
        if (loss := calibrated_loss(logit, validation.labels)) < best["loss"][0]:
            best = {"loss": np.array([loss])} | {str(n): factor for n, factor in enumerate(factors)}
    return best
