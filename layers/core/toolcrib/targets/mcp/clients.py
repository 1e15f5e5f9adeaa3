"""The open sessions. A server may hold state in one, so no two users share one."""

import asyncio
import atexit
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, TypeVar

import httpx2
from mcp import InputRequiredRoundsExceededError, MCPError
from mcp.client import session as sdk_session
from mcp.shared.exceptions import SessionNotFoundError
from mcp_types import INVALID_PARAMS
from pydantic import ValidationError

from toolcrib.catalog.target import Auth, McpServer, McpTarget, StdioServer, StdioTarget
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Unavailable
from toolcrib.targets.mcp.results import to_result
from toolcrib.targets.mcp.session import START_TIMEOUT_S, Session, cause_of
from toolcrib.targets.mcp.transports import NOT_RUN, Server, with_secrets
from toolcrib.targets.result import OUTCOME_UNKNOWN, CallContext, ToolResult, doubt, timed_out

T = TypeVar("T")
_Owner = tuple[str, str | None]

# The SDK logs a server's raw output, which may hold secrets.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)
logging.getLogger("client").addFilter(lambda record: record.pathname != sdk_session.__file__)

# For each server. Past it, the session that has been idle longest ends.
MAX_SESSIONS = {"stdio": 16, "mcp": 128}


class McpClients:
    """Thread-safe. The sessions live on an event loop of their own. Failures are ToolcribErrors."""

    def __init__(
        self,
        secret: Callable[[str], str],
        authorize: Callable[[Auth, httpx2.Request, bool], None],
    ) -> None:
        self._secret = secret
        self._authorize = authorize
        # By server, and then by caller and user in the order of their last call.
        self._current: dict[str, dict[_Owner, Session]] = {}
        self._open: set[Session] = set()
        self._closed = False
        self._closing = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def call(
        self, tool: Tool, arguments: Json, context: CallContext, deadline: float
    ) -> ToolResult:
        """`deadline` is on the monotonic clock."""
        target = tool.target
        assert isinstance(target, McpTarget | StdioTarget)
        kind = McpServer if isinstance(target, McpTarget) else StdioServer
        server = kind.model_validate(target.model_dump(exclude={"tool"}))
        key = server.model_dump_json() + (tool.auth.model_dump_json() if tool.auth else "")
        server = with_secrets(server, self._secret)
        meta = {f"toolcrib/{name}": value for name, value in context.fields().items()}

        async def attempt() -> Json:
            session = self._session(key, (context.caller, context.user), server, tool.auth)
            async with session.in_use(deadline, show_output=False):
                return await session.call_tool(target.tool, arguments, meta)

        async def call() -> Json:
            try:
                return await attempt()
            except SessionNotFoundError:
                # The server turned the request away unread, so this repeats nothing.
                return await attempt()

        try:
            return to_result(self._run(call, deadline))
        except TimeoutError:
            return timed_out(tool)
        except InputRequiredRoundsExceededError:
            cause = "The tool asks for more input, which nobody is here to give."
            return ToolResult.error(cause + doubt(tool))
        except (MCPError, ValidationError) as exc:
            code, outcome = getattr(exc, "code", None), doubt(tool)
            if code in NOT_RUN or isinstance(exc, SessionNotFoundError):
                outcome = " The call did not run."
            elif code == INVALID_PARAMS:
                outcome = ""  # Mostly bad arguments, but some servers say it of their own output.
            return ToolResult.error(f"MCP error: {cause_of(exc)}.{outcome}")

    def list_tools(self, server: Server, auth: Auth | None) -> list[Json]:
        """Return the entries of every page of `tools/list`, as the server sent them."""
        server = with_secrets(server, self._secret)
        deadline = time.monotonic() + START_TIMEOUT_S

        async def listing() -> list[Json]:
            # In a session of its own, since calls can change what a server lists in theirs.
            session = self._start(server, auth)
            try:
                async with session.in_use(deadline, show_output=True):
                    return await session.list_tools()
            finally:
                session.end()
                await session.task

        try:
            return self._run(listing, deadline)
        except TimeoutError:
            cause = f"no answer within {START_TIMEOUT_S} s"
        except (MCPError, ValidationError) as exc:
            cause = cause_of(exc)
        raise Unavailable(f"The MCP server did not list its tools: {cause}.")

    def close(self) -> None:
        """End every session, and with it every process."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        asyncio.run_coroutine_threadsafe(self._end_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Callable[[], Coroutine[Any, Any, T]], deadline: float) -> T:
        with self._closing:
            if self._closed:
                raise Unavailable("toolcrib is shutting down. The call did not run.")
            future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            # Telling a stuck server of the cancellation may outlast the deadline.
            return future.result(max(deadline - time.monotonic(), 0) + 0.5)
        except CancelledError:
            raise Unavailable(f"toolcrib is shutting down. {OUTCOME_UNKNOWN}") from None

    def _session(self, key: str, owner: _Owner, server: Server, auth: Auth | None) -> Session:
        sessions = self._current.setdefault(key, {})
        session = sessions.pop(owner, None)
        if session and session.server != server:
            session.retire()  # A secret has been rotated.
        if session is None or session.retired:
            session = self._start(server, auth)
        sessions[owner] = session
        if len(sessions) > MAX_SESSIONS[server.type]:
            sessions.pop(next(iter(sessions))).retire()
        return session

    def _start(self, server: Server, auth: Auth | None) -> Session:
        session = Session(server, partial(self._authorize, auth) if auth else None)
        self._open.add(session)
        session.task.add_done_callback(lambda _: self._open.discard(session))
        return session

    async def _end_all(self) -> None:
        for session in self._open:
            session.end()
        await asyncio.gather(*(session.task for session in self._open), return_exceptions=True)
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
