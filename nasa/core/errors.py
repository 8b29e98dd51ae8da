"""The errors that a caller can act on.

NasaError
├── DataError       a file, row or item cannot be used
├── OptionError     an option is out of range or contradicts another
├── ModelError      a checkpoint cannot be found, loaded or tuned
├── PromptError     a template or prompt does not fit the model
├── DeltaError      a delta is damaged or belongs to another base
└── HarmError       tuning changed the model's other answers too much
"""

import re

from pydantic import ValidationError


class NasaError(Exception):
    """The message names the cause. Unless it is `passing`, that is bad input, and running again will not help."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


class DataError(NasaError):
    """A file, row or item cannot be used."""


class OptionError(NasaError):
    """An option is out of range or contradicts another."""


class ModelError(NasaError):
    """A checkpoint cannot be found, loaded or tuned."""


class PromptError(NasaError):
    """A template or prompt does not fit the model."""


class DeltaError(NasaError):
    """A delta is damaged or belongs to another base."""


class HarmError(NasaError):
    """Tuning changed the model's other answers too much."""


def error_type(error: NasaError) -> str:
    """The name that JSON gives the error's class: `data_error` for a DataError."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type(error).__name__).lower()


def explain(error: ValidationError) -> str:
    """Put a validation failure on one line."""
    faults = []
    for fault in error.errors():
        field = ".".join(str(part) for part in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{field}: {message}" if field else message)
    return "; ".join(faults)
