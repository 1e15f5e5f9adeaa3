"""A connection to one MCP server. All of it runs on one event loop, so it needs no locks."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from toolcrib.catalog.target import McpServer
from toolcrib.catalog.tool import Json
from toolcrib.errors import TooLarge, Unavailable, explain
from toolcrib.targets.credentials import Authorize
from toolcrib.targets.mcp.transports import Server, call_deadline, over_http, over_stdio
from toolcrib.targets.result import left_s

# `npx` and `uvx` download a server when it first starts.
START_TIMEOUT_S = 120
# Far above any real server. They end a listing whose cursors never repeat.
MAX_LIST_PAGES = 10_000
MAX_LIST_BYTES = 64_000_000
# A server that lets this many calls in a row time out is stuck, and is started again.
_MAX_TIMEOUTS = 3
# What a server says once it has been replaced by one of another protocol version.
_OUT_OF_STEP = (types.INVALID_REQUEST, types.METHOD_NOT_FOUND, types.UNSUPPORTED_PROTOCOL_VERSION)

_listed: ContextVar[list[Json]] = ContextVar("listed")


class Session:
    def __init__(self, server: Server, authorize: Authorize | None) -> None:
        self.server = server
        self.retired = False
        self._authorize = authorize
        self._client: Client | None = None
        self._failure = "it did not answer in time"
        self._output: deque[str] = deque(maxlen=10)
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._users = 0
        self._timeouts = 0
        # The SDK's connection must be opened and closed by one and the same task.
        self.task = asyncio.create_task(self._hold())

    def retire(self) -> None:
        """Take no more calls, and end once those under way have."""
        self.retired = True
        if not self._users:
            self.end()

    def end(self) -> None:
        self._scope.cancel()

    @asynccontextmanager
    async def in_use(self, deadline: float, show_output: bool) -> AsyncIterator[None]:
        self._users += 1
        try:
            await self._connected(deadline, show_output)
            call_deadline.set(deadline)
            async with asyncio.timeout(left_s(deadline)):
                yield
            self._timeouts = 0
        except TimeoutError:
            self._timeouts += 1
            self.retired |= self._timeouts >= _MAX_TIMEOUTS
            raise
        except MCPError as exc:
            self.retired |= isinstance(exc, SessionNotFoundError) or exc.code in _OUT_OF_STEP
            raise
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    async def call_tool(self, name: str, arguments: Json, meta: Any) -> Json:
        assert self._client
        result = await self._client.call_tool(name, arguments, meta=meta)
        return result.model_dump(mode="json", by_alias=True, exclude_unset=True)

    async def list_tools(self) -> list[Json]:
        assert self._client
        tools: list[Json] = []
        _listed.set(tools)
        cursor, cursors, size_bytes = None, set(), 0
        for _ in range(MAX_LIST_PAGES):
            before = len(tools)
            cursor = (await self._client.list_tools(cursor=cursor)).next_cursor
            size_bytes += len(json.dumps([cursor, tools[before:]]))
            if size_bytes > MAX_LIST_BYTES:
                raise TooLarge(f"The MCP server's list of tools is over {MAX_LIST_BYTES:,} bytes.")
            if cursor is None:
                return tools
            if cursor in cursors:
                raise Unavailable("The MCP server's list of tools never ends: a cursor came twice.")
            cursors.add(cursor)
        raise TooLarge(f"The MCP server's list of tools is over {MAX_LIST_PAGES:,} pages.")

    async def _connected(self, deadline: float, show_output: bool) -> None:
        with anyio.CancelScope(deadline=deadline):
            await self._settled.wait()
        if self._client is None:
            output = "".join(self._output).strip() if show_output else ""
            raise Unavailable(
                f"Could not connect to the MCP server, so nothing ran: {self._failure}."
                + (f" Its last output was:\n{output}" if output else "")
            )

    async def _hold(self) -> None:
        try:
            with self._scope:
                self._scope.deadline = anyio.current_time() + START_TIMEOUT_S
                if isinstance(self.server, McpServer):
                    await self._serve("auto")
                else:
                    # Older stdio servers exit or hang on anything that comes before `initialize`.
                    try:
                        await self._serve("legacy")
                    except* MCPError as refusal:
                        if self._client or isinstance(_first(refusal), ConnectionClosedError):
                            raise
                        await self._serve("auto")
        except Exception as exc:  # noqa: BLE001 - whoever waits for the connection reports it
            self._failure = cause_of(_first(exc))
        finally:
            self.retired = True
            self._settled.set()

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
            middleware=[_take_listing],
            # Or the SDK sends a call again and again for as long as the server asks.
            input_required_max_rounds=0,
        ) as self._client:
            self._scope.deadline = float("inf")
            self._settled.set()
            await anyio.sleep_forever()

    def _exited(self) -> None:
        if self._client:
            self.retire()


async def _take_listing(message: Any, call_next: Any) -> Json:
    """Take a page's entries before the SDK checks them: it fails all of them for one bad one."""
    result: Json = await call_next(message)
    tools = _listed.get(None)
    if tools is None or message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools.extend(result["tools"])
    return {**result, "tools": []}


def cause_of(error: BaseException) -> str:
    """Never what pydantic quotes of a reply: it cuts that, and half a secret escapes redaction."""
    if isinstance(error, ValidationError):
        return f"its reply is not valid MCP ({explain(error.errors()[:1])})"
    if isinstance(error, MCPError) and error.code == types.PARSE_ERROR:
        return "a message could not be parsed"
    return str(error).rstrip(".") or type(error).__name__


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
