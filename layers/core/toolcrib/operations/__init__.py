"""Everything that a caller can ask of toolcrib, written once for every way in.

An operation is a function of the app, the caller and its own arguments. Its decorator gives the
route and the least role. The HTTP API serves it, and a client runs it in process or over HTTP.

Whatever an admin changes, and whatever anyone replaces or deletes, goes into the audit trail.

Over HTTP, `body` is the JSON body, an argument named in the path goes there, `idempotency_key` is
the header `Idempotency-Key`, and any other argument goes in the query. The result is a model.
"""

import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from pydantic import BaseModel

from toolcrib.access.caller import Caller, Role
from toolcrib.audit.changes import recorded
from toolcrib.bootstrap import App
from toolcrib.errors import Invalid

P = ParamSpec("P")
R = TypeVar("R", bound=BaseModel)

# Lambda takes 6 MB each way, and JSON grows when it is escaped into the event.
MAX_BODY_BYTES = 4_000_000
MAX_PAGE_BYTES = 2_000_000


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    method: str
    path: str
    role: Role
    function: Callable[Concatenate[App, Caller, P], R]

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The operation's own parameters, which follow `app` and `caller`."""
        return dict(list(inspect.signature(self.function).parameters.items())[2:])

    @property
    def is_change(self) -> bool:
        """Other roles' POSTs search or call tools, and the calls have records of their own."""
        return self.role == "admin" if self.method == "POST" else self.method != "GET"

    def __call__(self, app: App, caller: Caller, /, *args: P.args, **kwargs: P.kwargs) -> R:
        caller.require(self.role)
        given: dict[str, Any] = dict(zip(self.parameters, args, strict=False)) | kwargs
        # In an admin's operations, `user` is someone else: a filter, or whom a key is for.
        if caller.user and self.role != "admin":
            given = self._for_own_user(caller, given)
            args, kwargs = (), given  # type: ignore[assignment]
        # An empty filter or key is most often a variable that was not set. It must not mean "all".
        for name, value in given.items():
            if value == "" and name != "cursor" and self.parameters[name].default is None:
                raise Invalid(f"`{name}` is empty. Give it a value, or leave it out.")
        if not self.is_change or getattr(given.get("body"), "dry_run", False):
            return self.function(app, caller, *args, **kwargs)
        tool = given.get("name") if self.path.startswith("/v1/tools/") else None
        with recorded(app.audit, caller, self.function.__name__, tool, given):
            return self.function(app, caller, *args, **kwargs)

    def _for_own_user(self, caller: Caller, given: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with each `user` set to the one that the caller is for."""
        arguments = dict(given)
        body = arguments.get("body")
        if isinstance(body, BaseModel) and "user" in type(body).model_fields:
            user = caller.acting_for(dict(body)["user"])
            arguments["body"] = body.model_copy(update={"user": user})
        if "user" in self.parameters and caller.role != "admin":
            arguments["user"] = caller.acting_for(arguments.get("user"))
        return arguments


def operation(
    method: str, path: str, role: Role
) -> Callable[[Callable[Concatenate[App, Caller, P], R]], Operation[P, R]]:
    return lambda function: Operation(method, path, role, function)


def page(items: Iterable[tuple[str, R]], limit: int) -> tuple[list[R], str | None]:
    """Return the first items that fit in a reply, and the cursor for the rest, if there are more.

    Each item comes with the cursor that leads to what follows it.
    """
    taken: list[R] = []
    size_bytes, last_cursor = 0, None
    for cursor, item in items:
        size_bytes += len(item.model_dump_json().encode()) + 1
        if taken and (size_bytes > MAX_PAGE_BYTES or len(taken) == limit):
            return taken, last_cursor
        taken.append(item)
        last_cursor = cursor
    return taken, None


def position(cursor: str | None) -> int:
    """Read a cursor that is a number."""
    if cursor and not re.fullmatch(r"[0-9]{1,10}", cursor):
        raise Invalid("The cursor is not one that this route gave out.")
    return int(cursor or 0)


def all_operations() -> list[Operation[..., Any]]:
    modules = [import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Operation) and value.function.__module__ == module.__name__
    ]
