"""An MCP server that needs a login, and what a person does in a browser."""

import re
import socket
import threading

import httpx2
import jwt
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

from tests.servers import eventually


def code_on(page):
    assert page.status_code == 200, page.text
    return re.search(r"<code[^>]*>([A-Z0-9-]+)</code>", page.text)[1]


def way_back(provider, link, account):
    """Follow a link and consent. Return the address to which the provider sends the browser."""
    opened = httpx2.get(link, timeout=60)
    assert opened.has_redirect_location, opened.text
    return provider.consent(opened.headers["location"], account)


def consent(provider, link, account):
    return code_on(httpx2.get(way_back(provider, link, account), timeout=60))


def ended(http, run_id):
    def read():
        run = http.get(f"/v1/runs/{run_id}").json()
        return run["status"] in ("completed", "failed") and run

    return eventually(read)


class Protected:
    """Built on the official SDK. It takes the provider's tokens for its own address only."""

    def __init__(self, provider):
        listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        self.revoked = set()
        self._issuer = provider.issuer
        self._key = jwt.PyJWKClient(f"{provider.issuer}/jwks").get_signing_key("test")
        auth = AuthSettings(
            issuer_url=provider.issuer,
            resource_server_url=self.url,
            required_scopes=["tools"],
            validate_token_resource=True,
        )
        mcp = MCPServer("notes", token_verifier=self, auth=auth)

        @mcp.tool(annotations=ToolAnnotations(read_only_hint=True))
        def whoami() -> str:
            """Say whose account this is."""
            return f"{get_access_token().client_id} with {get_access_token().token}"

        app = mcp.streamable_http_app(json_response=True)
        self._server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1)
        )
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    async def verify_token(self, token):
        try:
            claims = jwt.decode(token, self._key, ["RS256"], audience=self.url, issuer=self._issuer)
        except jwt.InvalidTokenError:
            return None
        if token not in self.revoked:
            scopes = claims["scope"].split()
            return AccessToken(
                token=token, client_id=claims["sub"], scopes=scopes, resource=self.url
            )

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._server.should_exit = True
        self._thread.join()
