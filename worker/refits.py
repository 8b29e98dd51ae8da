"""Filling in a refit: the feedback as a dataset, and the rows and the recipe of the current delta."""

import json
from collections import Counter
from typing import Any, cast

from nasa.checkpoints.locations import canonical_name
from nasa.core.options import Reading, parse
from nasa.core.text import interface, option
from nasa.delta.manifest import Manifest
from nasa.schemas.jobs import RefitJob, RefitJobOptions
from nasa.schemas.responses import LoggedDecision, Shortening
from nasa.schemas.stored import StoredDataset, StoredDelta, is_delta_id
from nasa.workflows.like import recipe_options
from nasa.workflows.refit import FEEDBACK, FEEDBACK_COLUMNS, LEFT_OUT, RANDOM_SAMPLE
from nasa.workflows.revise import BUDGETS
from worker.errors import ConflictError
from worker.store import Store
from worker.store.deltas import dataset_ids

_NOT_INHERITED = {
    "method",
    "select",
    "recentre",
    "keep_unusable",
    "delta",
    "template",
    "feedback",
    "feedback_only",
    "like",
    "examples",
}


def filled_in(store: Store, spec: RefitJob) -> RefitJob:
    given = spec.options
    alias = store.aliases.find(spec.model)
    delta = store.deltas.find(alias.target if alias else spec.model, "model")

    datasets, options = _original(store, delta.id) if delta else ([], {})
    if delta:
        options |= _recipe(store.deltas.read(delta.id).manifest)
    options = {name: value for name, value in options.items() if name not in _NOT_INHERITED}
    options |= given.model_dump(exclude_unset=True)
    if given.feedback_only:
        datasets = []
    elif spec.dataset:
        datasets = dataset_ids(spec.model_dump(), "dataset")
    elif delta and not datasets:
        give = (
            f"Give them with {option('data')}" if interface() == "command" else "Upload them, give them as the dataset"
        )
        raise ConflictError(
            f"The rows that {delta.id} was made from are not stored here, or not all of them. {give}, or fit on the "
            f"feedback alone with {option('feedback_only')}."
        )

    if given.feedback:
        feedback = store.datasets.get(given.feedback, "options.feedback")
    else:
        name = spec.model if alias or delta else canonical_name(spec.model)
        shortening = _shortening(store, name, options)
        feedback = _store_feedback(store, name, delta, shortening)
        options |= {"truncate": True} if shortening == "cut" else {"chunk": shortening}
    options |= {"feedback": feedback.id, "type": feedback.type or "predicate"}
    if given.method != "auto" and given.time_limit is None:
        options["time_limit"] = None
    return spec.model_copy(update={"dataset": tuple(datasets) or None, "options": parse(RefitJobOptions, options)})


def _original(store: Store, delta: str, seen: frozenset[str] = frozenset()) -> tuple[list[str], dict[str, Any]]:
    """Return the datasets that the delta was fitted to, unless one is gone, and the options of that request.

    A revision fits nothing, so it has those of the delta that it revised.
    """
    options: dict[str, Any] = {}
    for request in store.deltas.requests(delta):
        given = request.get("options") or {}
        parent = given.get("delta") or request["model"]
        if request["type"] == "align" and is_delta_id(parent):
            if parent not in seen and (found := _original(store, parent, seen | {delta}))[0]:
                return found
            continue
        options = given | {
            name: None for name in ("test", "harm_data") if not _are_stored(store, dataset_ids(request, name))
        }
        ids = list(dict.fromkeys(dataset_ids(request, "dataset", "feedback")))
        if _are_stored(store, ids) and not given.get("recentre"):
            return ids, options
    return [], options


def _are_stored(store: Store, ids: list[str]) -> bool:
    return bool(ids) and store.datasets.existing(ids) == set(ids)


def _recipe(manifest: Manifest) -> dict[str, Any]:
    options = dict.fromkeys(BUDGETS) | recipe_options(manifest)
    if manifest.recipe and manifest.recipe.truncate:
        options["truncate"] = True
    if manifest.chunk:
        options["chunk"] = manifest.chunk
    return options


def _shortening(store: Store, model: str, options: dict[str, Any]) -> Shortening | None:
    """Return how long contexts are to be read: as the options say, or else as most labelled ones were."""
    if chosen := "cut" if options.get("truncate") else options.get("chunk"):
        return cast(Shortening, chosen)
    counts = Counter(one.shortening for one in store.decisions.labelled(model) if one.shortening)
    return max(counts, key=counts.__getitem__, default=None)


def _store_feedback(
    store: Store, model: str, delta: StoredDelta | None, shortening: Shortening | None
) -> StoredDataset:
    """Store the labelled decisions that ask the delta's kind of question, or for a base the commonest kind."""
    kinds = Counter(
        (type_, fields, values)
        for type_, fields, values in map(_kind, store.decisions.labelled(model))
        if not delta or ((type_, fields) == (delta.type, delta.fields) and delta.values in ((), values))
    )
    if not kinds:
        raise ConflictError(f"No decision of {model} has a label yet. Set NASA_DECISION_LOG=1, and review some.")
    type_, fields, _ = kinds.most_common(1)[0][0]
    wanted = {kind for kind in kinds if kind[:2] == (type_, fields)}

    chosen = (one for one in store.decisions.labelled(model) if _kind(one) in wanted)
    with store.scratch.folder() as folder:
        with (path := folder / "feedback").open("w") as file:
            file.writelines(f"{json.dumps(_row(one, shortening))}\n" for one in chosen)
        reading = Reading(columns=FEEDBACK_COLUMNS, type=type_, fields=fields)
        return store.datasets.add(path, f"feedback on {model[-100:]}.jsonl", reading=reading)


def _kind(one: LoggedDecision) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    return one.answer.type, tuple(one.item.fields), one.item.levels or tuple(sorted(one.item.choices))


def _row(one: LoggedDecision, shortening: Shortening | None) -> dict[str, object]:
    item = one.item
    row: dict[str, object] = {**item.fields} or item.model_dump(include={"question", "context", "candidate"})
    if options := item.choices or item.levels:
        described = zip(options, item.descriptions or [""] * len(options), strict=True)
        row["choices" if item.choices else "levels"] = [
            {"value": value, "description": text} for value, text in described
        ]
    is_long = one.shortening or getattr(one.answer, "part", None)
    reads_alike = not is_long or (shortening is not None and one.shortening in (None, shortening))
    sample = RANDOM_SAMPLE if one.random else FEEDBACK
    return row | {"_id": one.decision_id, "_label": one.label, "_sample": sample if reads_alike else LEFT_OUT}
