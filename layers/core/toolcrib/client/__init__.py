"""toolcrib from Python, on the local data or on a server."""

from toolcrib.client.asynchronous import AsyncClient
from toolcrib.client.client import Client
from toolcrib.client.output import NoOutput

__all__ = ["AsyncClient", "Client", "NoOutput"]
