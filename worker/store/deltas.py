"""Stored deltas."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from sqlalchemy import select

from nasa.core.errors import DeltaError
from nasa.delta.file import read_delta
from nasa.schemas.stored import StoredDelta
from worker.store.content_store import ContentStore
from worker.store.tables import deltas


class Deltas(ContentStore[StoredDelta]):
    table, noun, schema = deltas, "delta", StoredDelta
    used_by = f"an alias, or {ContentStore.used_by}"

    def for_bases(self, fingerprints: Collection[str]) -> list[StoredDelta]:
        query = select(deltas).where(deltas.c.fingerprint.in_(list(fingerprints))).order_by(deltas.c.created_at.desc())
        return [self._from_row(row) for row in self._database.rows(query)]

    def existing(self, ids: Collection[str]) -> set[str]:
        return {row["id"] for row in self._database.rows(select(deltas.c.id).where(deltas.c.id.in_(list(ids))))}

    def _describe(self, source: Path, name: str) -> dict[str, Any]:
        delta = read_delta(source, name)
        base, method, heads = delta.manifest.base, delta.manifest.training.method, len(delta.manifest.heads)
        if "\0" in base.model + base.fingerprint:
            raise DeltaError(f"The delta {name} is damaged: its base's name is not text.")
        return {"id": delta.id, "base": base.model, "fingerprint": base.fingerprint, "method": method, "heads": heads}
