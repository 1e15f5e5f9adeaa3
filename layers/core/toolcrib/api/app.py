"""The HTTP API: the operations, the MCP endpoint, Slack's routes and the console."""

import asyncio

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.api import connect, console, resource, routes, slack
from toolcrib.api.chat import routes as chat
from toolcrib.api.problems import answer_errors
from toolcrib.bootstrap import App
from toolcrib.errors import Forbidden, TooLarge, TooSlow
from toolcrib.operations import MAX_BODY_BYTES

_SILENCE_S = 10


def create_api(app: App) -> FastAPI:
    # FastAPI's own pages are off because they load scripts from a CDN.
    api = FastAPI(
        title="toolcrib", version="1", docs_url=None, redoc_url=None, redirect_slashes=False
    )
    api.add_middleware(_BodyLimit)
    answer_errors(api, resource.challenge(app.settings))

    @api.get("/health", operation_id="health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    api.include_router(routes.routes(app))
    api.include_router(chat.routes(app))

    @api.post("/mcp", tags=["mcp"])
    def mcp(request: Request) -> Response:
        """MCP over Streamable HTTP, with tools to search, to call and to run a script."""
        caller = routes.authenticate(app, request)
        origin = request.headers.get("origin", "")
        if origin.startswith("http") and origin.partition("://")[2] != request.headers.get("host"):
            raise Forbidden("The MCP endpoint does not answer pages of another origin.")

        from toolcrib.api.mcp_server import Exchange  # The SDK takes a second to import.

        return Exchange(app, caller)

    api.include_router(resource.routes(app.settings))
    api.include_router(connect.routes(app))
    api.include_router(slack.routes(app))
    api.include_router(console.routes(app))
    return api


class _BodyLimit:
    """Stop reading a body that stalls or passes the limit, whatever length it declared."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size, is_read = 0, False

        async def limited() -> Message:
            nonlocal size, is_read
            if is_read:
                return await receive()  # This only waits for the client to hang up.
            try:
                async with asyncio.timeout(_SILENCE_S):
                    message = await receive()
            except TimeoutError:
                raise TooSlow(f"No more of the body came for {_SILENCE_S} s.") from None
            is_read = not message.get("more_body")
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise TooLarge(f"The body is over {MAX_BODY_BYTES:,} bytes. Send it in parts.")
            return message

        await self._app(scope, limited, send)
