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
from nasa.delta.manifest import ENDPOINT_FINGERPRINT, Base
from nasa.schemas.jobs import JOB_REQUEST, AlignJob, Job, JobRequest, RefitJob
from nasa.schemas.stored import StoredDataset, StoredDelta, is_alias_name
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


class _Model(NamedTuple):
    base: str
    delta: StoredDelta | None
    source: str | None
    """The base with its revision as the delta names it, where NASA_ALLOWED_MODELS is set and has a say in that."""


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
    models = _models(store, spec, alias.target if alias else spec.model)
    base, delta, _ = models[0]
    if not delta:
        _require_valid_template(spec.options.template)
    elif delta.fingerprint.startswith(ENDPOINT_FINGERPRINT) and base not in store.settings.endpoints:
        raise ForbiddenError(f"The delta {delta.id} needs an endpoint for {base}, and NASA_ENDPOINTS names none.")

    has_verdicts = bool(getattr(spec.options, "verdicts", None))  # then no model is loaded
    is_served = has_verdicts or all(_is_served(store, model, served, loaded) for model in models)
    if not is_served:  # a worker checks both models again, or neither
        _require_allowed(store, models)
    origin = _origin_of(models[0], loaded)
    if origin and not alias:  # a hub id that is named directly means the newest commit
        origin = origin.model_copy(update={"revision": None})
    for name in filter(None, (spec.options.tokenizer, spec.options.adapter_base)):
        require_allowed(name, store.settings.allowed_models)

    datasets = _datasets(store, spec)
    used = list(chain(*datasets.values()))
    from_log = spec.type == "refit" or any(map(is_from_log, used))
    require_review_scope(may_read_log or not from_log)
    deps = JobDependencies(
        caller=caller or "",
        from_log=from_log,
        datasets={dataset.id for dataset in used},
        deltas={model.delta.id for model in models if model.delta},
        served=is_served,
        target=alias.target if alias else None,
        origin=origin,
        dataset_names=[dataset.name for dataset in datasets["dataset"] + datasets.get("feedback", [])],
    )
    return store.jobs.submit(spec, deps, key)


def fetch_job_input(store: Store, claim: Claim, folder: Path) -> JobInput:
    """Fetch a claimed job's delta and datasets into `folder`, and return the input for its process."""
    spec = JOB_REQUEST.validate_python(claim.spec)
    models = _models(store, spec, claim.target or spec.model)
    if not claim.served:  # checked again, since a path can lead elsewhere on this machine than on the gateway
        _require_allowed(store, models)
    (base, delta_file), *second = fetched = [_fetch_model(store, model, folder) for model in models]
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


def _models(store: Store, spec: JobRequest, target: str) -> list[_Model]:
    """Return the job's own model, and then its fallback or the delta that it is to be like, if it has one."""
    options = spec.options
    named = store.deltas.find(target, "model")
    delta = store.deltas.get(options.delta, "options.delta") if options.delta else named
    if named and named != delta:
        raise OptionError("The model is a delta, and options.delta names another. Give one of them.")
    if not delta and spec.type in ("evaluate", "export"):
        raise OptionError(f"An {spec.type} job needs a delta. Give its id as the model, or in options.delta.")
    if delta and spec.type == "align" and not options.model_dump(include=_REVISIONS, exclude_defaults=True):
        raise OptionError(f"A delta cannot be tuned further. Align its base, {delta.base}, or recentre it.")

    models = [_model(store, target, delta)]
    if second := getattr(options, "fallback", None) or getattr(options, "like", None):
        models.append(_model(store, second, store.deltas.find(second, "options.fallback")))
    return models


def _model(store: Store, name: str, delta: StoredDelta | None) -> _Model:
    """Return the model of a name, which is a base or else the id of `delta`."""
    base = delta.base if delta and name == delta.id else name
    if delta and store.settings.allowed_models is not None:
        named = store.deltas.read(delta.id).manifest.base
        own = canonical_name(base)
        if named.model in (own, own.partition("@")[0]):  # a job on another base ignores what the delta names
            return _Model(base, delta, f"{named.model}@{named.revision}" if named.revision else named.model)
    return _Model(base, delta, None)


def _origin_of(model: _Model, loaded: Mapping[str, Base]) -> Base | None:
    base, delta, _ = model
    matches = (one for one in loaded.values() if delta and (one.model, one.fingerprint) == (base, delta.fingerprint))
    return loaded.get(canonical_name(base)) or next(matches, None)


def _is_served(store: Store, model: _Model, served: Collection[str], loaded: Mapping[str, Base]) -> bool:
    """Return whether the base is served, at a revision that covers the one which the delta names.

    A model that is served with no revision covers them all, unless NASA_ALLOWED_MODELS pins it.
    """
    base, delta, source = model
    origin = _origin_of(model, loaded)
    if not origin and canonical_name(base) not in served:
        return False
    if not (delta and source):
        return True
    is_loaded = bool(origin and origin.revision and source == f"{origin.model}@{origin.revision}")
    pins = pinned_revisions(delta.base, store.settings.allowed_models or "")
    is_unpinned = delta.base in served and is_hub_id(delta.base) and not pins
    return is_loaded or is_unpinned or source in served or _was_made_here(delta)


def _require_allowed(store: Store, models: list[_Model]) -> None:
    """Check each base that a job names, and the source that its delta names, which a bare hub id gives way to."""
    allowed = store.settings.allowed_models
    for base, delta, source in models:
        if base in store.settings.endpoints:
            continue
        if not source or "@" in base:
            require_allowed(base, allowed)
        if delta and source:
            # A job that names a revision loads that one, so a delta made from it outlasts a move of the branch.
            is_overridden = "@" in base and base != delta.base and _was_made_here(delta)
            if not is_overridden and not is_allowed(source, allowed):
                raise ForbiddenError(
                    f"The delta {delta.id} belongs to {source}, which is not among the models that this service "
                    "allows (NASA_ALLOWED_MODELS)."
                )


def _was_made_here(delta: StoredDelta) -> bool:
    """Return whether a job of this service made the delta. One whose job has been deleted keeps its summary."""
    return bool(delta.job or delta.summary)


def _fetch_model(store: Store, model: _Model, folder: Path) -> tuple[str, Path | None]:
    """Return the name to load a base by, and the file of its delta."""
    base, delta, source = model
    if source and "@" not in base and not is_allowed(base, store.settings.allowed_models):
        base = source  # the bare name would fall back to the newest commit if the hub had dropped this one
    return base, store.deltas.fetch(delta.id, folder) if delta else None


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


def _datasets(store: Store, spec: JobRequest) -> dict[str, list[StoredDataset]]:
    """Return the datasets that a request names, for each of its fields that can name some."""
    request = spec.model_dump()
    found = {}
    for field in ("dataset", *spec.options.model_dump(include=_DATASET_OPTIONS)):
        param = field if field == "dataset" else f"options.{field}"
        found[field] = [store.datasets.get(id_, param) for id_ in dataset_ids(request, field)]
    return found
