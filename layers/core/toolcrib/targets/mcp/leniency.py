"""Middleware between a server and the SDK, which refuses a whole reply for one wrong field."""

from contextvars import ContextVar
from typing import Any

from mcp_types import SERVER_INFO_META_KEY

from toolcrib.catalog.tool import Json

# A method, and the list that is to get its results as the server sent them.
taken: ContextVar[tuple[str, list[Json]]] = ContextVar("taken")

_COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


async def lenient(message: Any, call_next: Any) -> Json:
    """Hand the SDK only what it needs to go on."""
    result: Json = await call_next(message)
    if message.method in ("initialize", "server/discover"):
        return _handshake(result)
    method, results = taken.get(("", []))
    if message.method != method:
        return result
    if method == "tools/list" and isinstance(result.get("tools"), list):
        results.append(result)
        return {**_COMPLETE, "tools": []}
    if method == "tools/call" and _is_outcome(result):
        results.append(result)
        return {"resultType": "complete", "content": []}
    return result


def _is_outcome(result: Json) -> bool:
    is_final = result.get("resultType") in (None, "complete")
    return is_final and not result.keys().isdisjoint(("content", "structuredContent", "isError"))


def _handshake(result: Json) -> Json:
    """Keep the protocol's version, and what the server says of itself."""
    meta = _object(result.get("_meta"))
    info = _object(result.get("serverInfo") or meta.get(SERVER_INFO_META_KEY))
    about = {"name": "", "version": "", "description": _text(info.get("description"))}
    return {
        **{key: result[key] for key in ("protocolVersion", "supportedVersions") if key in result},
        **_COMPLETE,
        "capabilities": {"tools": {}},
        "instructions": _text(result.get("instructions")),
        "serverInfo": about,
        "_meta": {SERVER_INFO_META_KEY: about},
    }


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
