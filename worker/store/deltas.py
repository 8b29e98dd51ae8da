"""Stored deltas."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sqlalchemy import select

from nasa.core.errors import DeltaError
from nasa.core.values import Value
from nasa.delta.file import read_delta
from worker.store.content_store import Shelf
from worker.store.tables import deltas


class StoredDelta(Value):
    id: str
    base: str
    fingerprint: str
    """The base's fingerprint."""
    method: str
    heads: int
    bytes: int
    created_at: float


def is_delta_id(name: str) -> bool:
    return re.fullmatch(r"delta-[0-9a-f]{24}", name) is not None


class Deltas(Shelf[StoredDelta]):
    table, noun, kind = deltas, "delta", StoredDelta
    users = f"an alias, or {Shelf.users}"

    def of_bases(self, fingerprints: Collection[str]) -> list[StoredDelta]:
        query = select(deltas).where(deltas.c.fingerprint.in_(list(fingerprints))).order_by(deltas.c.created_at.desc())
        with self._database.read() as connection:
            return [self._value(row) for row in connection.execute(query).mappings()]

    def existing(self, ids: Collection[str]) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(deltas.c.id).where(deltas.c.id.in_(list(ids)))))

    def _describe(self, source: Path, name: str) -> dict[str, Any]:
        delta = read_delta(source, name)
        base, method, heads = delta.manifest.base, delta.manifest.training.method, len(delta.manifest.heads)
        if "\0" in base.model + base.fingerprint:
            raise DeltaError(f"The delta {name} is damaged: its base's name is not text.")
        return {"id": delta.id, "base": base.model, "fingerprint": base.fingerprint, "method": method, "heads": heads}
