"""`POST /mcp`: the whole catalog for any MCP client. It keeps no sessions, so it runs on Lambda."""

from fastapi import APIRouter, Request, Response

from toolcrib.api.auth import authenticate
from toolcrib.bootstrap import App
from toolcrib.errors import Forbidden


def routes(app: App) -> APIRouter:
    router = APIRouter()

    @router.post("/mcp", tags=["mcp"])
    def mcp(request: Request) -> Response:
        """MCP over Streamable HTTP, with the tools `search_tools` and `call_tool`."""
        caller = authenticate(app, request)
        origin = request.headers.get("origin", "")
        if origin.startswith("http") and origin.partition("://")[2] != request.headers.get("host"):
            raise Forbidden("The MCP endpoint does not answer pages of another origin.")

        from toolcrib.api.mcp_server import Exchange  # The SDK takes a second to import.

        return Exchange(app, caller)

    return router
