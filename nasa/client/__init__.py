"""Typed clients for a running service. Importing them loads no server code and no torch."""

from nasa.client.async_client import AsyncClient
from nasa.client.connection import ServiceError
from nasa.client.sync_client import Client

__all__ = ["AsyncClient", "Client", "ServiceError"]
