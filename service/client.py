"""The first release's import path for the client, which is defined in `nasa.client`."""

from nasa.client import Client, ServiceError

__all__ = ["Client", "ServiceError"]
