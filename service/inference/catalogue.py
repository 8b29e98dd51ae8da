"""The names that `model` accepts: the loaded bases, and the stored deltas that belong to them."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nasa.engine.checkpoint import canonical_name
from nasa.progress import silent
from nasa.runs import Source
from service.errors import UnavailableError
from service.shapes import ServedModel
from worker.errors import NotFoundError
from worker.store import Store
from worker.store.deltas import is_delta_id

if TYPE_CHECKING:
    from nasa.model import Stages

_NAMES_SHOWN = 10


class Catalogue:
    """A name that is loaded is answered from memory, so decisions go on while the database is down."""

    def __init__(self, store: Store, sources: Sequence[Source]) -> None:
        self.bases = frozenset(canonical_name(source.model) for source in sources)
        self._store, self._sources = store, sources
        self._bases: dict[str, Stages] = {}
        self._deltas: OrderedDict[str, Stages] = OrderedDict()
        self._loaded, self._lock, self._loading = threading.Event(), threading.Lock(), threading.Lock()
        if not sources:
            self._loaded.set()

    @property
    def ready(self) -> bool:
        return self._loaded.is_set()

    def load(self) -> None:
        for source in self._sources:
            model = source.load(silent)
            from nasa.model import Stages

            self._bases[source.model] = Stages(model)
        self._loaded.set()

    def loaded(self, name: str) -> "Stages | None":
        """Never blocks."""
        self._require_ready()
        with self._lock:
            if name in self._deltas:
                self._deltas.move_to_end(name)
                return self._deltas[name]
        return self._bases.get(name)

    def find(self, name: str) -> "Stages":
        """A delta is read on first use, and the one that has gone unused the longest makes room for it."""
        if is_delta_id(name):
            with self._loading:
                return self.loaded(name) or self._load_delta(name)
        spellings = (name, canonical_name(name))
        if found := self.loaded(name) or next((b for b in self._bases.values() if b.model.name in spellings), None):
            return found
        raise self._unknown(f"The model {name} is not served here.")

    def refresh(self) -> None:
        """Unload the deltas that have been deleted, here or through another gateway."""
        with self._lock:
            names = set(self._deltas)
        for name in names - self._store.deltas.existing(names) if names else ():
            with self._lock:
                self._deltas.pop(name, None)

    def served(self) -> list[ServedModel]:
        self._require_ready()
        names = {base.model.fingerprint: name for name, base in self._bases.items()}
        bases = [
            ServedModel(id=name, kind="base", base=name, fingerprint=base.model.fingerprint)
            for name, base in self._bases.items()
        ]
        return bases + [
            ServedModel(id=delta.id, kind="delta", base=names[delta.fingerprint], fingerprint=delta.fingerprint)
            for delta in self._store.deltas.of_bases(names)
        ]

    def _require_ready(self) -> None:
        if not self.ready:
            raise UnavailableError("The models are still loading. GET /ready says when they are done.")

    def _load_delta(self, id_: str) -> "Stages":
        try:
            delta = self._store.deltas.get(id_)
        except NotFoundError:
            raise self._unknown(f"There is no delta {id_}.") from None
        base = next((base for base in self._bases.values() if base.model.fingerprint == delta.fingerprint), None)
        if base is None:
            raise self._unknown(f"The base of {id_}, {delta.base} (fingerprint {delta.fingerprint}), is not loaded.")
        with self._store.scratch.folder() as folder:
            stages = type(base)(base.model.with_delta(self._store.deltas.fetch(id_, folder)))
        with self._lock:
            self._deltas[id_] = stages
            if len(self._deltas) > self._store.settings.max_loaded_deltas:
                self._deltas.popitem(last=False)
        return stages

    def _unknown(self, cause: str) -> NotFoundError:
        names = [model.id for model in self.served()]
        more = " and more (GET /v1/models)" if len(names) > _NAMES_SHOWN else ""
        served = f"Served: {', '.join(names[:_NAMES_SHOWN])}{more}."
        return NotFoundError(f"{cause} {served if names else 'Start `nasa serve` with --model.'}", "model")
