"""Find and remove yes/no bias in language models. Start with `nasa.load`."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from nasa.core.errors import (
    DataError,
    DeltaError,
    EndpointError,
    HarmError,
    ModelError,
    NasaError,
    OptionError,
    PromptError,
    UnusableError,
)
from nasa.core.items import Item
from nasa.core.template import Template

if TYPE_CHECKING:
    from nasa.callback import BiasCallback
    from nasa.model import Model, gate, load

__all__ = [
    "BiasCallback",
    "DataError",
    "DeltaError",
    "EndpointError",
    "HarmError",
    "Item",
    "Model",
    "ModelError",
    "NasaError",
    "OptionError",
    "PromptError",
    "Template",
    "UnusableError",
    "gate",
    "load",
]
__version__ = version("nasa-align")


def __getattr__(name: str) -> object:
    """Import the entry points when they are first used, so that the process which reads an upload starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'nasa' has no attribute {name!r}")
    return getattr(import_module("nasa.callback" if name == "BiasCallback" else "nasa.model"), name)
