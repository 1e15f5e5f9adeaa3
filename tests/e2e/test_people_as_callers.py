"""Keys that are pinned to a person, and a real OpenID provider's tokens in place of keys."""

import asyncio
import json
import time
from urllib.parse import parse_qsl, urlsplit

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp import Client as McpClient
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

import toolcrib
from tests.servers import LiveServer, free_socket
from tests.standin import say
from toolcrib.catalog.admit import admit
from toolcrib.errors import Invalid
from toolcrib.settings import read_settings

pytestmark = pytest.mark.usefixtures("words_only")

CLAIMS = {
    "ann": {"groups": ["staff"]},
    "bob": {"groups": ["staff", "temps"]},
    "root": {"groups": "ops"},
}
GROUPS = {
    "staff": {"tools": ["look*"], "agents": ["helper"]},
    "temps": {"tools": ["!look_pay"]},
    "ops": {"role": "admin", "tools": ["*"]},
}


@pytest.fixture(scope="module")
def provider(make_oidc):
    return make_oidc(claims=CLAIMS)


@pytest.fixture
def server(make_app, provider, echo, monkeypatch):
    socket = free_socket()
    monkeypatch.setenv("TOOLCRIB_OIDC_ISSUER", provider.issuer)
    monkeypatch.setenv("TOOLCRIB_OIDC_AUDIENCE", f"http://127.0.0.1:{socket.getsockname()[1]}/mcp")
    monkeypatch.setenv("TOOLCRIB_OIDC_SCOPES", "tools")
    monkeypatch.setenv("TOOLCRIB_OIDC_GROUPS", json.dumps(GROUPS))
    app = make_app()
    app.catalog.put([admit(echo.tool(name, read_only=True)) for name in ("look", "look_pay", "hr")])
    with LiveServer(app, socket) as live:
        live.token = lambda user: provider.access_token(user, f"{live.url}/mcp")
        yield live


def test_a_pinned_key_acts_only_for_its_user(server, echo, claude):
    body = {"name": "anns", "role": "agent", "user": "ann"}
    http = server.http(server.admin.post("/v1/keys", json=body).json()["key"])
    claude.script(say("Hi."))

    assert http.post("/v1/runs", json={"message": "Hi."}).json()["user"] == "ann"
    http.post("/v1/tools/look/call", json={})
    http.post("/v1/scripts", json={"code": 'await call("look", {})'})
    assert [each.headers["X-Toolcrib-User"] for each in echo.received] == ["ann", "ann"]
    for path, body in [
        ("runs", {"message": "Hi."}),
        ("tools/look/call", {}),
        ("scripts", {"code": "1"}),
    ]:
        assert http.post(f"/v1/{path}", json=body | {"user": "bob"}).status_code == 403
    assert http.get("/v1/threads?user=bob").status_code == 403
    assert http.get("/v1/me").json()["user"] == "ann"


def test_groups_give_a_person_tools_agents_and_a_role(server, claude):
    server.admin.put("/v1/agents/helper", json={}).raise_for_status()
    server.admin.put("/v1/agents/payroll", json={}).raise_for_status()
    ann, bob, root, eve = (
        server.http(server.token(user)) for user in ("ann", "bob", "root", "eve")
    )
    claude.script(say("Hi."))

    def tools(http):
        return [tool["name"] for tool in http.get("/v1/tools").json()["tools"]]

    assert (tools(ann), tools(bob)) == (["look", "look_pay"], ["look"])
    run = ann.post("/v1/runs", json={"message": "Hi.", "agent": "helper"}).json()
    assert (run["user"], run["text"]) == ("ann", "Hi.")
    assert not ann.post("/v1/runs", json={"message": "Hi.", "agent": "payroll"}).is_success
    assert bob.get(f"/v1/runs/{run['id']}").status_code == 404
    assert [http.get("/v1/keys").status_code for http in (ann, root)] == [403, 200]
    assert "TOOLCRIB_OIDC_GROUPS" in eve.get("/v1/me").json()["detail"]
    with toolcrib.Client(server.url, server.token("ann")) as later:
        assert later.run(run["id"]).text == "Hi."


def test_a_token_that_is_slightly_wrong_is_refused(server, provider):
    good = jwt.decode(server.token("ann"), options={"verify_signature": False})

    def status(key=provider.private_key, algorithm="RS256", **changes):
        claims = {name: value for name, value in (good | changes).items() if value is not None}
        token = jwt.encode(claims, key, algorithm, {"kid": "test"})
        return server.http(token).get("/v1/me").status_code

    assert status() == 200
    assert status(iss="http://127.0.0.1:9") == status(aud="http://127.0.0.1:9/mcp") == 401
    assert status(exp=int(time.time()) - 60) == status(exp=None) == status(sub=None) == 401
    assert status(None, "none") == status("a shared secret " * 4, "HS256") == 401
    assert status(rsa.generate_private_key(65537, 2048)) == 401
    assert status(scope="other") == 403
    assert server.http("nonsense").get("/v1/me").status_code == 401


class Tokens:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def test_the_official_client_signs_in_to_mcp_and_calls_a_tool(server, provider, echo):
    returned = {}

    async def open_browser(url):
        returned.update(parse_qsl(urlsplit(provider.consent(url, "ann")).query))

    async def come_back():
        return AuthorizationCodeResult(**returned)

    async def call():
        metadata = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/back"])
        auth = OAuthClientProvider(f"{server.url}/mcp", metadata, Tokens(), open_browser, come_back)
        async with (
            httpx2.AsyncClient(auth=auth, timeout=60) as http,
            McpClient(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
        ):
            return await client.call_tool("call_tool", {"name": "look"})

    assert not asyncio.run(call()).is_error
    assert echo.received[0].headers["X-Toolcrib-User"] == "ann"


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"oidc_issuer": "https://id.example.com"}, "OIDC_AUDIENCE"),
        ({"oidc_audience": "https://crib.example.com/mcp"}, "OIDC_ISSUER"),
        ({"oidc_issuer": "http://id.example.com"}, "OIDC_ISSUER"),
        ({"oidc_groups": '{"staff": {"tool": ["*"]}}'}, "OIDC_GROUPS"),
    ],
)
def test_half_a_set_up_is_refused(settings, cause):
    with pytest.raises(Invalid, match=cause):
        read_settings(**settings)
