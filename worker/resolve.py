"""Looking up the stored things that a job names."""

from pathlib import Path

from nasa.errors import OptionError
from worker.orders import DataFile, Order
from worker.specs import AlignJob, Spec
from worker.store import Store
from worker.store.datasets import StoredDataset
from worker.store.deltas import StoredDelta, is_delta_id


def check(store: Store, spec: Spec) -> None:
    """Refuse at submission what is sure to fail."""
    _delta(store, spec)
    _datasets(store, spec)


def order_for(store: Store, spec: Spec, out: Path) -> Order:
    def files(found: list[StoredDataset]) -> tuple[DataFile, ...]:
        names_differ = len({dataset.name for dataset in found}) == len(found)
        return tuple(
            DataFile(name=one.name if names_differ else one.id, path=store.datasets.path(one)) for one in found
        )

    delta = _delta(store, spec)
    return Order(
        spec=spec,
        base=delta.base if delta and is_delta_id(spec.model) else spec.model,
        delta=store.deltas.path(delta) if delta else None,
        files={field: files(found) for field, found in _datasets(store, spec).items()},
        out=out,
    )


def _delta(store: Store, spec: Spec) -> StoredDelta | None:
    named = {"model": spec.model if is_delta_id(spec.model) else None, "options.delta": spec.options.delta}
    found = {store.deltas.get(id_, param) for param, id_ in named.items() if id_}
    if len(found) > 1:
        raise OptionError("The model is a delta, and options.delta names another. Give one of them.")
    if not found and spec.type == "evaluate":
        raise OptionError("An evaluate job needs a delta. Give its id as the model, or in options.delta.")
    if found and isinstance(spec, AlignJob) and not spec.options.recentre:
        raise OptionError(f"A delta cannot be tuned further. Align its base, {found.pop().base}, or recentre it.")
    return found.pop() if found else None


def _datasets(store: Store, spec: Spec) -> dict[str, list[StoredDataset]]:
    named = {"dataset": spec.dataset}
    if isinstance(spec, AlignJob):
        named |= {"options.test": spec.options.test, "options.harm_data": spec.options.harm_data}
    return {
        param: [store.datasets.get(id_, param) for id_ in ([ids] if isinstance(ids, str) else ids or [])]
        for param, ids in named.items()
    }
