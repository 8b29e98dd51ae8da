"""The errors that a caller can act on, all derived from `NasaError`."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from nasa.core.text import option


class NasaError(Exception):
    """An error whose message names the cause. It is due to bad input, unless `retryable` says that a retry may help."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class DataError(NasaError):
    """A file, row or item cannot be used."""


class OptionError(NasaError):
    """An option is out of range or contradicts another."""


class InvalidRequestError(NasaError):
    """The request's body is not what the route takes. `param` is the field at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ModelError(NasaError):
    """A checkpoint cannot be found, loaded or tuned."""


class OutOfMemoryError(ModelError):
    """The device's memory cannot hold the model and one prompt."""


class PromptError(NasaError):
    """A template or prompt does not fit the model."""


class LongContextError(PromptError):
    """A context does not fit the model's window. `options` are those that the caller can shorten it with."""

    def __init__(self, fault: str, options: Sequence[str]) -> None:
        effects = {"truncate": "cut its context", "chunk": "split its context"}
        ways = "".join(f", or let {option(name)} {effects[name]}" for name in options)
        super().__init__(f"{fault} Shorten it{ways}.")
        self.fault = fault


class DeltaError(NasaError):
    """A delta is damaged or belongs to another base."""


class PrecisionError(DeltaError):
    """A delta's calibration or error budget does not hold in the precision that the model runs in."""


class EndpointError(NasaError):
    """Another server cannot be reached, or gives no answer that can be used."""


class ChangedModelError(EndpointError, DeltaError):
    """An endpoint no longer runs the model that a delta was fitted on, or that a run began with."""


class HarmError(NasaError):
    """Tuning changed the model's other answers too much."""


class UnusableError(DataError):
    """An alignment's result cannot be told from chance, so no delta was written. `report` is its report."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


def error_type(error: NasaError) -> str:
    """Return the name that JSON gives the error's class: `data_error` for a DataError."""
    return to_snake(next(kind for kind in (ModelError, PromptError, type(error)) if isinstance(error, kind)).__name__)


def explain(error: ValidationError) -> str:
    """Put a validation failure on one line."""
    problems = []
    for problem in error.errors():
        field = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
