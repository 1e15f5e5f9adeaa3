"""The official client against `/mcp`."""

import asyncio
import json
import re
from dataclasses import replace

import httpx2
import pytest
from mangum import Mangum
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.e2e.test_examples import blocks, free_port, shell
from tests.unit.mcp.test_calls import image, picture
from tests.unit.mcp.workshop import OverHttp
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.api.app import create_api
from toolcrib.catalog.admit import admit
from toolcrib.catalog.target import McpServer
from toolcrib.errors import Unavailable
from toolcrib.formats.mcp import list_tools
from toolcrib.operations.runs import Approval, approve, cancel

pytestmark = pytest.mark.usefixtures("words_only")

ERAS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture
def upstream(server):
    upstream = OverHttp()
    raws = list_tools(server.app.targets, McpServer(type="mcp", url=upstream.url), None)["tools"]
    server.app.catalog.put([admit(raw, "crm") for raw in raws])
    yield upstream
    upstream.stop()


@pytest.fixture
def key(server):
    def key(role="agent", tools=("*",)):
        return server.app.keys.create(Caller(name=role, role=role, tools=tools))[1]

    return key


def talk(server, key, *calls, mode="auto"):
    """Return the list of tools, and then the result of each call."""

    async def conversation():
        async with httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key}"}, timeout=60
        ) as http:
            transport = streamable_http_client(f"{server.url}/mcp", http_client=http)
            async with Client(transport, mode=mode) as client:
                assert client.protocol_version == ERAS[mode]
                tools = (await client.list_tools()).tools
                return [tools] + [await client.call_tool(*call) for call in calls]

    return asyncio.run(conversation())


def searching(query):
    return "search_tools", {"query": query}


def calling(name, **arguments):
    return "call_tool", {"name": name, "arguments": arguments}


@pytest.mark.parametrize("mode", ERAS)
def test_a_client_lists_searches_and_calls(server, upstream, key, mode):
    calls = searching("add two numbers"), calling("crm__total", a=40, b=2)
    tools, found, result = talk(server, key(), *calls, mode=mode)
    assert [tool.name for tool in tools] == ["search_tools", "call_tool", "run_script"]
    assert "crm" in tools[0].description
    best = json.loads(found.content[0].text)["tools"][0]
    assert (best["name"], list(best["input_schema"]["properties"])) == ("crm__total", ["a", "b"])
    assert (result.content[0].text, result.is_error) == ("42", False)


def test_a_search_names_runners_up_that_a_second_search_loads(server, upstream, key):
    agent = key()
    _, found = talk(server, agent, ("search_tools", {"query": "crm", "limit": 1}))
    runner_up = next(iter(json.loads(found.content[0].text)["runners_up"]))
    _, found = talk(server, agent, searching(runner_up))
    assert [hit["name"] for hit in json.loads(found.content[0].text)["tools"]] == [runner_up]


def test_a_script_reads_at_once_and_waits_for_approval_to_write(server, upstream, key):
    key = key()
    read = "run_script", {"code": 'await call("crm__total", {"a": 40, "b": 2}) + 1'}
    write = "run_script", {"code": 'await call("crm__count", {})\n"Counted."'}

    _, total, waiting = talk(server, key, read, write)

    assert (total.content[0].text, total.is_error) == ("43", False)
    assert waiting.is_error and "waits for a person" in waiting.content[0].text
    run_id = re.search(r"run_[0-9a-f]+", waiting.content[0].text)[0]
    approve(server.app, LOCAL, run_id, Approval(call_id="script-1", approve=True))
    assert talk(server, key, calling(run_id))[1].content[0].text == "Counted."


def test_a_search_key_only_searches(server, upstream, key):
    tools, found, result = talk(server, key("search"), searching("total"), calling("crm__about"))
    assert [tool.name for tool in tools] == ["search_tools"]
    assert (found.is_error, result.is_error) == (False, True)
    assert upstream.calls == []


def test_a_key_learns_nothing_of_tools_outside_its_globs(server, upstream, key):
    narrow = key(tools=("billing__*",))
    tools, found, result = talk(server, narrow, searching("total"), calling("crm__about"))
    assert "crm" not in tools[0].description + found.content[0].text
    assert "no tool named" in result.content[0].text
    assert upstream.calls == []


