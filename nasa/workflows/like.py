"""Fitting a new checkpoint by an old delta's recipe, and comparing the two on the same held-out rows."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

from nasa.core.arrays import Floats
from nasa.core.errors import NasaError
from nasa.core.items import Item, unseen
from nasa.core.options import V, parse
from nasa.core.runs import Progress
from nasa.delta.file import seen_rows
from nasa.delta.manifest import Manifest
from nasa.methods.registry import AlignOptions
from nasa.predictor import Predictor
from nasa.reports.alignment import Predecessor, Rivals
from nasa.reports.evaluation import Verdict
from nasa.stats.bootstrap import interval
from nasa.tasks import TASKS, chunks_for
from nasa.tasks.base import Measured
from nasa.tasks.judging import judge
from nasa.workflows.revise import BUDGETS
from nasa.workflows.source import ModelSource

_OF_ONE_RUN = {"columns", "labels", "choices", "rows", "limit", "encoding", "recentre", "keep_unusable"}
"""The options that are about one file or one run. How the delta's own rows were read is tried on a file by itself."""
_OF_ONE_METHOD = {"time_limit", "select"}
_MIN_UNSEEN = 0.9
"""The share of the test rows that must be new to the old delta, for it to be tested as it is."""


def recipe_options(manifest: Manifest) -> dict[str, Any]:
    """Return the options that a delta was fitted with. One of an earlier release has no recipe, and shows most."""
    calibration = (manifest.question.fit or manifest).calibration
    options = dict(manifest.recipe.options if manifest.recipe else manifest.training.options)
    options |= {name: getattr(calibration.budget, name, None) for name in BUDGETS}
    if (share := getattr(calibration, "yes_share", None)) not in (None, 0.5):
        options["yes_share"] = share
    fields = AlignOptions.model_fields
    return {
        name: options[name]
        for name in options.keys() & fields.keys() - _OF_ONE_RUN
        if options[name] != fields[name].default
    }


def by_recipe(options: V, manifest: Manifest) -> V:
    """Return the options with the delta's in place of those that were not given."""
    inherited = recipe_options(manifest)
    if not manifest.recipe and "method" not in manifest.training.options:
        inherited["method"] = manifest.training.method
    own = options.model_dump(exclude_unset=True)
    if "method" in own and own["method"] != inherited.get("method", AlignOptions().method):
        inherited = {name: value for name, value in inherited.items() if name not in _OF_ONE_METHOD}
    return parse(type(options), inherited | own)


def compare_with_old(
    old: ModelSource, new: Measured, fit: Callable[[ModelSource], Measured], seed: int, progress: Progress
) -> Predecessor:
    """Test the old delta on the new one's test rows. If it was made from those, `fit` its base in the same way."""
    delta = old.parsed_delta
    assert delta
    task = TASKS[delta.manifest.question.type]
    fresh = unseen(new.items, seen_rows(delta))
    refitted = len(fresh) < _MIN_UNSEEN * len(new.items)
    gc.collect()  # frees the new weights before the old ones load
    try:
        model = old.load(progress)
        if refitted:
            before = fit(ModelSource.of(Predictor(model.untuned)))
        else:
            before = task.metrics.compare(model, chunks_for(model, fresh, None), progress)
    except NasaError as error:
        rates = delta.manifest.at_fitting
        then = f" On its own test rows it had an accuracy of {rates.accuracy:.3f}." if rates and rates.accuracy else ""
        return Predecessor(delta=delta.id, model=old.model, summary=f"{delta.id} could not be compared. {error}{then}")

    places = [{item: row for row, item in enumerate(one.items)} for one in (before, new)]
    items = [item for item in places[0] if item in places[1]]
    served = [
        one.treatments["aligned_calibrated"].take([rows[item] for item in items])
        for one, rows in zip((before, new), places, strict=True)
    ]
    rival = f"the same fit on {old.model}" if refitted else delta.id
    rivals, verdict, summary = judge_rivals(
        task.metrics.draw_merits(served, items, seed), items, "The new delta", rival
    )
    return Predecessor(
        delta=delta.id, model=old.model, rivals=rivals, refitted=refitted, verdict=verdict, summary=summary
    )


def judge_rivals(merits: Floats, items: Sequence[Item], subject: str, rival: str) -> tuple[Rivals, Verdict, str]:
    """Judge a new model against an old one. `merits` has the old one's figure and the new one's, with resamples."""
    old, new = merits
    gain = interval(new - old)
    figure = "a fall in mean absolute error of" if items[0].levels else "accuracy"
    verdict, summary, _ = judge(gain, len(items), subject, cross_validated=False, figure=figure, rival=rival)
    return Rivals(items=len(items), current=abs(old[0]), refitted=abs(new[0]), gain=gain), verdict, summary
