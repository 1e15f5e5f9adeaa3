"""Every route, as the app lists them, with no key, too low a role and another caller's ids."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from tests.standin import call
from toolcrib.api.app import create_api
from toolcrib.catalog.admit import admit

pytestmark = pytest.mark.usefixtures("words_only")

# A route that is not named here is for admins alone, so opening one takes a change to this file.
PUBLIC = {"GET /health", "GET /openapi.json", "GET /", "GET /console/{name}"}
PUBLIC |= {"GET /connect/{ticket}", "POST /connect/{ticket}", "GET /connect/back/{place}"}
PUBLIC |= {f"GET /.well-known/oauth-protected-resource{path}" for path in ("", "/mcp")}
SEARCH = {
    "GET /v1/me",
    "GET /v1/tools",
    "GET /v1/tools/{name}",
    "GET /v1/entries",
    "POST /v1/search",
    "GET /v1/loop",
    "POST /v1/loop/search",
    "POST /mcp",
}
AGENT = SEARCH | {
    "POST /v1/tools/{name}/call",
    "POST /v1/scripts",
    "GET /v1/models",
    "GET /v1/models/{name}",
    "POST /v1/chat/completions",
    "GET /v1/connections",
    "POST /v1/connections",
    "PUT /v1/connections/{source}",
    "DELETE /v1/connections/{source}",
    "POST /v1/connections/{source}/link",
    "POST /v1/runs",
    "GET /v1/runs/{id}",
    "GET /v1/runs/{id}/events",
    "GET /v1/runs/{id}/files/{file_id}",
    "POST /v1/runs/{id}/approvals",
    "POST /v1/runs/{id}/tool-results",
    "POST /v1/runs/{id}/claims",
    "POST /v1/runs/{id}/cancel",
    "GET /v1/threads",
    "GET /v1/threads/{thread_id}",
    "DELETE /v1/threads/{thread_id}",
}


@pytest.fixture
def routes(app):
    found = {
        f"{method} {route.path.replace(':path', '').replace(':text', '')}"
        for route in iter_route_contexts(create_api(app).routes)
        for method in route.methods - {"HEAD"}
    }
    assert found > PUBLIC | AGENT
    return found - PUBLIC


def send(http, route, ids=None, **options):
    method, path = route.split()
    path = re.sub(r"\{(\w+)\}", lambda name: ids[name[1]] if ids else "x", path)
    return http.request(method, path, **options)


def test_no_route_answers_without_a_good_key(server, routes):
    revoked, good = server.key("former", "admin"), server.admin_key
    server.app.keys.revoke("former")

    for key in (None, "nonsense", good[:-1] + "x", revoked):
        http = server.http(key)
        assert {r: send(http, r).status_code for r in routes} == dict.fromkeys(routes, 401)


@pytest.mark.parametrize(("role", "allowed"), [("search", SEARCH), ("agent", AGENT)])
def test_a_role_reaches_only_its_routes(server, routes, role, allowed):
    http = server.http(server.key("bot", role))

    statuses = {route: send(http, route).status_code for route in routes}

    signed = {route for route in routes if "/slack/" in route}
    assert {route for route in routes if statuses[route] == 401} == signed
    assert {route for route in routes if statuses[route] not in (401, 403)} == allowed


def test_another_callers_ids_are_as_if_they_did_not_exist(claude, server, routes, echo):
    server.app.catalog.put([admit(echo.tool("payroll"))])
    claude.script(call("payroll"))
    owner = server.http(server.key("owner"))
    stranger = server.http(server.key("stranger", tools=("other_*",)))
    run = owner.post("/v1/runs", json={"message": "Pay.", "thread_id": "private"}).json()
    ids = {"id": run["id"], "thread_id": "private", "name": "payroll", "file_id": "0" * 32}
    ids["source"] = "forge"
    answer = {"call_id": run["pending"][0]["call_id"]}
    bodies = {
        "approvals": answer | {"approve": True},
        "tool-results": answer | {"content": "Paid."},
        "claims": answer,
        "call": {},
        "link": {"user": "ann"},
        "search": {"query": "payroll"},
    }

    for route in sorted(AGENT):
        for params in ({}, {"owner": "owner"}):
            if params and "threads" not in route:
                continue
            options = {"json": bodies.get(route.rpartition("/")[2]), "params": params}
            if route == "PUT /v1/connections/{source}":
                options["json"] = {"user": "ann", "token": "any"}
            reply = send(stranger, route, ids, **options)
            if "{" in route:
                assert reply.status_code == 404, route
                unknown = send(stranger, route, dict.fromkeys(ids, "x"), **options)
                assert re.sub("|".join(ids.values()), "x", reply.text) == unknown.text, route
            else:
                assert not any(each in reply.text for each in ids.values()), route

    assert owner.get(f"/v1/runs/{run['id']}").json() == run
    assert echo.received == []


def test_an_exclusion_holds_in_either_case(server, echo):
    server.app.catalog.put([admit(echo.tool(name)) for name in ("repoDelete", "repoGet")])

    listed = server.http(server.key("bot", tools=("!*delete*",))).get("/v1/tools").json()

    assert [tool["name"] for tool in listed["tools"]] == ["repoGet"]