def test_a_call_that_needs_approval_runs_only_once_it_has_it(server, upstream, key):
    key = key()
    _, result = talk(server, key, calling("crm__count"))
    assert result.is_error
    assert upstream.calls == []
    run_id = re.search(r"run_\w+", result.content[0].text)[0]
    assert "waits for a person" in talk(server, key, calling(run_id))[1].content[0].text

    approve(server.app, LOCAL, run_id, Approval(call_id="call", approve=True))
    _, *results = talk(server, key, calling(run_id), calling(run_id))
    assert [(r.content[0].text, r.is_error) for r in results] == [("1", False)] * 2
    assert upstream.calls == ["count"]
    for other in (server.key("other"), server.key("reader", "search")):
        _, refused = talk(server, other, calling(run_id))
        assert refused.is_error and re.search("no run|needs the role", refused.content[0].text)


def test_a_call_that_was_declined_or_cancelled_says_so(server, upstream, key):
    key = key()
    _, *waiting = talk(server, key, calling("crm__count"), calling("crm__count"))
    declined, cancelled = (re.search(r"run_\w+", each.content[0].text)[0] for each in waiting)
    approve(server.app, LOCAL, declined, Approval(call_id="call", approve=False))
    cancel(server.app, LOCAL, cancelled)

    _, *results = talk(server, key, calling(declined), calling(cancelled))
    for result, cause in zip(results, ["declined", "(?i)cancelled"], strict=True):
        assert result.is_error and re.search(cause, result.content[0].text)
    assert upstream.calls == []


class LosesReplies:
    """A store that makes each write of a run, and then reports a failure."""

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    def write(self, writes):
        self._store.write(writes)
        if re.search("run_[0-9a-f]{32}", repr(writes)):
            raise Unavailable("The store did not answer.")


def test_a_call_that_may_have_been_stored_is_left_in_doubt(server, upstream, key):
    server.app.backend = replace(server.app.backend, store=LosesReplies(server.app.backend.store))
    _, result = talk(server, key(), calling("crm__count"))
    assert result.is_error and "outcome is unknown" in result.content[0].text


def test_an_image_reaches_the_client(server, upstream, key):
    tool = server.app.catalog.get("crm__reply", LOCAL)
    server.app.catalog.put([tool.model_copy(update={"requires_approval": False})])
    _, result = talk(server, key(), calling("crm__reply", content=[image(picture("PNG"))]))
    assert (result.content[0].mime_type, result.content[0].data) == ("image/png", picture("PNG"))


def test_bad_arguments_get_an_error_that_names_them(server, upstream, key):
    calls = ("search_tools", {}), ("call_tool", {"name": 1}), calling("crm__total", a="one")
    _, *results = talk(server, key(), *calls)
    for result, cause in zip(results, ["query", "name", "integer"], strict=True):
        assert result.is_error
        assert cause in result.content[0].text


def test_requests_that_are_turned_away(server, key):
    url, headers = f"{server.url}/mcp", {"Authorization": f"Bearer {key()}"}
    assert httpx2.post(url, json=LIST).status_code == 401
    assert httpx2.get(url, headers=headers).status_code == 405
    assert httpx2.post(url, json="x" * 4_100_000, headers=headers).status_code == 413
    for origin, status in [("https://example.com", 403), (server.url, 200)]:
        response = httpx2.post(url, json=LIST, headers={**headers, "Origin": origin})
        assert response.status_code == status


def test_a_warm_lambda_answers_every_time(server, key):
    headers = {"Authorization": f"Bearer {key()}", "Content-Type": "application/json"}
    event = {
        "resource": "/{proxy+}",
        "path": "/mcp",
        "httpMethod": "POST",
        "headers": {**headers, "Accept": "application/json", "Host": "api.example.com"},
        "requestContext": {},
        "body": json.dumps(LIST),
    }
    handler = Mangum(create_api(server.app), lifespan="off")
    for _ in range(3):
        assert len(json.loads(handler(event, None)["body"])["result"]["tools"]) == 3


def test_the_manuals_example_runs(upstream, tmp_path):
    [program], port = blocks("docs/mcp.md", "python"), free_port()
    create_key, serve = blocks("docs/mcp.md", "sh")[1].splitlines()
    script = f"""
key=$({create_key})
{serve} --port {port} >&2 &
curl -so /dev/null --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:{port}
TOOLCRIB_URL=http://127.0.0.1:{port} TOOLCRIB_API_KEY=$key python -c "$PROGRAM"
"""
    assert json.loads(shell(script, tmp_path, PROGRAM=program))["tools"][0]["name"] == "crm__total"
