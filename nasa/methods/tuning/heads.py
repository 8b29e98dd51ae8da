"""Choosing the heads to tune, on a probing set: items on which the wrong label is bias, not ignorance."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nasa.backends.base import Predictions
from nasa.backends.local import LocalBackend, query_gradient_norms
from nasa.core.arrays import Bools
from nasa.core.heads import Head
from nasa.core.runs import Progress
from nasa.data.answers import is_correct
from nasa.delta.manifest import ChosenBy
from nasa.methods.base import Selection
from nasa.prompting.prompter import SHORT_ANSWER_TOKENS
from nasa.prompting.prompts import Examples
from nasa.stats.consistency import agnostic_heads, ranked

_MAX_ITEMS = 200
_MAX_ASKED = 96
_MIN_ITEMS = 8
_EFFECT_ITEMS_PER_LABEL = 32


class Probing(NamedTuple):
    examples: Examples
    predictions: Predictions
    sign: int
    """The bias's sign: 1 for a model that favours No, and -1 for one that favours Yes, which mirrors every sign."""
    notes: tuple[str, ...]


def probe(
    backend: LocalBackend, train: Examples, sign: int, rng: Generator, progress: Progress, ask_all: bool = False
) -> Probing:
    """Take the items with the label that the model avoids. Of QA items, keep those whose answer it knows."""
    prompter = backend.prompter
    pool = train.take(train.sample(sign > 0, len(train) if ask_all else _MAX_ITEMS, rng))
    keep = np.array([not item.references for item in pool.items])
    qa_rows = np.flatnonzero(~keep)[: None if ask_all else _MAX_ASKED]
    asked = {
        row: ids for row in qa_rows if prompter.fits(ids := prompter.short_answer(pool.items[row]), SHORT_ANSWER_TOKENS)
    }
    if asked:
        tick = partial(progress, "Asking for short answers")
        for row, reply in zip(asked, backend.generate(list(asked.values()), SHORT_ANSWER_TOKENS, tick), strict=True):
            keep[row] = is_correct(prompter.chat.decode(reply), pool.items[row].references)

    notes: tuple[str, ...] = ()
    if keep.sum() < min(_MIN_ITEMS, len(pool)):
        notes = (
            f"The model knew only {keep[qa_rows].sum()} of {len(asked)} short answers, too few for a probing set, "
            "so heads were probed on questions that it may not know.",
        )
        keep[:] = True
    pool = pool.take(np.flatnonzero(keep)[:_MAX_ITEMS])
    predictions = backend.predict(pool.prompts, nas=True, tick=partial(progress, "Probing heads"))
    return Probing(pool, predictions, sign, notes)


def choose_heads(
    backend: LocalBackend,
    probing: Probing,
    train: Examples,
    selection: Selection,
    rng: Generator,
    progress: Progress,
    pack_tokens: int | None = None,
) -> dict[Head, ChosenBy]:
    """Return the heads, each with the reason for it, in falling order of NAS towards the side of the bias.

    A head's effect is the norm of the loss's gradient on its query rows.
    """
    nas = probing.sign * probing.predictions.nas
    mean = nas.mean(axis=0)

    def best_first(reason: ChosenBy) -> list[Head]:
        if reason == "random":
            return ranked(rng.random(mean.shape))
        if reason == "nas":
            agnostic = agnostic_heads(nas)
            return agnostic if agnostic and selection.only_agnostic else agnostic + ranked(mean)
        rows = train.sample(True, _EFFECT_ITEMS_PER_LABEL, rng) + train.sample(False, _EFFECT_ITEMS_PER_LABEL, rng)
        tick = partial(progress, "Measuring each head's effect")
        return ranked(query_gradient_norms(backend, train.take(rows), tick, pack_tokens))

    count = min(selection.max_heads, mean.size)
    totals: dict[ChosenBy, int] = (
        {"nas": (count + 1) // 2, "effect": count} if selection.by == "both" else {selection.by: count}
    )
    chosen: dict[Head, ChosenBy] = {}
    for reason, total in totals.items():
        for head in best_first(reason):
            if len(chosen) < total:
                chosen.setdefault(head, reason)
    return {head: chosen[head] for head in ranked(mean) if head in chosen}


def misclassified(examples: Examples, predictions: Predictions) -> Bools:
    wrong: Bools = (predictions.logit > 0) != examples.labels
    return wrong
