"""toolcrib from Python, on the local data or on a server."""

from toolcrib.client.client import Client

__all__ = ["Client"]
