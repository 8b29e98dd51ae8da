"""The client under the name that the first release gave it. It lives in `nasa.client`."""

from nasa.client import Client, ServiceError

__all__ = ["Client", "ServiceError"]
