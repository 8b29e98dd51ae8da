"""Resolving the aliases, deltas and datasets that a request names, and checking that it may use them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import InvalidRequestError, OptionError
from nasa.core.options import parse
from nasa.core.template import Template
from nasa.data.dataset import RowSource
from nasa.delta.file import Delta, read_delta
from nasa.delta.manifest import ENDPOINT_FINGERPRINT, Base
from nasa.schemas.jobs import JOB_REQUEST, AlignJob, Job, JobRequest, RefitJob
from nasa.schemas.stored import StoredDataset, StoredDelta, is_alias_name, is_delta_id
from nasa.workflows.like import by_recipe
from worker.allowlist import is_allowed, is_hub_id, pinned_revisions, require_allowed
from worker.errors import ForbiddenError, NotFoundError, require_review_scope
from worker.messages import JobInput
from worker.refits import filled_in
from worker.store import Store
from worker.store.claims import Claim
from worker.store.datasets import is_from_log
from worker.store.deltas import dataset_ids
from worker.store.jobs import JobDependencies

_REVISIONS = {"recentre", "out_of_domain", "max_false_accept", "max_false_reject", "abstain_share"}
_DATASET_OPTIONS = {"feedback", "test", "harm_data"}


def submit(
    store: Store,
    spec: JobRequest,
    key: str | None,
    served: Collection[str],
    loaded: Mapping[str, Base] = {},
    *,
    may_read_log: bool = True,
    caller: str | None = None,
) -> Job:
    """Check a job and queue it. `served` holds the canonical names given to --model. `loaded` says where each was
    loaded from, so that a job on it need not name its tokenizer or adapter base."""
    spec = _with_type_of_data(store, _with_recipe(store, spec))
    if existing := store.jobs.find_by_key(spec, key):
        require_review_scope(may_read_log or not store.jobs.is_from_log(existing.id))
        return existing
    if isinstance(spec, RefitJob):
        require_review_scope(may_read_log)
        spec = filled_in(store, spec)

    alias = store.aliases.find(spec.model)
    base, delta = _base_and_delta(store, spec, alias.target if alias else spec.model)
    if not delta:
        _require_valid_template(spec.options.template)
    elif delta.fingerprint.startswith(ENDPOINT_FINGERPRINT) and base not in store.settings.endpoints:
        raise ForbiddenError(f"The delta {delta.id} needs an endpoint for {base}, and NASA_ENDPOINTS names none.")

    allowed = store.settings.allowed_models
    models = [(base, delta), *_second_model(store, spec)]
    found = [_find_served(store, *model, served, loaded) for model in models]
    origin = found[0].origin
    has_verdicts = bool(getattr(spec.options, "verdicts", None))  # then no model is loaded
    is_served = has_verdicts or all(one.is_served for one in found)
    for model, one in zip(models, found, strict=True):
        if not is_served:  # a worker checks both models again, or neither
            _require_allowed(store, *model, one.source)
    if origin and not alias:  # a hub id that is named directly means the newest commit
        origin = origin.model_copy(update={"revision": None})
    for name in filter(None, (spec.options.tokenizer, spec.options.adapter_base)):
        require_allowed(name, allowed)

    datasets = _datasets(store, spec)
    used = list(chain(*datasets.values()))
    from_log = spec.type == "refit" or any(map(is_from_log, used))
    require_review_scope(may_read_log or not from_log)
    deps = JobDependencies(
        caller=caller or "",
        from_log=from_log,
        datasets={dataset.id for dataset in used},
        deltas={one.id for _, one in models if one},
        served=is_served,
        target=alias.target if alias else None,
        origin=origin,
        dataset_names=[dataset.name for dataset in datasets["dataset"] + datasets.get("feedback", [])],
    )
    return store.jobs.submit(spec, deps, key)


class _Served(NamedTuple):
    origin: Base | None
    source: str | None
    is_served: bool


def _find_served(
    store: Store, base: str, delta: StoredDelta | None, served: Collection[str], loaded: Mapping[str, Base]
) -> _Served:
    matches = (b for b in loaded.values() if delta and (b.model, b.fingerprint) == (base, delta.fingerprint))
    origin = loaded.get(canonical_name(base)) or next(matches, None)
    is_served = bool(origin) or canonical_name(base) in served
    if not delta or store.settings.allowed_models is None:
        return _Served(origin, None, is_served)
    source = _source_of(store.deltas.read(delta.id), base)
    return _Served(origin, source, is_served and (not source or _serves(store, delta, source, origin, served)))


def _second_model(store: Store, spec: JobRequest) -> list[tuple[str, StoredDelta | None]]:
    """Return the base and the delta of the job's fallback, or of the delta that it is to be like."""
    if not (name := getattr(spec.options, "fallback", None) or getattr(spec.options, "like", None)):
        return []
    delta = store.deltas.get(name, "options.fallback") if is_delta_id(name) else None
    return [(delta.base if delta else name, delta)]


