"""The names that `model` accepts: the loaded bases, the stored deltas that belong to them, and aliases of those."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

from nasa.backends.base import Backend
from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import NasaError
from nasa.core.progress import silent
from nasa.delta.file import read_delta
from nasa.delta.manifest import Base
from nasa.schemas.responses import ServedModel
from nasa.schemas.stored import Alias, StoredDelta, is_alias_name, is_delta_id
from nasa.workflows.predictor import Predictor
from nasa.workflows.source import ModelSource
from service.errors import UnavailableError
from worker.errors import NotFoundError
from worker.store import Store

_log = logging.getLogger(__name__)
_NAMES_SHOWN = 10


class Catalog:
    """A name that is loaded is answered from memory, so decisions go on while the database is down."""

    def __init__(self, store: Store, sources: Sequence[ModelSource]) -> None:
        self.base_names = frozenset(canonical_name(source.model) for source in sources)
        self._store, self._sources = store, sources
        self._bases: dict[str, Predictor] = {}
        self._deltas: OrderedDict[str, Predictor] = OrderedDict()
        self._loaded, self._lock, self._loading = threading.Event(), threading.Lock(), threading.Lock()
        self._aliases: dict[str, str] = {}
        self._following, self._started = threading.Lock(), int(time.time())
        if not sources:
            self._loaded.set()

    @property
    def ready(self) -> bool:
        return self._loaded.is_set()

    @property
    def origins(self) -> dict[str, Base]:
        """Of the loaded bases, by their canonical names."""
        return {model.base.name: model.base.origin for model in list(self._bases.values())}

    def load(self) -> None:
        for source in self._sources:
            self._bases[source.model] = model = source.load(silent)
            model.backend.warm_up()
        self._loaded.set()

    def is_alias(self, name: str) -> bool:
        return name in self._aliases

    def loaded(self, name: str) -> Predictor | None:
        """Never blocks."""
        self._require_ready()
        return self._bases.get(name) or self._in_memory(self._aliases.get(name, name))

    def find(self, name: str) -> Predictor:
        """A delta is read on first use, and the one that has gone unused the longest makes room for it."""
        if found := self.loaded(name):
            return found
        if is_alias_name(name):
            self._follow()
        target = self._aliases.get(name) or canonical_name(name)
        if found := self._delta(target) if is_delta_id(target) else self._in_memory(target):
            return found
        pointer = f", which points at {target}," if self.is_alias(name) else ""
        raise self._unknown(f"The model {name}{pointer} is not served here.")

    def refresh(self) -> None:
        """Follow the aliases that have moved and unload the deltas that have been deleted, through any gateway."""
        if not self._bases or not self.ready:
            return
        self._follow()
        with self._lock:
            names = set(self._deltas)
        for name in names - self._store.deltas.existing(names) if names else ():
            with self._lock:
                self._deltas.pop(name, None)

    def served(self) -> list[ServedModel]:
        self._require_ready()
        names = {model.base.origin.fingerprint: name for name, model in self._bases.items()}
        bases = [_listed_base(name, model.base, self._started) for name, model in self._bases.items()]
        deltas = [_listed_delta(delta, names[delta.fingerprint]) for delta in self._store.deltas.of_bases(names)]
        targets = {name: model for model in bases + deltas for name in (model.id, model.source)}
        aliases = [
            _listed_alias(own, targets[own.target]) for own in self._store.aliases.all() if own.target in targets
        ]
        return bases + aliases + deltas

    def _follow(self) -> None:
        """An alias that is in use switches only once its new delta is in memory, so no request waits for that."""
        with self._following:
            targets = {alias.name: alias.target for alias in self._store.aliases.all()}
            for name, old in self._aliases.items():
                if is_delta_id(new := targets.get(name, "")) and new != old and self._in_memory(old):
                    try:
                        self._delta(new)
                    except OSError:
                        _log.warning("An alias stays until its new delta can be read", extra={"alias": name})
                        targets[name] = old
                    except NasaError as error:
                        _log.warning("An alias is no longer served", extra={"alias": name, "cause": str(error)})
            self._aliases = targets

    def _in_memory(self, target: str) -> Predictor | None:
        with self._lock:
            if target in self._deltas:
                self._deltas.move_to_end(target)
                return self._deltas[target]
        return self._bases.get(target) or next((b for b in self._bases.values() if b.base.name == target), None)

    def _delta(self, id_: str) -> Predictor:
        with self._loading:
            return self._in_memory(id_) or self._load_delta(id_)

    def _require_ready(self) -> None:
        if not self.ready:
            raise UnavailableError("The models are still loading. GET /ready says when they are done.")

    def _load_delta(self, id_: str) -> Predictor:
        try:
            delta = self._store.deltas.get(id_)
        except NotFoundError:
            raise self._unknown(f"There is no delta {id_}.") from None
        base = next(
            (one.base for one in self._bases.values() if one.base.origin.fingerprint == delta.fingerprint), None
        )
        if base is None:
            raise self._unknown(f"The base of {id_}, {delta.base} (fingerprint {delta.fingerprint}), is not loaded.")
        with self._store.scratch.folder() as folder:
            model = Predictor(base, read_delta(self._store.deltas.fetch(id_, folder)))
        with self._lock:
            self._deltas[id_] = model
            if len(self._deltas) > self._store.settings.max_loaded_deltas:
                self._deltas.popitem(last=False)
        return model

    def _unknown(self, cause: str) -> NotFoundError:
        names = [model.id for model in self.served()]
        more = " and more (GET /v1/models)" if len(names) > _NAMES_SHOWN else ""
        served = f"Served: {', '.join(names[:_NAMES_SHOWN])}{more}."
        return NotFoundError(f"{cause} {served if names else 'Start `nasa serve` with --model.'}", "model")


def _listed_base(name: str, model: Backend, now: int) -> ServedModel:
    return ServedModel(
        id=name, kind="base", base=name, source=model.name, fingerprint=model.origin.fingerprint, created=now
    )


def _listed_delta(delta: StoredDelta, base: str) -> ServedModel:
    id_, created = delta.id, int(delta.created_at)
    return ServedModel(id=id_, kind="delta", base=base, delta=id_, fingerprint=delta.fingerprint, created=created)


def _listed_alias(alias: Alias, target: ServedModel) -> ServedModel:
    return target.model_copy(update={"id": alias.name, "kind": "alias", "source": None, "created": int(alias.moved_at)})
