"""Deleting what has grown old: logged decisions, counts, and with NASA_RETENTION_DAYS jobs, datasets and deltas."""

import time
from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import Table, exists, func, select, union

from worker.errors import ConflictError, NotFoundError
from worker.store import Store
from worker.store.database import Query
from worker.store.datasets import Datasets
from worker.store.decisions import DAY
from worker.store.deltas import Deltas, dataset_ids
from worker.store.jobs import Jobs
from worker.store.tables import alias_moves, datasets, deltas, jobs, traffic
from worker.store.traffic import BUCKET_SECONDS

_COUNT_DAYS = 400


def expire(store: Store) -> None:
    now = time.time()
    store.decisions.expire(now)
    store.traffic.expire(now - _COUNT_DAYS * DAY)
    if days := store.settings.retention_days:
        _expire_stored(store, now - days * DAY)


def _expire_stored(store: Store, before: float) -> None:
    """Keep the deltas that are named or in use, and the jobs and datasets that a refit of those would need."""
    scalars = store.database.scalars
    needed = union(
        select(alias_moves.c.target),
        select(traffic.c.target).where(traffic.c.start >= before - BUCKET_SECONDS),
        select(jobs.c.delta).where(jobs.c.delta.is_not(None), jobs.c.finished_at >= before),
    )
    _delete(store.deltas, scalars(_uploaded_before(deltas, before).where(deltas.c.id.not_in(needed))))

    has_no_delta = ~exists().where(deltas.c.id == jobs.c.delta)
    _delete(store.jobs, scalars(select(jobs.c.id).where(jobs.c.finished_at < before, has_no_delta)))

    if old := set(scalars(_uploaded_before(datasets, before))):
        for request in filter(None, scalars(select(jobs.c.spec)) + scalars(select(deltas.c.request))):
            old -= set(dataset_ids(request, "dataset", "test", "harm_data", "feedback"))
        _delete(store.datasets, old)


def _delete(stored: Datasets | Deltas | Jobs, ids: Iterable[str]) -> None:
    for id_ in ids:
        with suppress(ConflictError, NotFoundError):
            stored.delete(id_)


def _uploaded_before(table: Table, before: float) -> Query:
    return select(table.c.id).where(func.coalesce(table.c.uploaded_again_at, table.c.created_at) < before)
