"""Give Claude any number of tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolcrib.client import AsyncClient, Client
    from toolcrib.errors import ToolcribError

__all__ = ["AsyncClient", "Client", "ToolcribError"]

_HOMES = {"AsyncClient": "client", "Client": "client", "ToolcribError": "errors"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the CLI's help does not wait for pydantic.
    if name not in _HOMES:
        raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
    return getattr(import_module(f"toolcrib.{_HOMES[name]}"), name)