def _fetch_model(
    store: Store, claim: Claim, base: str, delta: StoredDelta | None, folder: Path
) -> tuple[str, Path | None]:
    """Return the name to load a base by, and the file of its delta."""
    file = store.deltas.fetch(delta.id, folder) if delta else None
    allowed = store.settings.allowed_models
    source = _source_of(read_delta(file), base) if file and allowed is not None else None
    if not claim.served:  # checked again, since a path can lead elsewhere on this machine than on the gateway
        _require_allowed(store, base, delta, source)
    if source and "@" not in base and not is_allowed(base, allowed):
        return source, file  # the bare name would fall back to the newest commit if the hub had dropped this one
    return base, file


def fetch_job_input(store: Store, claim: Claim, folder: Path) -> JobInput:
    """Fetch a claimed job's delta and datasets into `folder`, and return the input for its process."""
    spec = JOB_REQUEST.validate_python(claim.spec)
    models = [_base_and_delta(store, spec, claim.target or spec.model), *_second_model(store, spec)]
    (base, delta_file), *second = fetched = [_fetch_model(store, claim, *model, folder) for model in models]
    return JobInput(
        spec=spec,
        base=base,
        delta=delta_file,
        files={field: _fetch(store, stored, folder) for field, stored in _datasets(store, spec).items()},
        origin=Base.model_validate(claim.origin) if claim.origin else None,
        second=second[0] if second else None,
        allowed=store.settings.allowed_models,
        endpoints={name: url for name, url in store.settings.endpoints.items() if name in dict(fetched)},
        out=folder / "result",
        journal=folder / "journal.safetensors",
    )


def alias_target(store: Store, name: str, target: str, served: Collection[str]) -> str:
    """Check that the alias `name` may point at `target`, and return the target in the form that is stored."""
    if not is_alias_name(name) or canonical_name(name) in served:
        raise OptionError(
            f"{name} cannot be an alias. One looks like verifier@production: letters, digits, dots, dashes and "
            "underscores, with at most one @, and no name of a delta or of a served base."
        )
    if other := store.aliases.find(target):
        return other.target
    if target.startswith("delta-") and "/" not in target:
        return store.deltas.get(target, "target").id
    if target.endswith(".safetensors"):
        raise OptionError(f"{target} is the name of a file that was not found. Import the delta, and give its id.")
    if target in store.settings.endpoints:
        return target
    if (base := canonical_name(target)) not in served:
        require_allowed(base, store.settings.allowed_models)
    return base


def _with_recipe(store: Store, spec: JobRequest) -> JobRequest:
    """Fill in the options of the delta that a job is to be like. A stored job does not tell which were given."""
    if not isinstance(spec, AlignJob) or not (name := spec.options.like):
        return spec
    alias = store.aliases.find(name)
    old = store.deltas.get(alias.target if alias else name, "options.like")
    options = by_recipe(spec.options, store.deltas.read(old.id).manifest)
    return spec.model_copy(update={"options": options.model_copy(update={"like": old.id})})


