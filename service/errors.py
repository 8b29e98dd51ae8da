"""What the service refuses, beside the errors of the library and the store."""

from nasa.errors import NasaError


class OverloadedError(NasaError):
    """A queue is full. The same request may work in a moment."""


class UnavailableError(NasaError):
    """Something that the request needs is not up yet."""


class TooLargeError(NasaError):
    """A request is past a size limit."""
