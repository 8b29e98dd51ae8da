"""Looking up the stored things that a job names."""

from pathlib import Path

from nasa.errors import OptionError
from worker.orders import DataFile, Order
from worker.specs import AlignJob, DatasetIds, ReadJob, Spec
from worker.store import Store
from worker.store.datasets import StoredDataset
from worker.store.deltas import StoredDelta, is_delta_id


def check(store: Store, spec: Spec) -> None:
    """Refuse at submission what is sure to fail."""
    _delta(store, spec)
    _datasets(store, spec.dataset, "dataset")
    _test(store, spec)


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
        data=files(_datasets(store, spec.dataset, "dataset")),
        test=files(_test(store, spec)),
        out=out,
    )


def _delta(store: Store, spec: Spec) -> StoredDelta | None:
    option = spec.options.delta if isinstance(spec, ReadJob) else None
    if not is_delta_id(spec.model):
        if option is None and spec.type == "evaluate":
            raise OptionError("An evaluate job needs a delta. Give its id as the model, or in options.delta.")
        return store.deltas.get(option, "options.delta") if option else None
    delta = store.deltas.get(spec.model, "model")
    if spec.type == "align":
        raise OptionError(f"A delta cannot be aligned further. Align its base, {delta.base}.")
    if option not in (None, delta.id):
        raise OptionError("The model is a delta, and options.delta names another. Give one of them.")
    return delta


def _test(store: Store, spec: Spec) -> list[StoredDataset]:
    return _datasets(store, spec.options.test, "options.test") if isinstance(spec, AlignJob) else []


def _datasets(store: Store, ids: DatasetIds | None, param: str) -> list[StoredDataset]:
    return [store.datasets.get(id_, param) for id_ in ([ids] if isinstance(ids, str) else ids or [])]
