"""What the store refuses, beside the library's errors."""

from nasa.errors import NasaError


class NotFoundError(NasaError):
    """Nothing has this id or name. `param` is the request's field that held it."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ConflictError(NasaError):
    """The request contradicts what is stored."""


class StoreError(NasaError):
    """The database or the folder for files cannot be opened."""
