"""Fields and their types, read from the SDK's own request types so that they follow its version.

Pydantic could check these types, but it validates their `Iterable` fields only when they are
consumed, and its errors for their untagged unions name every member.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin

from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import BetaToolUnionParam
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params
from typing_extensions import get_type_hints, is_typeddict

from .errors import Rejected

# By (token count?, any beta header?).
_BODIES = {
    (False, False): message_create_params.MessageCreateParamsNonStreaming,
    (False, True): beta_create_params.MessageCreateParamsNonStreaming,
    (True, False): message_count_tokens_params.MessageCountTokensParams,
    (True, True): beta_count_params.MessageCountTokensParams,
}
# The SDK's types list these beside the body's fields, but it sends them as headers.
_HEADER_FIELDS = ("betas", "user_profile_id", "workspace_id")
# A beta field or type, and how the name of a beta that unlocks it begins.
_BETAS = {
    "mcp_servers": "mcp-client-",
    "mcp_toolset": "mcp-client-",
    "context_management": ("context-management-", "compact-"),
    "compaction": "compact-",
    "fallbacks": "server-side-fallback-",
    "fallback_credit_token": "fallback-credit-",
    "resumption": "resumption-",
    "thread": "message-threads-",
    "block_binding": "thinking-binding-controls-",
    "clear_at": "mid-conversation-system-clear-at-",
    "tool_addition": ("mid-conversation-tool-changes-", "inline-tools-"),
    "tool_removal": ("mid-conversation-tool-changes-", "inline-tools-"),
    "advisor_20260301": "advisor-tool-",
    "computer_20241022": "computer-use-2024-10-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
}
_NOUNS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "list",
    dict: "dictionary",
}
_EXTRA = "Extra inputs are not permitted"


class _Mismatch(Exception):
    """Collects its path on the way up, so that a good request pays for none."""

    def __init__(self, message, *path):
        self.message = message
        self.path = list(path)


def check_body(body, *, counting, betas, is_own_block):
    """Check every field. A block that `is_own_block` vouches for may have any shape."""
    if not counting and type(body.get("stream")) is bool:
        body = {**body, "stream": False}
    _check(_BODIES[counting, bool(betas)], body, is_own_block)
    for field in _HEADER_FIELDS:
        if field in body:
            raise Rejected(f"{field}: {_EXTRA}")
    if betas:
        for name in _possible_beta_names(body):
            if name in _BETAS and not any(beta.startswith(_BETAS[name]) for beta in betas):
                raise Rejected(f"{name}: {_EXTRA}")


def check_tool_shape(tool):
    _check(BetaToolUnionParam, tool, lambda block: False, "tools", 0)


def _possible_beta_names(body):
    yield from body
    yield from body.get("thinking", {})
    yield from (tool.get("type") for tool in body.get("tools", []))
    for message in body["messages"]:
        yield from message
        if isinstance(message.get("content"), list):
            yield from (block["type"] for block in message["content"])


def _check(hint, value, excused, *path):
    try:
        _checker(hint)(value, excused)
    except _Mismatch as exc:
        where = ".".join(map(str, [*path, *exc.path]))
        raise Rejected(f"{where}: {exc.message}") from None


def _members(hint):
    origin = get_origin(hint)
    if origin in (Required, Annotated):
        return _members(get_args(hint)[0])
    if origin in (Union, UnionType):
        return [member for arg in get_args(hint) for member in _members(arg)]
    return [hint]


@cache
def fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


@cache
def _checker(hint):
    """Compile a type into a function that raises _Mismatch."""
    by_type, literals, objects = {}, [], []
    for member in _members(hint):
        origin, args = get_origin(member), get_args(member)
        if member is object:
            return _anything
        if member in (str, bool, int, NoneType):
            by_type[member] = _anything
        elif member is float:
            by_type[float] = by_type[int] = _anything
        elif origin is Literal:
            literals += args
        elif is_typeddict(member):
            objects.append(member)
        elif origin in (dict, Mapping):
            by_type[dict] = _each(args[1], dict.items)
        elif origin is list or origin is Iterable or "Sequence" in str(origin):
            by_type[list] = _each(args[0], enumerate)
        # What remains (files, response models) the SDK turns into the above before sending.
    for literal in literals:
        by_type.setdefault(type(literal), _one_of(literals))
    if objects:
        by_type.setdefault(dict, _object(objects[0]) if len(objects) == 1 else _tagged(objects))
    expected = " or ".join(_NOUNS[kind] for kind in by_type if kind in _NOUNS)

    def check(value, excused):
        inner = by_type.get(type(value))
        if inner is None:
            raise _Mismatch(f"Input should be a valid {expected}")
        inner(value, excused)

    return check


def _anything(value, excused):
    pass


def _one_of(literals):
    def check(value, excused):
        if value not in literals:
            raise _Mismatch(f"Input should be {' or '.join(map(repr, literals))}")

    return check


def _each(hint, pairs):
    inner = _checker(hint)

    def check(value, excused):
        for key, item in pairs(value):
            try:
                inner(item, excused)
            except _Mismatch as exc:
                if not excused(item):
                    exc.path.insert(0, key)
                    raise

    return _anything if inner is _anything else check


@cache
def _object(typed_dict):
    hints = fields(typed_dict)
    required = [key for key, hint in hints.items() if get_origin(hint) is Required]
    checkers = {}  # Filled on use: a request touches few of the SDK's types.

    def check(value, excused):
        for key in required:
            if key not in value:
                raise _Mismatch("Field required", key)
        for key, item in value.items():
            if key not in checkers:
                if key not in hints:
                    raise _Mismatch(_EXTRA, key)
                checkers[key] = _checker(hints[key])
            try:
                checkers[key](item, excused)
            except _Mismatch as exc:
                exc.path.insert(0, key)
                raise

    return check


def _tagged(typed_dicts):
    field = "role" if "role" in fields(typed_dicts[0]) else "type"
    by_tag = {}
    for typed_dict in typed_dicts:
        for member in _members(fields(typed_dict).get(field, NoneType)):
            for tag in get_args(member):
                by_tag.setdefault(tag, _object(typed_dict))
    default = "custom" if "custom" in by_tag else None  # Only a custom tool may omit its type.

    def check(value, excused):
        tag = value.get(field)
        tag = default if tag is None else tag
        if tag is None:
            raise _Mismatch("Field required", field)
        if not isinstance(tag, str) or tag not in by_tag:
            raise _Mismatch(
                f"Input tag {tag!r} found using {field!r} does not match any of the expected tags"
            )
        try:
            by_tag[tag](value, excused)
        except _Mismatch as exc:
            if field == "type":
                exc.path.insert(0, tag)
            raise

    return check
