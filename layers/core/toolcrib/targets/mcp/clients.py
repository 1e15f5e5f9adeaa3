"""Sessions with MCP servers. A server may keep state in a session, so no two users share one."""

import asyncio
import atexit
import json
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import Client, InputRequiredRoundsExceededError, MCPError
from mcp.client import session as sdk_session
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from toolcrib.catalog.target import (
    McpServer,
    McpTarget,
    StdioServer,
    StdioTarget,
)
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import TooLarge, Unavailable, explain
from toolcrib.targets.credentials import Authorize
from toolcrib.targets.mcp.leniency import lenient, taken
from toolcrib.targets.mcp.processes import new_event_loop
from toolcrib.targets.mcp.results import to_result
from toolcrib.targets.mcp.transports import (
    NOT_RUN,
    Server,
    call_deadline,
    over_http,
    over_stdio,
    with_secrets,
)
from toolcrib.targets.result import (
    OUTCOME_UNKNOWN,
    CallContext,
    ToolResult,
    doubt,
    left_s,
    timed_out,
)

T = TypeVar("T")
# A caller's name, and the user for whom it acts.
_Owner = tuple[str, str | None]

# The SDK logs a server's raw output, which may hold secrets.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)
logging.getLogger("client").addFilter(lambda record: record.pathname != sdk_session.__file__)

# The limit for each server.
MAX_SESSIONS = {"stdio": 16, "mcp": 128}
# `npx` and `uvx` download a server when it first starts.
START_TIMEOUT_S = 120
# These are far above any real server. They stop an endless listing whose cursors never repeat.
MAX_LIST_PAGES = 10_000
MAX_LIST_BYTES = 64_000_000
# A server that lets this many calls in a row time out is stuck, and is started again.
_MAX_TIMEOUTS = 3
# A server answers with these codes once it has been replaced by one of another protocol version.
_REPLACED = (
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)


class Session:
    """A connection to one server. All of it runs on one event loop, so it needs no locks."""

    def __init__(
        self, server: Server, authorize: Authorize | None, slots: asyncio.Semaphore | None
    ) -> None:
        """It connects once it has one of the `slots`, and holds that until it has ended."""
        self.server = server
        self.retired = False
        self._authorize = authorize
        self._slots = slots
        self._client: Client | None = None
        self._failure = "all of its processes were busy with other users"
        self._output: deque[str] = deque(maxlen=10)
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._calls_under_way = 0
        self._timeouts = 0
        # The SDK's connection must be opened and closed by one and the same task.
        self.task = asyncio.create_task(self._hold())

    @property
    def is_idle(self) -> bool:
        return not self._calls_under_way

    def retire(self) -> None:
        """Take no more calls, and end once those under way have."""
        self.retired = True
        if not self._calls_under_way:
            self.end()

    def end(self) -> None:
        self._scope.cancel()

    @asynccontextmanager
    async def in_use(self, deadline: float, show_output: bool) -> AsyncIterator[None]:
        self._calls_under_way += 1
        try:
            await self._connected(deadline, show_output)
            call_deadline.set(deadline)
            async with asyncio.timeout(left_s(deadline)):
                yield
            self._timeouts = 0
        except TimeoutError:
            self._timeouts += 1
            if self._timeouts >= _MAX_TIMEOUTS:
                self.retired = True
            raise
        except MCPError as exc:
            if isinstance(exc, SessionNotFoundError) or exc.code in _REPLACED:
                self.retired = True
            raise
        finally:
            self._calls_under_way -= 1
            if self.retired:
                self.retire()

    async def call_tool(self, name: str, arguments: Json, meta: Any) -> Json:
        assert self._client
        results: list[Json] = []
        taken.set(("tools/call", results))
        checked = await self._client.call_tool(name, arguments, meta=meta)
        return results[-1] if results else checked.model_dump(mode="json", by_alias=True)

    async def list_tools(self) -> Json:
        assert self._client
        tools: list[Json] = []
        pages: list[Json] = []
        taken.set(("tools/list", pages))
        cursor, cursors, size_bytes = None, set(), 0
        for _ in range(MAX_LIST_PAGES):
            await self._client.list_tools(cursor=cursor)
            page = pages.pop()
            tools += page["tools"]
            cursor = None if page.get("nextCursor") is None else str(page["nextCursor"])
            size_bytes += len(json.dumps(page))
            if size_bytes > MAX_LIST_BYTES:
                raise TooLarge(f"The MCP server's list of tools is over {MAX_LIST_BYTES:,} bytes.")
            if cursor is None:
                info = self._client.server_info
                return {
                    "tools": tools,
                    "description": (info and info.description) or "",
                    "instructions": self._client.instructions or "",
                }
            if cursor in cursors:
                raise Unavailable("The MCP server's list of tools never ends: a cursor came twice.")
            cursors.add(cursor)
        raise TooLarge(f"The MCP server's list of tools is over {MAX_LIST_PAGES:,} pages.")

    async def _connected(self, deadline: float, show_output: bool) -> None:
        with anyio.CancelScope(deadline=deadline):
            await self._settled.wait()
        if self._client is None:
            output = "".join(self._output).strip() if show_output else ""
            # An import shows the output, and calls no tool. Its command may well have run.
            outcome = "" if show_output else ", so nothing ran"
            raise Unavailable(
                f"Could not connect to the MCP server{outcome}: {self._failure}."
                + (f" Its last output was:\n{output}" if output else "")
            )

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with self._slots or nullcontext():
                    await self._connect()
        except Exception as exc:  # noqa: BLE001 - whoever waits for the connection reports it
            self._failure = _cause_of(_first(exc))
        finally:
            self.retired = True
            self._settled.set()

    async def _connect(self) -> None:
        self._failure = "it did not answer in time"
        self._scope.deadline = anyio.current_time() + START_TIMEOUT_S
        if isinstance(self.server, McpServer):
            await self._serve("auto")
            return
        # Older stdio servers exit or hang on anything that comes before `initialize`.
        try:
            await self._serve("legacy")
        except* MCPError as refusal:
            if self._client or isinstance(_first(refusal), ConnectionClosedError):
                raise
            await self._serve("auto")

    async def _serve(self, mode: str) -> None:
        if isinstance(self.server, McpServer):
            transport = over_http(self.server, self._authorize)
        else:
            transport = over_stdio(self.server, self._output, on_exit=self._exited)
        async with Client(
            transport,
            mode=mode,
            validate_tool_results=False,
            cache=None,
            middleware=[lenient],
            # Or the SDK sends a call again and again for as long as the server asks.
            input_required_max_rounds=0,
        ) as self._client:
            self._scope.deadline = float("inf")
            self._settled.set()
            await anyio.sleep_forever()

    def _exited(self) -> None:
        if self._client:
            self.retire()


