"""One session for each server, kept between calls, because a server may hold state in it."""

import asyncio
import atexit
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import TypeVar

import httpx2
from mcp import InputRequiredRoundsExceededError, MCPError
from mcp.shared.exceptions import SessionNotFoundError
from mcp_types import INVALID_PARAMS
from pydantic import ValidationError

from toolcrib.catalog.target import Auth, McpServer, McpTarget, StdioServer, StdioTarget
from toolcrib.catalog.tool import Json
from toolcrib.errors import Unavailable
from toolcrib.targets.call import OUTCOME_UNKNOWN, CallContext, ToolResult
from toolcrib.targets.mcp.results import to_result
from toolcrib.targets.mcp.session import START_TIMEOUT_S, Session, cause_of
from toolcrib.targets.mcp.transports import NOT_RUN, Server, with_secrets

T = TypeVar("T")

# The SDK logs a server's raw output, which may hold secrets.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class McpClients:
    """Thread-safe. The sessions live on an event loop of their own. Failures are ToolcribErrors."""

    def __init__(
        self,
        secret: Callable[[str], str],
        authorize: Callable[[Auth, httpx2.Request, bool], None],
    ) -> None:
        self._secret = secret
        self._authorize = authorize
        self._current: dict[str, Session] = {}
        self._open: set[Session] = set()
        self._closed = False
        self._closing = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def call(
        self,
        target: McpTarget | StdioTarget,
        arguments: Json,
        context: CallContext,
        timeout_s: float,
        auth: Auth | None,
    ) -> ToolResult:
        meta = {f"toolcrib/{name}": value for name, value in context.fields().items()}

        async def call(session: Session) -> ToolResult:
            return to_result(await session.call_tool(target.tool, arguments, meta))

        try:
            return self._run(target, auth, timeout_s, call)
        except TimeoutError:
            raise Unavailable(f"No answer within {timeout_s:.3g} s. {OUTCOME_UNKNOWN}") from None
        except InputRequiredRoundsExceededError:
            failure = "The tool asks for more input, which nobody is here to give."
            raise Unavailable(f"{failure} {OUTCOME_UNKNOWN}") from None
        except (MCPError, ValidationError) as exc:
            code, outcome = getattr(exc, "code", None), OUTCOME_UNKNOWN
            if code in NOT_RUN or isinstance(exc, SessionNotFoundError):
                outcome = "The call did not run."
            elif code == INVALID_PARAMS:
                outcome = ""  # Mostly bad arguments, but some servers say it of their own output.
            raise Unavailable(f"MCP error: {cause_of(exc)}. {outcome}".strip()) from None

    def list_tools(self, server: Server, auth: Auth | None) -> list[Json]:
        """Return the entries of every page of `tools/list`, as the server sent them."""
        try:
            return self._run(server, auth, START_TIMEOUT_S, Session.list_tools, show_output=True)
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

    def _run(
        self,
        server: Server,
        auth: Auth | None,
        timeout_s: float,
        work: Callable[[Session], Awaitable[T]],
        show_output: bool = False,
    ) -> T:
        kind = McpServer if isinstance(server, McpServer) else StdioServer
        server = kind.model_validate(server.model_dump(exclude={"tool"}))
        key = server.model_dump_json() + (auth.model_dump_json() if auth else "")
        resolved = with_secrets(server, self._secret)

        async def attempt(deadline: float) -> T:
            session = self._session(key, resolved, auth)
            async with session.in_use(deadline, show_output):
                return await work(session)

        async def run() -> T:
            deadline = self._loop.time() + timeout_s
            try:
                return await attempt(deadline)
            except SessionNotFoundError:
                # The server turned the request away unread, so this repeats nothing.
                return await attempt(deadline)

        with self._closing:
            if self._closed:
                raise Unavailable("toolcrib is shutting down. The call did not run.")
            future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            # Telling a stuck server of the cancellation may outlast the deadline.
            return future.result(timeout_s + 0.5)
        except CancelledError:
            raise Unavailable(f"toolcrib is shutting down. {OUTCOME_UNKNOWN}") from None

    def _session(self, key: str, server: Server, auth: Auth | None) -> Session:
        session = self._current.get(key)
        if session and session.server != server:
            session.retire()  # A secret has been rotated.
        if session is None or session.retired:
            authorize = partial(self._authorize, auth) if auth else None
            session = self._current[key] = Session(server, authorize)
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
