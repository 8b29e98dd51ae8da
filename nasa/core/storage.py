"""Reaching a folder or S3 through fsspec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def open_storage(url: str) -> tuple[Any, str]:
    """The file system and the path in it. S3 takes its endpoint and credentials from the `AWS_*` variables."""
    import fsspec

    # Another machine may write at any time, so no listing is remembered.
    system, path = fsspec.core.url_to_fs(url, **({"use_listings_cache": False} if url.startswith("s3://") else {}))
    return system, path.rstrip("/")


@contextmanager
def as_os_errors() -> Iterator[None]:
    """s3fs lets botocore's own errors through when it has no connection or no credentials."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or not type(error).__module__.startswith(("botocore", "aiohttp", "aiobotocore")):
            raise
        raise OSError(str(error)) from error


def cause_of(error: OSError) -> str:
    return (error.strerror or str(error) or type(error).__name__).rstrip(".")
