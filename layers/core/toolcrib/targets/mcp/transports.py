"""The SDK's two transports, with credentials, limits and failures that name their cause."""

import asyncio
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import LAST_EVENT_ID, MCP_SESSION_ID, streamable_http_client

from toolcrib.catalog.target import McpServer, StdioServer
from toolcrib.errors import ToolcribError, Unavailable
from toolcrib.targets.credentials import Authorize, fill, filled
from toolcrib.targets.download import POOL, accept_coding, tls_context
from toolcrib.targets.mcp.results import MAX_REPLY_BYTES
from toolcrib.targets.result import turned_away

Server = McpServer | StdioServer

# toolcrib's own error code, outside JSON-RPC's reserved range: the request never reached a tool.
_TURNED_AWAY = -31000
NOT_RUN = {
    _TURNED_AWAY,
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.UNSUPPORTED_PROTOCOL_VERSION,
}
_MAX_OUTPUT_LINE_BYTES = 1000
# How common servers refuse an old session with 400, where the protocol says 404. The call is then
# sent again, so a tool's own complaint about some session must not match.
_SESSION_GONE = re.compile(rb"(?i)no valid session id|server not initialized|\Ainvalid session id")

# The SDK hands a caller's context on to the task that posts its request.
call_deadline: ContextVar[float | None] = ContextVar("call_deadline", default=None)


def with_secrets(server: Server, secret: Callable[[str], str]) -> Server:
    """Return the server with each `${secret:NAME}` filled in."""
    if isinstance(server, McpServer):
        return filled(server, secret)
    args = tuple(fill(value, secret) for value in server.args)
    env = {name: fill(value, secret) for name, value in server.env.items()}
    return server.model_copy(update={"args": args, "env": env})


@asynccontextmanager
async def over_http(server: McpServer, authorize: Authorize | None) -> AsyncIterator[Any]:
    async with (
        _Http(server, authorize) as http,
        streamable_http_client(
            server.url,
            http_client=http,
            max_sse_event_size=MAX_REPLY_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(
    server: StdioServer, output: deque[str], on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    """Start the server, with its own `env` and only the SDK's few variables, such as PATH."""
    parameters = StdioServerParameters(
        command=server.command, args=list(server.args), env=server.env, cwd=server.cwd
    )
    forwarded, replies = anyio.create_memory_object_stream[Any]()
    read_end, write_end = os.pipe()
    listener = threading.Thread(target=_keep_last_lines, args=(read_end, output), daemon=True)
    listener.start()
    try:
        with os.fdopen(write_end, "w") as stderr, forwarded, replies:
            async with (
                stdio_client(parameters, errlog=stderr) as (read, write),
                anyio.create_task_group() as tasks,
            ):

                async def forward() -> None:
                    # The SDK would only notice the exit on the next call, and leave it in doubt.
                    with forwarded, suppress(anyio.BrokenResourceError):
                        async for message in read:
                            await forwarded.send(message)
                    on_exit()

                tasks.start_soon(forward)
                yield replies, write
                tasks.cancel_scope.cancel()
    except OSError as exc:
        raise Unavailable(f"{exc.filename or server.command!r}: {exc.strerror}") from None
    finally:
        listener.join(0.1)


def _keep_last_lines(descriptor: int, output: deque[str]) -> None:
    with os.fdopen(descriptor, "rb") as pipe:
        whole = True
        while line := pipe.readline(_MAX_OUTPUT_LINE_BYTES):
            # A cut line is dropped, since half of a secret would escape redaction.
            if whole and len(line) < _MAX_OUTPUT_LINE_BYTES:
                output.append(line.decode(errors="replace"))
            whole = line.endswith(b"\n")


class _Http(httpx2.AsyncClient):
    """The SDK sends every request through `send`, and only to the server's own origin."""

    def __init__(self, server: McpServer, authorize: Authorize | None) -> None:
        # Each call has a deadline of its own.
        timeout = httpx2.Timeout(None, connect=10)
        super().__init__(headers=server.headers, timeout=timeout, limits=POOL, verify=tls_context())
        self._authorize = authorize

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "GET" and LAST_EVENT_ID not in request.headers:
            # The optional stream of notifications: nothing here listens, and Lambda freezes.
            return httpx2.Response(405, request=request)
        # With older servers the SDK goes on posting a call that has timed out. It could land late.
        is_call = b'"tools/call"' in await request.aread()
        try:
            async with asyncio.timeout_at(call_deadline.get() if is_call else None):
                return await self._exchange(request, options)
        except TimeoutError:
            return _error(request, types.INTERNAL_ERROR, "no answer came in time")

    async def _exchange(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        try:
            response = await self._authorized(request, False, options)
            if response.status_code == 401 and self._authorize:
                await response.aclose()
                response = await self._authorized(request, True, options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, ToolcribError) as exc:
            cause = str(exc) or "timed out"
            if not isinstance(exc, ToolcribError):
                cause = f"no connection to {request.url.netloc.decode()} ({cause})"
            return _error(request, _TURNED_AWAY, cause)
        if response.is_success and "event-stream" in response.headers.get("content-type", ""):
            return response  # The SDK limits the size of each event.
        try:
            return await _read(request, response)
        finally:
            await response.aclose()

    async def _authorized(
        self, request: httpx2.Request, fresh: bool, options: dict[str, Any]
    ) -> httpx2.Response:
        if self._authorize:
            if request.method == "DELETE":
                # Sent at exit too, when Python starts no more threads.
                self._authorize(request, fresh)
            else:
                await asyncio.to_thread(self._authorize, request, fresh)
        response = await super().send(request, **options)
        accept_coding(response)
        return response


async def _read(request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            cause = f"the reply is over {MAX_REPLY_BYTES:,} bytes"
            return _error(request, types.INTERNAL_ERROR, cause)
    status = response.status_code
    if status == 400 and MCP_SESSION_ID in request.headers and _SESSION_GONE.search(body):
        status = 404
    if status >= 400 and b'"jsonrpc"' not in body:
        code = _TURNED_AWAY if turned_away(status) else types.INTERNAL_ERROR
        hint = "; check the server's credentials" if status in (401, 403) else ""
        return _error(request, code, f"HTTP {status} {response.reason_phrase}{hint}", status)
    headers = response.headers.copy()
    headers.pop("content-encoding", None)
    whole = httpx2.Response(status, headers=headers, content=bytes(body), request=request)
    whole.next_request = response.next_request
    return whole


def _error(request: httpx2.Request, code: int, message: str, status: int = 502) -> httpx2.Response:
    """Word a failure as a JSON-RPC error, the one kind whose text the SDK hands on."""
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return httpx2.Response(status, json=body, request=request)