def _with_type_of_data(store: Store, spec: JobRequest) -> JobRequest:
    """Give a job that names no question type that of its upload, which also settles the default method."""
    if not spec.dataset or "type" in spec.options.model_fields_set:
        return spec
    with suppress(NotFoundError):
        kind = store.datasets.get(spec.dataset if isinstance(spec.dataset, str) else spec.dataset[0]).type
        if kind not in (None, "predicate"):
            options = parse(type(spec.options), spec.options.model_dump(exclude_unset=True) | {"type": kind})
            return spec.model_copy(update={"options": options})
    return spec


def _require_valid_template(template: Template | str | None) -> None:
    try:
        if isinstance(template, Template):
            template.require_known_fields()
    except ValueError as error:
        raise InvalidRequestError(f"The template is not valid: {error}.", "options.template") from error


def _source_of(delta: Delta, base: str) -> str | None:
    """Return the model that the delta names, with its revision, or None if a job on `base` would ignore that name."""
    named = delta.manifest.base
    base = canonical_name(base)
    if named.model not in (base, base.partition("@")[0]):
        return None
    return f"{named.model}@{named.revision}" if named.revision else named.model


def _serves(store: Store, delta: StoredDelta, source: str, origin: Base | None, served: Collection[str]) -> bool:
    """Return whether a served model covers the revision that a delta of it names.

    A model that is served with no revision covers them all, unless NASA_ALLOWED_MODELS pins it.
    """
    is_loaded = bool(origin and origin.revision and source == f"{origin.model}@{origin.revision}")
    pins = pinned_revisions(delta.base, store.settings.allowed_models or "")
    is_unpinned = delta.base in served and is_hub_id(delta.base) and not pins
    return is_loaded or is_unpinned or source in served or store.deltas.was_made_here(delta.id)


def _require_allowed(store: Store, base: str, delta: StoredDelta | None, source: str | None) -> None:
    """Check the model that a job names, and the `source` that its delta names, which a bare hub id gives way to."""
    if base in store.settings.endpoints:
        return
    allowed = store.settings.allowed_models
    if not source or "@" in base:
        require_allowed(base, allowed)
    if delta and source:
        # A job that names a revision loads that one, so a delta that was made from it outlasts a move of the branch.
        is_overridden = "@" in base and base != delta.base and store.deltas.was_made_here(delta.id)
        if not is_overridden and not is_allowed(source, allowed):
            raise ForbiddenError(
                f"The delta {delta.id} belongs to {source}, which is not among the models that this service allows "
                "(NASA_ALLOWED_MODELS)."
            )


def _fetch(store: Store, datasets: list[StoredDataset], folder: Path) -> list[RowSource]:
    """Fetch datasets into `folder`. Messages call them by name, or by id if two have the same name."""
    unique = len({one.name for one in datasets}) == len(datasets)
    return [
        RowSource(
            one.name if unique else one.id,
            store.datasets.fetch(one.id, folder),
            one.reading,
            is_feedback=is_from_log(one),
        )
        for one in datasets
    ]


def _base_and_delta(store: Store, spec: JobRequest, model: str) -> tuple[str, StoredDelta | None]:
    named = store.deltas.get(model, "model") if is_delta_id(model) else None
    options = spec.options
    delta = store.deltas.get(options.delta, "options.delta") if options.delta else named
    if named and named != delta:
        raise OptionError("The model is a delta, and options.delta names another. Give one of them.")
    if not delta and spec.type in ("evaluate", "export"):
        raise OptionError(f"An {spec.type} job needs a delta. Give its id as the model, or in options.delta.")
    if delta and spec.type == "align" and not options.model_dump(include=_REVISIONS, exclude_defaults=True):
        raise OptionError(f"A delta cannot be tuned further. Align its base, {delta.base}, or recentre it.")
    return named.base if named else model, delta


def _datasets(store: Store, spec: JobRequest) -> dict[str, list[StoredDataset]]:
    """Return the datasets that a request names, for each of its fields that can name some."""
    request = spec.model_dump()
    found = {}
    for field in ("dataset", *spec.options.model_dump(include=_DATASET_OPTIONS)):
        param = field if field == "dataset" else f"options.{field}"
        found[field] = [store.datasets.get(id_, param) for id_ in dataset_ids(request, field)]
    return found
