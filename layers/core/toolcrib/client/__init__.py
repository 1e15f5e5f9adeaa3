"""toolcrib from Python, on the local data or on a server."""

from toolcrib.client.asynchronous import AsyncClient
from toolcrib.client.client import Client

__all__ = ["AsyncClient", "Client"]
