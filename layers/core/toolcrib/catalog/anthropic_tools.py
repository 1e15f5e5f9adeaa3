"""Anthropic's own entries for `tools`: server tools and toolsets, kept for users' own loops."""

from difflib import get_close_matches
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError
from typing_extensions import get_type_hints

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid, explain

# Members of the browser toolset that are off until `enabled` says otherwise.
_OFF_BY_DEFAULT = ("javascript_exec", "file_upload", "read_console", "read_network")


def is_entry(raw: Json) -> bool:
    return raw.get("type") not in (None, "custom", "function")


def entry_name(entry: Json) -> str:
    """A toolset has no name of its own, so it goes by its server or its family."""
    if entry.get("type") == "mcp_toolset":
        return f"mcp_toolset_{entry.get('mcp_server_name')}"
    return str(entry.get("name") or str(entry.get("type")).rpartition("_")[0])


def check_entry(given: Json) -> tuple[Json, bool]:
    """Return the entry to store, and whether it is deferred."""
    kind, shapes = given.get("type"), _shapes()
    if not isinstance(kind, str) or kind not in shapes:
        close = get_close_matches(str(kind), shapes, 1)
        fix = f"Did you mean {close[0]!r}?" if close else "Leave `type` out for a tool of your own."
        raise Invalid(f"{brief(kind)} is not one of Anthropic's tool types. {fix}")
    if "defer_loading" in given and "toolset" in kind:
        place = "every enabled member"
        if kind == "mcp_toolset":
            place = "`default_config`, or on single tools"
        raise Invalid(f"{kind} takes no defer_loading of its own. Set it on {place} in `configs`.")
    # Breakpoints belong to a request, which may have only four.
    entry = {key: value for key, value in given.items() if key != "cache_control"}
    try:
        _exhaust(TypeAdapter(shapes[kind]).validate_python(entry, strict=True, extra="forbid"))
    except ValidationError as exc:
        fields = ", ".join(get_type_hints(shapes[kind]))
        raise Invalid(f"{explain(exc.errors())}. The fields of {kind} are {fields}.") from None
    deferred = _is_deferred(entry, shapes[kind])
    if deferred and kind.startswith("tool_search_tool"):
        raise Invalid("A deferred search tool could never be found. Remove its defer_loading.")
    if deferred and given.get("cache_control"):
        raise Invalid("A deferred tool cannot have cache_control. Remove one of the two.")
    return entry, deferred


def _is_deferred(entry: Json, shape: Any) -> bool:
    configs = entry.get("configs") or {}
    if entry["type"] == "mcp_toolset":
        return bool(entry.get("default_config", {}).get("defer_loading"))
    if "toolset" not in entry["type"]:
        return bool(entry.get("defer_loading"))
    deferral = {}
    for member in get_type_hints(get_args(get_type_hints(shape)["configs"])[0]):
        config = configs.get(member) or {}
        enabled = config.get("enabled")
        if enabled is None:
            enabled = member not in _OFF_BY_DEFAULT
        if enabled:
            deferral[member] = bool(config.get("defer_loading"))
    if not deferral:
        raise Invalid("Every member is disabled. Enable one in `configs`, or remove the toolset.")
    if len(set(deferral.values())) > 1:
        rest = ", ".join(member for member, deferred in deferral.items() if not deferred)
        raise Invalid(
            f"All enabled members must agree on defer_loading. In `configs`, also set it on {rest}."
        )
    return any(deferral.values())


@cache
def _shapes() -> dict[str, Any]:
    """The SDK's types, so that new tools arrive with its releases. It is slow to import."""
    from anthropic.types.beta import BetaToolUnionParam

    return {
        kind: shape
        for shape in get_args(BetaToolUnionParam)
        for kind in get_args(get_type_hints(shape)["type"])
        if isinstance(kind, str)
    }


def _exhaust(value: Any) -> None:
    """Pydantic checks the items of an `Iterable` field only as they are read."""
    if hasattr(value, "__iter__") and not isinstance(value, str):
        for child in value.values() if isinstance(value, dict) else value:
            _exhaust(child)