class _Pool:
    """One server's sessions. Past its limit, the idle one that was used longest ago ends."""

    def __init__(self, server: Server) -> None:
        self._limit = MAX_SESSIONS[server.type]
        # A process takes memory, so a new one waits until an old one has gone.
        self.slots = asyncio.Semaphore(self._limit) if isinstance(server, StdioServer) else None
        # The least recently used comes first.
        self._sessions: dict[_Owner, Session] = {}

    def session(self, owner: _Owner, server: Server, start: Callable[[], Session]) -> Session:
        session = self._sessions.pop(owner, None)
        if session and session.server != server:
            session.retire()  # A secret has been rotated.
        if session is None or session.retired:
            session = start()
        self.trim(room=1)
        self._sessions[owner] = session
        return session

    def trim(self, room: int = 0) -> None:
        live = {owner: each for owner, each in self._sessions.items() if not each.retired}
        idle = [owner for owner, each in live.items() if each.is_idle]
        excess = max(len(live) + room - self._limit, 0)
        for owner in idle[:excess]:
            live.pop(owner).retire()
        self._sessions = live


class McpClients:
    """Thread-safe. The sessions live on an event loop of their own. Failures are ToolcribErrors."""

    def __init__(self, secret: Callable[[str], str]) -> None:
        self._secret = secret
        self._pools: dict[str, _Pool] = {}
        self._open: set[Session] = set()
        self._closed = False
        self._closing = threading.Lock()
        self._loop = new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def call(
        self,
        tool: Tool,
        arguments: Json,
        context: CallContext,
        deadline: float,
        authorize: Authorize | None = None,
    ) -> ToolResult:
        """`deadline` is on the monotonic clock."""
        target = tool.target
        assert isinstance(target, McpTarget | StdioTarget)
        kind = McpServer if isinstance(target, McpTarget) else StdioServer
        server = kind.model_validate(target.model_dump(exclude={"tool"}))
        key = server.model_dump_json() + (tool.auth.model_dump_json() if tool.auth else "")
        key += tool.source or ""  # A user may have connected another account to another source.
        server = with_secrets(server, self._secret)
        meta = {f"toolcrib/{name}": value for name, value in context.fields().items()}
        meta |= context.trace_fields()

        async def attempt() -> Json:
            pool = self._pools.setdefault(key, _Pool(server))
            start = partial(self._start, server, authorize, pool.slots)
            session = pool.session((context.caller, context.user), server, start)
            try:
                async with session.in_use(deadline, show_output=False):
                    return await session.call_tool(target.tool, arguments, meta)
            finally:
                pool.trim()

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
            elif code == types.INVALID_PARAMS:
                outcome = ""  # Mostly bad arguments, but some servers say it of their own output.
            return ToolResult.error(f"MCP error: {_cause_of(exc)}.{outcome}")

    def list_tools(self, server: Server, authorize: Authorize | None) -> Json:
        """Return the server's `tools` as it sent them, its `description` and `instructions`."""
        server = with_secrets(server, self._secret)
        deadline = time.monotonic() + START_TIMEOUT_S

        async def listing() -> Json:
            # In a session of its own, since calls can change what a server lists in theirs.
            session = self._start(server, authorize, None)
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
            cause = _cause_of(exc)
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

    def _start(
        self, server: Server, authorize: Authorize | None, slots: asyncio.Semaphore | None
    ) -> Session:
        session = Session(server, authorize, slots)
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


def _cause_of(error: BaseException) -> str:
    """Leave out pydantic's quote of the reply: it is cut, and half a secret escapes redaction."""
    if isinstance(error, ValidationError):
        return f"its reply is not valid MCP ({explain(error.errors()[:1])})"
    if isinstance(error, MCPError) and error.code == types.PARSE_ERROR:
        return "a message could not be parsed"
    return str(error).rstrip(".") or type(error).__name__


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
