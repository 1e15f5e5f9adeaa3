"""The record of an admin's change.

A request may hold a secret anywhere, even one that is then refused for it. So a record keeps the
request's fields, numbers and flags, but its text only where this file lists the field.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice

from pydantic import BaseModel, RootModel

from toolcrib.access.caller import Caller
from toolcrib.audit.trail import MAX_TOOL_CHARS, Outcome, Trail
from toolcrib.catalog.target import check_url, origin_of
from toolcrib.errors import ToolcribError, Unavailable

LEFT_OUT = "(left out)"
_MAX_ITEMS = 100
_MAX_CHARS = 256

# The fields that name things, or choose among toolcrib's own words.
_NAMES = {
    *("name", "id", "thread_id", "owner", "source", "user", "caller", "callers", "agents", "role"),
    *("approvers", "slack_channels", "effort"),
    *("tool", "tools", "hot", "allow", "include", "exclude", "tags", "keep"),
    *("type", "kind", "method", "approval", "model"),
}
# Of these only the origin is kept, since a path or a query may hold a key.
_URLS = {"url", "base_url", "location", "token_url"}
# The free-form objects that are tools' definitions. Any other, such as `env`, is left out whole.
_DEFINITIONS = {"body", "tools", "definition", "overrides", "target"}


@contextmanager
def recorded(
    trail: Trail, caller: Caller, action: str, tool: str | None, arguments: Mapping[str, object]
) -> Iterator[None]:
    """Record a change before it is made, so that none is made without a record."""
    conclude = trail.add(
        caller,
        kind="change",
        user=caller.user,
        action=action,
        tool=tool and tool[:MAX_TOOL_CHARS],
        write=True,
        arguments={name: _kept(name, value) for name, value in arguments.items()},
        outcome="unknown",
    )
    outcome: Outcome = "failed"
    try:
        yield
        outcome = "succeeded"
    except ToolcribError as exc:
        outcome = "refused" if exc.status < ToolcribError.status else "failed"
        raise
    finally:
        with suppress(Unavailable):  # The change stands, and its reply may hold a new key.
            conclude(outcome)


def _kept(field: str, value: object, depth: int = 8) -> object:
    def fields(pairs: Mapping[str, object]) -> object:
        first = islice(pairs.items(), _MAX_ITEMS)
        return {str(name)[:_MAX_CHARS]: _kept(name, each, depth - 1) for name, each in first}

    match value:
        case None | bool() | int() | float():
            return value
        case _ if not depth:
            return LEFT_OUT
        case RootModel():
            return _kept(field, value.root, depth)
        case BaseModel():
            return fields({name: each for name, each in value if name in value.model_fields_set})
        case dict() if field in _DEFINITIONS:
            return fields(value)
        case list() | tuple():
            more = [f"({len(value) - _MAX_ITEMS:,} more)"] if len(value) > _MAX_ITEMS else []
            return [*(_kept(field, each, depth - 1) for each in value[:_MAX_ITEMS]), *more]
        case str() if field in _NAMES:
            return value[:_MAX_CHARS].encode(errors="replace").decode()
        case _ if field in _URLS:
            with suppress(ValueError):
                return origin_of(check_url(str(value)))
    return LEFT_OUT
