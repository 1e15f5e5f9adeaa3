"""Runs a tool wherever its target says."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, assert_never
from weakref import WeakValueDictionary

import httpx2
from pydantic import BaseModel

from toolcrib import tracing
from toolcrib.background import in_background
from toolcrib.catalog.target import (
    Auth,
    HttpTarget,
    LambdaTarget,
    McpServer,
    McpTarget,
    StdioServer,
    StdioTarget,
    is_personal,
    secret_names,
    secrets_in_file,
)
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid, ToolcribError
from toolcrib.ports import Cloud, Secrets
from toolcrib.targets import function
from toolcrib.targets.connections.connections import Connections
from toolcrib.targets.connections.models import SOURCE, Holder, Service
from toolcrib.targets.credentials import Actor, Authorize, Credentials, filled
from toolcrib.targets.download import new_client
from toolcrib.targets.gate import NO_USER
from toolcrib.targets.given import GivenValues, ReadValues, Server, values_for
from toolcrib.targets.http.call import send
from toolcrib.targets.http.request import build_request
from toolcrib.targets.redaction import Redaction, Redactor
from toolcrib.targets.result import CallContext, ToolResult, doubt, left_s, timed_out

if TYPE_CHECKING:
    from toolcrib.targets.mcp.clients import McpClients

logger = logging.getLogger(__name__)

# A target gets this much extra time to report its own timeout, whose message says more than ours.
GRACE_S = 0.75


class Targets:
    """Thread-safe. Nothing that it returns or raises holds a secret."""

    def __init__(
        self,
        secrets: Secrets,
        cloud: Cloud,
        clock: Callable[[], float] = time.time,
        read_values: ReadValues | None = None,
        connections: Connections | None = None,
    ) -> None:
        self._secrets = secrets
        self._read_values = read_values
        self._cloud = cloud
        self._redactor = Redactor()
        self._credentials = Credentials(
            secrets, cloud, clock, self._redactor, self._http, connections
        )
        # An MCP session outlives the call that opened it, so later calls must find its actor.
        self._actors = WeakValueDictionary[tuple[Holder, Service | None], Actor]()
        self._lock = threading.Lock()
        self._http_client: httpx2.Client | None = None
        self._mcp_clients: McpClients | None = None

    def call(self, tool: Tool, arguments: Json, context: CallContext) -> ToolResult:
        """Run the tool once, with its original argument names. Any failure is an error result."""
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.call.id": context.call_id,
        }
        name = f"execute_tool {tool.name}"
        with tracing.under(context.trace), tracing.span(name, attributes) as span:
            traced = replace(context, trace=tracing.Parent(span.traceparent))
            result = self._call(tool, arguments, traced)
            span.error = "tool_error" if result.is_error else None
        return result

    def _call(self, tool: Tool, arguments: Json, context: CallContext) -> ToolResult:
        deadline = time.monotonic() + tool.timeout_seconds
        actor = self._actor(Holder(caller=context.caller, user=context.user), Service.of(tool))
        # A name lookup, or a wait for a secret or a token, has no timeout of its own. So the call
        # runs in another thread, which we can stop waiting for.
        attempt = in_background(partial(self._attempt, tool, arguments, context, actor, deadline))
        try:
            result = attempt.result(tool.timeout_seconds + GRACE_S)
        except TimeoutError:
            return timed_out(tool)
        return self._redaction(tool.target, tool.auth, actor).result(result)

    def list_mcp_tools(
        self,
        server: McpServer | StdioServer,
        auth: Auth | None,
        given: GivenValues | None = None,
        source: str = "",
    ) -> Json:
        """`given` has values that an import has just read. Otherwise the server's file has them."""
        given = given or values_for(server, self._secrets, self._read_values)
        actor = Actor(SOURCE, Service.at(source, getattr(server, "url", None), True, auth))
        try:
            authorize = self._authorizer(auth, actor)
            listing = self._mcp().list_tools(self._with_values(server, given), authorize)
        except ToolcribError as exc:
            message = self._redaction(server, auth, actor).text(str(exc))
            raise type(exc)(given.removed_from(message)) from None
        return dict(self._redaction(server, auth, actor).value(listing))

    def authorize(self, auth: Auth, request: httpx2.Request) -> None:
        """Add credentials to a request that is no tool's call, such as one for a document."""
        self._credentials.authorize(auth, Actor(SOURCE), request, fresh=False)

    def close(self) -> None:
        with self._lock:
            clients = self._http_client, self._mcp_clients
            self._http_client = self._mcp_clients = None
        for client in clients:
            if client is not None:
                client.close()

    def _actor(self, holder: Holder, service: Service | None) -> Actor:
        with self._lock:
            return self._actors.setdefault((holder, service), Actor(holder, service))

    def _authorizer(self, auth: Auth | None, actor: Actor) -> Authorize | None:
        return partial(self._credentials.authorize, auth, actor) if auth else None

    def _redaction(self, target: BaseModel | None, auth: Auth | None, actor: Actor) -> Redaction:
        """Call it once the secrets have been read, since it knows only those read so far."""
        return self._redactor.of(
            secret_names(target, auth) | secrets_in_file(target), tuple(actor.tokens)
        )

    def _with_values(self, server: Server, given: GivenValues) -> Server:
        if not given.values:
            return server
        # A call is redacted of all its secrets, so any one of their names will do.
        name = next(iter(given.values))
        for part in given.to_redact:
            self._redactor.remember(part, name)
        return given.fill(server, self._secrets)

    def _attempt(
        self, tool: Tool, arguments: Json, context: CallContext, actor: Actor, deadline: float
    ) -> ToolResult:
        try:
            return self._dispatch(tool, arguments, context, actor, deadline)
        except ToolcribError as exc:
            return ToolResult.error(str(exc))
        except Exception as exc:  # noqa: BLE001
            # No traceback and no message: either could quote part of a secret or an argument.
            logger.error("Tool call failed", extra={"tool": tool.name, "error": type(exc).__name__})
            return ToolResult.error(f"The call failed ({type(exc).__name__}).{doubt(tool)}")

    def _dispatch(
        self, tool: Tool, arguments: Json, context: CallContext, actor: Actor, deadline: float
    ) -> ToolResult:
        if is_personal(tool.auth) and not context.user:
            raise Invalid(NO_USER)
        authorize = self._authorizer(tool.auth, actor)
        match tool.target:
            case HttpTarget():
                target = filled(tool.target, self._credentials.secret)
                ready = tool.model_copy(update={"target": target})
                request = build_request(self._http(), ready, arguments, context)
                redaction = partial(self._redaction, tool.target, tool.auth, actor)
                return send(self._http(), tool, request, authorize, redaction, deadline)
            case McpTarget() | StdioTarget():
                given = values_for(tool.target, self._secrets, self._read_values)
                ready = tool.model_copy(update={"target": self._with_values(tool.target, given)})
                return self._mcp().call(ready, arguments, context, deadline, authorize)
            case LambdaTarget():
                return function.invoke(self._cloud, tool, arguments, context, left_s(deadline))
            case None:
                raise Invalid(f"The tool {tool.name!r} has no target: its caller runs it.")
            case _:
                assert_never(tool.target)

    def _http(self) -> httpx2.Client:
        with self._lock:
            self._http_client = self._http_client or new_client()
            return self._http_client

    def _mcp(self) -> McpClients:
        from toolcrib.targets.mcp.clients import McpClients  # The SDK takes a second to import.

        with self._lock:
            self._mcp_clients = self._mcp_clients or McpClients(self._credentials.secret)
            return self._mcp_clients
