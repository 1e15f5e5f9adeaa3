"""toolcrib from Python, on the local data or on a server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolcrib.client.asynchronous import AsyncClient
    from toolcrib.client.client import Client
    from toolcrib.client.output import NoOutput

__all__ = ["AsyncClient", "Client", "NoOutput"]

_HOMES = {"AsyncClient": "asynchronous", "Client": "client", "NoOutput": "output"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command which needs only a connection loads no other models.
    if name not in _HOMES:
        raise AttributeError(f"module 'toolcrib.client' has no attribute {name!r}")
    return getattr(import_module(f"toolcrib.client.{_HOMES[name]}"), name)
