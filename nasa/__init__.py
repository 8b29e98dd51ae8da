"""Find and remove yes/no bias in language models. Start with `nasa.load`."""

from importlib.metadata import version
from typing import TYPE_CHECKING

from nasa.core.errors import DataError, DeltaError, HarmError, ModelError, NasaError, OptionError, PromptError
from nasa.core.items import Item
from nasa.core.template import Template

if TYPE_CHECKING:
    from nasa.model import Model, load

__all__ = [
    "DataError",
    "DeltaError",
    "HarmError",
    "Item",
    "Model",
    "ModelError",
    "NasaError",
    "OptionError",
    "PromptError",
    "Template",
    "load",
]
__version__ = version("nasa-align")


def __getattr__(name: str) -> object:
    """Put off the seconds that importing torch takes until a model is wanted."""
    if name in ("Model", "load"):
        from nasa import model

        return getattr(model, name)
    raise AttributeError(f"module 'nasa' has no attribute {name!r}")
