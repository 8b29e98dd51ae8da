"""Reaching a folder or S3 through fsspec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def open_storage(url: str) -> tuple[Any, str]:
    """Return a URL's file system and its path there. S3 takes its endpoint and credentials from `AWS_*`."""
    import fsspec

    # Another machine may write at any time, so no listing is remembered.
    filesystem, path = fsspec.core.url_to_fs(url, **({"use_listings_cache": False} if url.startswith("s3://") else {}))
    return filesystem, path.rstrip("/")


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raise an `OSError` in place of the botocore errors that s3fs lets through with no connection or credentials."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or not type(error).__module__.startswith(("botocore", "aiohttp", "aiobotocore")):
            raise
        raise OSError(str(error)) from error


def cause_of(error: OSError) -> str:
    return (error.strerror or str(error) or type(error).__name__).rstrip(".")
