"""Choosing the heads to tune."""

from functools import partial

import numpy as np

from nasa.backends.base import Floats
from nasa.backends.local.edits import Edits
from nasa.backends.local.engine import Engine
from nasa.backends.local.training import backpropagate, blank
from nasa.core.heads import Head, Part
from nasa.core.options import AlignOptions
from nasa.core.progress import Progress
from nasa.delta.manifest import ChosenBy
from nasa.methods.tuning.probing import Probing
from nasa.prompting.examples import Examples
from nasa.stats.calibration import balancing_weights
from nasa.stats.consistency import agnostic_heads, ranked

_EFFECT_ITEMS = 32
"""Of each label."""
_MOST_WEIGHTS = 2**28
"""Gradients are taken for so many at once. A 70B model's queries would need 60 GiB together."""


def choose_heads(
    engine: Engine,
    probing: Probing,
    train: Examples,
    options: AlignOptions,
    random: np.random.Generator,
    progress: Progress,
) -> dict[Head, ChosenBy]:
    """The heads, each with the reason for it, in falling order of NAS towards the model's lean."""
    nas = probing.sign * probing.readings.nas
    mean, select = nas.mean(axis=0), options.selection
    count = min(options.most_heads, mean.size)
    chosen: dict[Head, ChosenBy] = {}
    if select in ("nas", "both"):
        agnostic = agnostic_heads(nas)
        # The paper's method keeps to query-agnostic heads. Joint tuning fills up with the next highest.
        order = agnostic if agnostic and options.method == "paper" else [*agnostic, *ranked(mean)]
        share = count if select == "nas" else (count + 1) // 2
        chosen |= dict.fromkeys(list(dict.fromkeys(order))[:share], "nas")
    if select in ("effect", "both"):
        rest = [head for head in ranked(effects(engine, train, random, progress)) if head not in chosen]
        chosen |= dict.fromkeys(rest[: count - len(chosen)], "effect")
    if select == "random":
        chosen |= dict.fromkeys(ranked(random.random(mean.shape))[:count], "random")
    return {head: chosen[head] for head in ranked(mean) if head in chosen}


def effects(engine: Engine, train: Examples, random: np.random.Generator, progress: Progress) -> Floats:
    """The size of the loss's gradient on each head's query rows, as [layers, heads]."""
    sample = train.take(train.sample(True, _EFFECT_ITEMS, random) + train.sample(False, _EFFECT_ITEMS, random))
    anatomy, sizes = engine.anatomy, []
    together = max(1, _MOST_WEIGHTS // (anatomy.heads * anatomy.head_dim * anatomy.hidden))
    for start in range(0, len(anatomy.layers), together):
        layers = range(len(anatomy.layers))[start : start + together]
        tensors = {
            Part(layer, "q", head): blank(engine).requires_grad_() for layer in layers for head in range(anatomy.heads)
        }
        tick = partial(progress, "Measuring each head's effect")
        tick(0, len(sample))
        backpropagate(engine, sample, balancing_weights(sample.labels), Edits(tensors), None, tick)
        sizes += [0.0 if tensor.grad is None else float(tensor.grad.norm()) for tensor in tensors.values()]
    return np.reshape(sizes, (-1, anatomy.heads))
