"""The HTTP API: the operations, the MCP endpoint, Slack's routes and the console."""

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.api import console, mcp, routes, slack
from toolcrib.api.problems import answer_errors
from toolcrib.bootstrap import App
from toolcrib.errors import TooLarge
from toolcrib.operations import MAX_BODY_BYTES


def create_api(app: App) -> FastAPI:
    # FastAPI's own pages are off because they load scripts from a CDN.
    api = FastAPI(
        title="toolcrib", version="1", docs_url=None, redoc_url=None, redirect_slashes=False
    )
    api.add_middleware(_BodyLimit)
    answer_errors(api)

    @api.get("/health", operation_id="health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    for module in (routes, mcp, slack, console):
        api.include_router(module.routes(app))
    return api


class _BodyLimit:
    """Stop reading a body at the limit, whether or not its length was declared."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise TooLarge(f"The body is over {MAX_BODY_BYTES:,} bytes. Send it in parts.")
            return message

        await self._app(scope, limited, send)
