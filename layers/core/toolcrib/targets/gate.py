"""The gate that every call of a catalog's tool passes, whoever makes it.

It goes by the catalog as it is now, whatever Claude was shown or a person was asked earlier.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from toolcrib.access.caller import Caller
from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.policy import destroys
from toolcrib.catalog.target import HttpTarget, is_personal
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid, NotFound
from toolcrib.targets.connections.models import Service
from toolcrib.targets.rules import Rule

NO_USER = (
    "The tool acts as the person who asks, and this request names no `user`. It was not called."
)

# What can let a call go ahead, in the audit trail's words.
NEEDS_NO_APPROVAL = "needs no approval"
APPROVED = "approved"
ALLOWED_FOR_RUN = "allowed for the run"
AGENTS_RULE = "agent's rule"


@dataclass(frozen=True)
class Allow:
    """The call may be made now, with these arguments, which have their original names."""

    tool: Tool
    arguments: Json
    rule: str


@dataclass(frozen=True)
class Hold:
    """The call waits for a person's approval or sign-in, or for the caller to run the tool."""

    tool: Tool
    kind: Literal["approval", "sign_in", "tool_result"]
    rule: str | None = None


@dataclass(frozen=True)
class Refuse:
    reason: str


def find(catalog: Catalog, name: str, caller: Caller) -> Tool:
    """Return the tool, or raise NotFound if there is none that the caller may call."""
    tool = catalog.get(name, caller)
    if not tool.callable:
        raise NotFound(f"There is no tool named {name!r}.")
    return tool


def decide(
    tool: Tool,
    input: Json,
    *,
    approved_route: str | None = None,
    allowed_route: str | None = None,
    rules: Sequence[Rule] = (),
    rules_route: str | None = None,
    attended: bool = True,
    user: str | None = None,
    is_connected: Callable[[Service], bool] = lambda _: False,
) -> Allow | Hold | Refuse:
    """Judge a call.

    `approved_route` is the tool's route when a person approved this call, and `allowed_route` its
    route when a person allowed it for the whole run. A tool that has left it is held again.
    Likewise an agent's `rules` hold only at `rules_route`, where the tool was when they were saved.
    """
    if approved_route and not _covers(approved_route, tool):
        return Refuse("The tool has changed since approval was asked for. It was not called.")
    try:
        arguments = checked_arguments(tool, input)
    except Invalid as exc:
        return Refuse(str(exc))
    if is_personal(tool.auth) and not user:
        return Refuse(NO_USER)
    service = Service.of(tool)
    if service and is_personal(service.credential) and not is_connected(service):
        if attended:
            return Hold(tool, "sign_in")
        return Refuse(f"The call was not made: the user has not signed in to {service.name}.")
    has_moved = rules_route is not None and rules_route != route_of(tool)
    in_force = () if rules_route is None or has_moved else rules
    if approved_route:
        rule = APPROVED
    elif not tool.requires_approval:
        rule = NEEDS_NO_APPROVAL
    elif any(each.matches(tool, arguments) for each in in_force):
        rule = AGENTS_RULE
    elif allowed_route is not None and allowed_route == route_of(tool):
        rule = ALLOWED_FOR_RUN
    elif attended:
        return Hold(tool, "approval")
    else:
        why = " The tool has changed since the agent's rule for it was saved." if has_moved else ""
        return Refuse(f"The call was declined: it needs approval, and nobody attends.{why}")
    return Allow(tool, arguments, rule) if tool.target else Hold(tool, "tool_result", rule)


def _covers(approved_route: str, tool: Tool) -> bool:
    if approved_route == route_of(tool):
        return True
    # 0.1.0 did not mark all that deletes as destructive. Its approvals are for the same call.
    target = tool.target
    if isinstance(target, HttpTarget) and (
        target.method == "DELETE" or destroys(tool.own_name, target.url)
    ):
        return approved_route == route_of(tool.model_copy(update={"destructive": False}))
    return False


def route_of(tool: Tool) -> str:
    """Return a digest of where a call goes, so that an approval covers nothing else.

    Waiting calls store it. So a field that is added to a target must be left out of its JSON
    while it has its default, or an upgrade would void their approvals.
    """
    route = tool.model_dump_json(include={"target", "auth", "original", "destructive"})
    return hashlib.sha256(route.encode()).hexdigest()[:32]
