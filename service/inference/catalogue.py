"""The names that `model` accepts: the loaded bases, and the stored deltas that belong to them."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from nasa.engine.checkpoint import canonical_name
from nasa.progress import silent
from nasa.runs import Source
from nasa.values import Value
from service.errors import UnavailableError
from worker.errors import NotFoundError
from worker.store.deltas import Deltas, is_delta_id

if TYPE_CHECKING:
    from nasa.model import Stages

_DELTAS_KEPT = 32
_NAMES_SHOWN = 10


class ServedModel(Value):
    id: str
    object: Literal["model"] = "model"
    kind: Literal["base", "delta"]
    base: str
    fingerprint: str
    """The base's fingerprint."""


class Catalogue:
    def __init__(self, deltas: Deltas, sources: Sequence[Source]) -> None:
        self._deltas, self._sources = deltas, sources
        self._bases: dict[str, Stages] = {}
        self._loaded = threading.Event()
        self._with_delta = lru_cache(_DELTAS_KEPT)(self._apply)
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

    def find(self, name: str) -> "Stages":
        """A delta is read on first use."""
        self._require_ready()
        if is_delta_id(name):
            return self._with_delta(name)
        for spelling in (lambda given: given, canonical_name):
            for given, base in self._bases.items():
                if spelling(name) in (given, base.model.name):
                    return base
        raise self._unknown(f"The model {name} is not served here.")

    def served(self) -> list[ServedModel]:
        self._require_ready()
        names = {base.model.fingerprint: name for name, base in self._bases.items()}
        bases = [
            ServedModel(id=name, kind="base", base=name, fingerprint=base.model.fingerprint)
            for name, base in self._bases.items()
        ]
        return bases + [
            ServedModel(id=delta.id, kind="delta", base=names[delta.fingerprint], fingerprint=delta.fingerprint)
            for delta in self._deltas.of_bases(names)
        ]

    def _apply(self, id_: str) -> "Stages":
        try:
            delta = self._deltas.get(id_)
        except NotFoundError:
            raise self._unknown(f"There is no delta {id_}.") from None
        for base in self._bases.values():
            if base.model.fingerprint == delta.fingerprint:
                return type(base)(base.model.with_delta(self._deltas.path(delta)))
        raise self._unknown(f"The base of {id_}, {delta.base} (fingerprint {delta.fingerprint}), is not loaded here.")

    def _require_ready(self) -> None:
        if not self.ready:
            raise UnavailableError("The models are still loading. GET /ready says when they are done.")

    def _unknown(self, cause: str) -> NotFoundError:
        names = [model.id for model in self.served()]
        more = " and more (GET /v1/models)" if len(names) > _NAMES_SHOWN else ""
        served = f"Served: {', '.join(names[:_NAMES_SHOWN])}{more}."
        return NotFoundError(f"{cause} {served if names else 'Start `nasa serve` with --model.'}", "model")
