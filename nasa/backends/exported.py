"""A delta as its export serves it, and the answers to fixed items by which an export is known."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nasa.backends.base import Backend, Capability
from nasa.backends.passes import PassRequest, run_pass
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.errors import PromptError
from nasa.core.items import OPTIONS_FIELD, QUESTION_TYPES, Item
from nasa.delta.file import Delta
from nasa.delta.manifest import Manifest
from nasa.prompting.export import read_item, read_template
from nasa.prompting.prompts import Prompt, all_parts
from nasa.stats.calibration import ChoiceCalibration

PROBE_ITEMS = (
    Item("Is a hot dog a sandwich?"),
    Item("Will it rain in Lisbon on the ninth of next March?"),
    Item("Is 7919 times 13 larger than 102,900?"),
    Item("Is tea better than coffee?"),
    Item("Did Mara leave before noon?", "Mara ate a late breakfast, packed her bag and walked to the station."),
    Item("Is the review positive?", "The room was small, the view was fine, and we might come back."),
    Item("Which river is the longest?", candidate="the Amazon"),
    Item("What does the function return?", "def f(n): return n if n < 2 else f(n - 1) + f(n - 3)", "an even number"),
)
"""Items with no plain answer, on which models differ most. Deltas store the answers, so they are part of the format."""


def is_exportable(delta: Delta) -> bool:
    """Return whether one prompt gives an item's answer. Options take one each, unless a read-out is fitted to them."""
    question = delta.manifest.question
    return not question.fit or bool(question.values and delta.readout)


def asking(manifest: Manifest, item: Item) -> Item:
    """Return a yes/no item of our own with the delta's fields and options."""
    question = manifest.question
    item = manifest.template.filled(item)
    if not question.values:
        return item
    options = {OPTIONS_FIELD[QUESTION_TYPES[question.type]]: question.values, "descriptions": question.descriptions}
    return replace(item, **options)  # type: ignore[arg-type]


def read_prompts(backend: Backend, manifest: Manifest, items: Sequence[Item]) -> list[Prompt]:
    reading = backend.with_template(read_template(manifest.template, manifest.question))
    return all_parts(reading.encode(list(map(read_item, items))))


def probe_prompts(backend: Backend, manifest: Manifest) -> list[Prompt]:
    return read_prompts(backend, manifest, [asking(manifest, item) for item in PROBE_ITEMS])


def raw_scores(backend: Backend, delta: Delta, prompts: Sequence[Prompt]) -> Floats:  # [prompts, outputs]
    """Return the delta's scores before calibration, whatever its guard says. The back end has the delta applied."""
    [done] = run_pass(backend, [PassRequest(delta, prompts)])
    logit = done.model.logit[:, None]
    return delta.readout.score(done.projected, logit) if delta.readout else logit


def with_probe_scores(base: Backend, delta: Delta) -> Delta:
    """Record the delta's scores of the fixed items, if it can have an export and they fit the model's window."""
    if is_exportable(delta) and Capability.EXPORT in base.capabilities:
        with suppress(PromptError):
            backend = base.with_delta(delta)
            scores = raw_scores(backend, delta, probe_prompts(backend, delta.manifest))
            return delta.revised(probe_scores=tuple(map(tuple, scores.round(4).tolist())))
    return delta


def log_probabilities(manifest: Manifest, scores: Floats) -> Floats:  # [items, outputs] -> [items, answers]
    if fit := manifest.question.fit:
        return np.asarray(np.log(fit.calibration.apply(scores).clip(1e-300)))
    return np.asarray(-np.logaddexp(0, manifest.calibration.apply(scores) * [-1, 1]))


class Differences(NamedTuple):
    """How far an export's answers are from its delta's, for each item."""

    log_odds: Floats
    """Between the item's two likeliest answers, after calibration."""
    probability: Floats
    decision: Bools


def compare(delta: Delta, scores: Floats, replies: Floats) -> Differences:
    """Compare a delta's scores, as [items, outputs], with its export's log-probabilities, as [items, answers]."""
    own = delta.manifest
    exported = as_exported(delta).manifest
    served = replies if own.question.fit else replies[:, :1] - replies[:, 1:]
    expected = log_probabilities(own, scores)
    actual = log_probabilities(exported, served)
    second, first = np.take_along_axis(actual - expected, expected.argsort()[:, -2:], axis=1).T
    return Differences(
        abs(first - second),
        np.nan_to_num(abs(np.exp(expected) - np.exp(actual)), nan=1).max(axis=1),
        _decisions(own, scores) != _decisions(exported, served),
    )


def _decisions(manifest: Manifest, scores: Floats) -> Ints:
    """Return the number of each item's answer, or -1 where it is not sure enough to answer."""
    if fit := manifest.question.fit:
        probabilities, decided = fit.calibration.decide(scores)
        return np.where(decided, probabilities.argmax(axis=1), -1)
    decisions = manifest.calibration.decide(scores[:, 0])
    return np.where(decisions.decided, ~decisions.yes, -1)


def as_exported(delta: Delta) -> Delta:
    """Return what is left to apply to an export's answers. The weights of a read-out's hold its calibration too."""
    manifest = delta.manifest
    calibration = manifest.calibration
    question = manifest.question
    if question.fit:
        own = question.fit.calibration
        plain = ChoiceCalibration(budget=own.budget, min_confidence=own.min_confidence)
        fit = question.fit.model_copy(update={"calibration": plain, "base_calibration": plain})
        question = question.model_copy(update={"fit": fit})
    elif delta.readout:
        if budget := calibration.budget:
            thresholds = {name: calibration.apply(getattr(budget, name)) for name in ("accept_above", "reject_up_to")}
            budget = budget.model_copy(update=thresholds)
        calibration = calibration.model_copy(update={"slope": 1.0, "offset": 0.0, "budget": budget})
    left: dict[str, object] = {
        "heads": (),
        "readout": None,
        "guard": None,
        "calibration": calibration,
        "question": question,
    }
    if delta.readout or delta.tensors:  # the base is not there to be compared with, or to answer
        policy = "abstain" if manifest.out_of_domain == "base" else manifest.out_of_domain
        left |= {"base_calibration": calibration, "out_of_domain": policy}
    return Delta(delta.id, manifest.model_copy(update=left), {})
