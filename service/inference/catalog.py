"""The names that `model` accepts: the loaded bases, the stored deltas that belong to them, and aliases of those."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import DeltaError, EndpointError, PrecisionError, PromptError
from nasa.core.runs import silent
from nasa.core.template import Template
from nasa.delta.manifest import ENDPOINT_FINGERPRINT, Base
from nasa.predictor import Predictor
from nasa.schemas.responses import ServedModel
from nasa.schemas.stored import Alias, StoredDelta, is_delta_id
from nasa.workflows.fallback import require_same_fields
from nasa.workflows.source import ModelSource
from service.errors import ServerError, UnavailableError
from worker.errors import ConflictError, NotFoundError
from worker.store import Store
from worker.timer import FAILURES

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 5
_EXPORT_RETRY_SECONDS = 30
_MAX_SMALL_DELTAS = 256


class Catalog:
    """The served models. A loaded name is resolved from memory, so decisions go on while the database is down."""

    def __init__(self, store: Store, sources: Sequence[ModelSource]) -> None:
        self.base_names = frozenset(canonical_name(source.model) for source in sources)
        self._store = store
        self._sources = sources
        self._bases: dict[str, Predictor] = {}
        self._deltas: OrderedDict[str, Predictor] = OrderedDict()
        self._cache_lock = threading.Lock()
        self._load_lock = threading.Lock()
        self._alias_lock = threading.Lock()
        self.aliases: dict[str, Alias] = {}
        """Each alias as this process follows it."""
        self._retry_at: dict[tuple[str, str], float] = {}
        """When to try again, for each alias and new delta that did not load."""
        self._no_export: dict[str, tuple[float, str]] = {}
        self._started_at = int(time.time())
        self.ready = not sources
        self.defaults: Sequence[str] = [source.model for source in sources]
        """What the service was started to serve: the deltas given to it, or else its bases."""

    @property
    def origins(self) -> dict[str, Base]:
        """Return where each loaded base came from, by its canonical name."""
        return {model.base.name: model.base.origin for model in list(self._bases.values())}

    def load(self) -> None:
        for source in self._sources:
            self._bases[source.model] = model = source.through(self._store.settings.endpoints).load(silent)
            model.backend.warm_up()
        self.ready = True

    def default_for(self, name: str) -> str:
        """Return what answers to the name that a client sends unless it is told otherwise."""
        if name in self.aliases:
            return name
        if len(self.defaults) != 1:
            raise self._not_found(f"{name} is the client's default. Name a model, or make an alias with that name.")
        return self.defaults[0]

    def find_fallback(self, name: str, template: Template) -> Predictor:
        """Return the named model. A base is put under the first model's template."""
        model = self.find(name)
        if model.delta is None and model.backend.template != template:
            return _under_template(model, template)
        require_same_fields(template, model.backend.template)
        return model

    def loaded(self, name: str) -> Predictor | None:
        """Return the named model if it is in memory, without blocking on the database or storage."""
        self._require_ready()
        alias = self.aliases.get(name)
        return self._bases.get(name) or self._in_memory(alias.target if alias else name)

    def find(self, name: str) -> Predictor:
        """Return the named model. A delta is loaded on first use, and may evict the least recently used one."""
        if model := self.loaded(name):
            return model
        if name not in self.aliases and self._store.aliases.find(name):
            self._refresh_aliases()
        alias = self.aliases.get(name)
        target = alias.target if alias else canonical_name(name)
        try:
            if model := self._get_delta(target) if is_delta_id(target) else self._in_memory(target):
                return model
        except EndpointError:
            raise
        except PrecisionError as error:
            raise ConflictError(str(error)) from error
        except (DeltaError, PromptError) as error:
            raise ServerError(f"The stored delta {target} cannot be loaded. {error}") from error
        pointer = f", which points at {target}," if alias else ""
        raise self._not_found(f"The model {name}{pointer} is not served here.")

    def check(self, delta: str) -> None:
        """Load a delta whose base is served here, and raise the `NasaError` that says why, if it cannot be."""
        self._require_ready()
        with suppress(NotFoundError):
            self._get_delta(delta)

    def refresh(self) -> None:
        """Follow the aliases that have moved and unload the deltas that have been deleted, through any gateway."""
        if not self._bases or not self.ready:
            return
        self._refresh_aliases()
        with self._cache_lock:
            names = set(self._deltas)
        for name in names - self._store.deltas.existing(names) if names else ():
            with self._cache_lock:
                self._deltas.pop(name, None)

    def served(self) -> list[ServedModel]:
        self._require_ready()
        bases = [
            ServedModel(
                id=name,
                kind="base",
                base=name,
                source=model.base.name,
                fingerprint=model.base.origin.fingerprint,
                fields=model.base.template.fields,
                created=self._started_at,
            )
            for name, model in self._bases.items()
        ]
        names = {base.fingerprint: base.id for base in bases}
        with self._cache_lock:
            exports = {id_: model.base.name for id_, model in self._deltas.items() if model.backend.is_export}
        stored = [
            *self._store.deltas.for_bases(names),
            *map(self._store.deltas.get, self._store.deltas.existing(set(exports))),
        ]
        deltas = [
            ServedModel(
                kind="delta",
                base=exports.get(delta.id) or names[delta.fingerprint],
                delta=delta.id,
                created=int(delta.created_at),
                **delta.model_dump(include={"id", "fingerprint", "fields", "type", "values"}),
            )
            for delta in stored
        ]
        targets = {name: model for model in bases + deltas for name in (model.id, model.source)}
        aliases = [
            target.model_copy(
                update={"id": alias.name, "kind": "alias", "source": None, "created": int(alias.moved_at)}
            )
            for alias in self._store.aliases.all()
            if (target := targets.get(alias.target))
        ]
        return bases + aliases + deltas

    def _refresh_aliases(self) -> None:
        """Reload the aliases. One in use switches only once its new delta is in memory, so no request waits."""
        with self._alias_lock:
            stored = {alias.name: alias for alias in self._store.aliases.all()}
            for name, old in self.aliases.items():
                new = stored.get(name, old).target
                is_switch = is_delta_id(new) and new != old.target and self._in_memory(old.target)
                if is_switch and not self._can_switch(name, new):
                    stored[name] = old
            self.aliases = stored

    def _can_switch(self, alias: str, target: str) -> bool:
        """Load an alias's new delta. If that fails, the old one goes on answering until a later try succeeds."""
        if time.monotonic() < self._retry_at.get((alias, target), 0):
            return False
        try:
            self._get_delta(target)
        except NotFoundError as error:  # it was moved by force to a base that is not loaded here
            _log.warning("An alias is no longer served", extra={"alias": alias, "cause": str(error)})
        except Exception as error:
            self._retry_at[alias, target] = time.monotonic() + _RETRY_SECONDS
            FAILURES["alias_switch"] += 1
            _log.error("An alias stays until its new delta can be loaded", extra={"alias": alias, "cause": repr(error)})
            return False
        return True

    def _in_memory(self, target: str) -> Predictor | None:
        with self._cache_lock:
            if target in self._deltas:
                self._deltas.move_to_end(target)
                return self._deltas[target]
        return self._bases.get(target) or next((b for b in self._bases.values() if b.base.name == target), None)

    def _get_delta(self, id_: str) -> Predictor:
        with self._load_lock:
            return self._in_memory(id_) or self._load_delta(id_)

    def _require_ready(self) -> None:
        if not self.ready:
            raise UnavailableError("The models are still loading. GET /ready says when they are done.")

    def _load_delta(self, id_: str) -> Predictor:
        try:
            delta = self._store.deltas.get(id_)
        except NotFoundError:
            raise self._not_found(f"There is no delta {id_}.") from None
        bases = (model.base for model in self._bases.values() if model.base.origin.fingerprint == delta.fingerprint)
        base = next(bases, None)
        model = Predictor(base, self._store.deltas.read(id_)) if base else self._find_export(delta)
        model.require_precision()
        with self._cache_lock:
            self._deltas[id_] = model
            self._unload_oldest()
        return model

    def _find_export(self, delta: StoredDelta) -> Predictor:
        """Return the delta on the endpoint that runs its export. Asking costs requests, so a No stands for a while."""
        retry_at, causes = self._no_export.get(delta.id, (0, ""))
        if time.monotonic() >= retry_at and not delta.fingerprint.startswith(ENDPOINT_FINGERPRINT):
            causes = ""
            for model in self._bases.values():
                if model.base.origin.endpoint:
                    try:
                        return Predictor(model.base, self._store.deltas.read(delta.id))
                    except DeltaError as error:
                        causes += f" {error}"
            self._no_export[delta.id] = time.monotonic() + _EXPORT_RETRY_SECONDS, causes
        base = f"{delta.base} (fingerprint {delta.fingerprint})"
        raise self._not_found(f"The base of {delta.id}, {base}, is not loaded.{causes}")

    def _unload_oldest(self) -> None:
        """Keep to the limit. Its default counts only deltas that tune heads, since the others are far smaller."""
        settings = self._store.settings
        counts_all = "max_loaded_deltas" in settings.model_fields_set
        large = [id_ for id_, model in self._deltas.items() if counts_all or model.is_tuned]
        small = [id_ for id_ in self._deltas if id_ not in large]
        for id_ in (*large[: -settings.max_loaded_deltas], *small[:-_MAX_SMALL_DELTAS]):
            del self._deltas[id_]

    def _not_found(self, cause: str) -> NotFoundError:
        """Return the error for an unknown name. It reads nothing from the database, so that it is cheap."""
        served = f"Served: {', '.join(self._bases)}, with the deltas and aliases that GET /v1/models lists."
        return NotFoundError(f"{cause} {served if self._bases else 'The service was started with no model.'}", "model")


@lru_cache(32)
def _under_template(base: Predictor, template: Template) -> Predictor:
    return Predictor(base.backend.with_template(template))
