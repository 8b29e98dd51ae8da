"""Looking up the stored things that a job names."""

from collections.abc import Collection, Mapping
from pathlib import Path

from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import OptionError
from nasa.delta.manifest import Base
from nasa.schemas.job_requests import SPEC, AlignJob, Spec
from nasa.schemas.jobs import Job
from nasa.schemas.stored import StoredDataset, StoredDelta, is_delta_id
from worker.allowlist import require_allowed
from worker.messages import DataFile, JobInput
from worker.store import Store
from worker.store.claims import Claim
from worker.store.jobs import Needs


def submit(store: Store, spec: Spec, key: str | None, served: Collection[str], loaded: Mapping[str, Base] = {}) -> Job:
    """Refuse what is sure to fail, and queue the rest. `served` holds the canonical names given to --model, and
    `loaded` where each came from, so that its jobs need no tokenizer or adapter base of their own."""
    if first := store.jobs.repeated(spec, key):
        return first
    alias = store.aliases.find(spec.model)
    base, delta = _model(store, spec, alias.target if alias else spec.model)
    same = (own for own in loaded.values() if delta and (own.model, own.fingerprint) == (base, delta.fingerprint))
    origin = loaded.get(canonical_name(base)) or next(same, None)
    if origin and not alias:  # by its own name, a hub id means the newest commit
        origin = origin.model_copy(update={"revision": None})
    if not (is_served := bool(origin) or canonical_name(base) in served):
        require_allowed(base, store.settings.allowed_models)
    for name in filter(None, (spec.options.tokenizer, spec.options.adapter_base)):
        require_allowed(name, store.settings.allowed_models)
    datasets = {dataset.id for found in _datasets(store, spec).values() for dataset in found}
    needs = Needs(datasets, delta.id if delta else None, is_served, alias.target if alias else None, origin)
    return store.jobs.submit(spec, needs, key)


def order_for(store: Store, claim: Claim, folder: Path) -> JobInput:
    """Fetch the job's files into `folder`."""

    def files(found: list[StoredDataset]) -> tuple[DataFile, ...]:
        distinct = len({one.name for one in found}) == len(found)
        return tuple(
            DataFile(
                name=one.name if distinct else one.id, path=store.datasets.fetch(one.id, folder), columns=one.mapping
            )
            for one in found
        )

    spec = SPEC.validate_python(claim.spec)
    base, delta = _model(store, spec, claim.target or spec.model)
    if not claim.served:  # again, since a path can lead elsewhere on this machine than on the gateway
        require_allowed(base, store.settings.allowed_models)
    return JobInput(
        spec=spec,
        base=base,
        delta=store.deltas.fetch(delta.id, folder) if delta else None,
        files={field: files(found) for field, found in _datasets(store, spec).items()},
        origin=Base.model_validate(claim.origin) if claim.origin else None,
        allowed=store.settings.allowed_models,
        out=folder / "result",
        journal=folder / "journal.safetensors",
    )


def _model(store: Store, spec: Spec, model: str) -> tuple[str, StoredDelta | None]:
    named = {"model": model if is_delta_id(model) else None, "options.delta": spec.options.delta}
    delta, *others = {store.deltas.get(id_, param) for param, id_ in named.items() if id_} or [None]
    if others:
        raise OptionError("The model is a delta, and options.delta names another. Give one of them.")
    if not delta and spec.type in ("evaluate", "export"):
        raise OptionError(f"An {spec.type} job needs a delta. Give its id as the model, or in options.delta.")
    if delta and isinstance(spec, AlignJob) and not spec.options.recentre:
        raise OptionError(f"A delta cannot be tuned further. Align its base, {delta.base}, or recentre it.")
    return delta.base if delta and named["model"] else model, delta


def _datasets(store: Store, spec: Spec) -> dict[str, list[StoredDataset]]:
    named = {"dataset": spec.dataset}
    if isinstance(spec, AlignJob):
        named |= {"options.test": spec.options.test, "options.harm_data": spec.options.harm_data}
    return {
        param: [store.datasets.get(id_, param) for id_ in ([ids] if isinstance(ids, str) else ids or [])]
        for param, ids in named.items()
    }
