"""The registered back ends, and which of them loads a model. Each is imported only when it is used."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from nasa.backends.base import Backend, Capability, check_dtype, require_endpoint
from nasa.checkpoints.checkpoint import Checkpoint, NameCheck, find_checkpoint
from nasa.core.options import LoadOptions
from nasa.core.runs import Progress
from nasa.core.template import Template
from nasa.delta.manifest import Base, Origin
from nasa.prompting.prompter import Prompter, load_prompter
from nasa.prompting.reasoning import with_reason


class Wanted(NamedTuple):
    """A model as a command or a job names it."""

    name: str
    template: Template
    options: LoadOptions
    origin: Origin | None
    """Where the model came from, if a delta or the store says."""
    allow: NameCheck


class Loader(ABC):
    @abstractmethod
    def accepts(self, options: LoadOptions) -> bool: ...

    @abstractmethod
    def load(self, wanted: Wanted, needs: Collection[Capability], progress: Progress) -> Backend:
        """Load the model. Refuse work that it is known to be unable to do before anything slow is done."""

    @abstractmethod
    def prompter(self, wanted: Wanted) -> Prompter:
        """Load the tokenizer, and none of the weights."""


class EndpointLoader(Loader):
    def accepts(self, options: LoadOptions) -> bool:
        return bool(options.endpoint)

    def load(self, wanted: Wanted, needs: Collection[Capability], progress: Progress) -> Backend:
        from nasa.backends.endpoint.backend import connect, refuse_needs

        refuse_needs(wanted.name, needs)
        progress("Connecting to the endpoint", 0, 0)
        return connect(*wanted)

    def prompter(self, wanted: Wanted) -> Prompter:
        from nasa.backends.endpoint.backend import find_prompter

        return find_prompter(*wanted)


class LocalLoader(Loader):
    def accepts(self, options: LoadOptions) -> bool:
        return True

    def load(self, wanted: Wanted, needs: Collection[Capability], progress: Progress) -> Backend:
        check_dtype(wanted.options.dtype, needs)
        progress("Loading the model", 0, 0)
        checkpoint = self._find(wanted, with_weights=True)
        from nasa.backends.local import load_backend

        return load_backend(checkpoint, wanted.template, wanted.options)

    def prompter(self, wanted: Wanted) -> Prompter:
        checkpoint = self._find(wanted, with_weights=False)
        options = wanted.options
        return with_reason(load_prompter(checkpoint, wanted.template, options.truncate, options.chunk), options.reason)

    def _find(self, wanted: Wanted, *, with_weights: bool) -> Checkpoint:
        """Locate the files. A wrong name fails here, before the slow import of torch."""
        if isinstance(wanted.origin, Base):
            require_endpoint(wanted.origin, has_endpoint=False)
        return find_checkpoint(
            wanted.name, wanted.options, origin=wanted.origin, with_weights=with_weights, allow=wanted.allow
        )


LOADERS: list[Loader] = [EndpointLoader(), LocalLoader()]
"""The first that accepts a model's options loads it."""


def loader_for(options: LoadOptions) -> Loader:
    return next(loader for loader in LOADERS if loader.accepts(options))
