"""The audit trail and usage over HTTP, in `Client` and in the CLI."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from tests.standin import say
from toolcrib import Client
from toolcrib.cli import app as cli
from toolcrib.errors import Invalid


@pytest.fixture
def client(words_only, claude, server, echo, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_URL", server.url)
    monkeypatch.setenv("TOOLCRIB_API_KEY", server.admin_key)
    with Client() as client:
        client.add(echo.tool("look", read_only=True), echo.tool("pay", "", {"n": {}}))
        yield client


def test_every_way_of_reading_shows_the_calls_of_every_way_in(client, server):
    client.call("pay", {"n": 1}, user="ada", approve=lambda pending: True)
    params = {"name": "call_tool", "arguments": {"name": "look"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    accept = {"Accept": "application/json, text/event-stream"}
    server.admin.post("/mcp", json=request, headers=accept).raise_for_status()

    look, pay, added = client.audit(since=datetime.now(UTC) - timedelta(hours=1))

    assert (look.tool, pay.rule, added.action) == ("look", "approved", "put_tools")
    assert client.audit(caller=pay.caller, kind="call", writes=True) == [pay]
    assert client.audit(limit=1) == [look]
    reply = server.admin.get("/v1/audit", params={"user": "ada"}).json()
    assert reply == {"records": [pay.model_dump()], "next_cursor": None}
    assert server.admin.get("/v1/audit", params={"since": "soon"}).status_code == 422
    printed = CliRunner().invoke(cli, ["audit", "--user", "ada", "--json"]).stdout
    assert json.loads(printed) == reply
    assert '{"n":1}' in CliRunner().invoke(cli, ["audit", "--tool", "pay"]).stdout


def test_usage_is_the_same_in_the_client_and_the_cli(client, claude):
    claude.script(say("Hello."))
    run = client.ask("Hello.", user="ada")

    [total] = client.usage("user", "model")

    assert (total.user, total.runs, total.usage) == ("ada", 1, run.usage)
    printed = CliRunner().invoke(cli, ["usage", "--by", "user,model"]).stdout
    assert printed.splitlines()[1].split()[:4] == ["ada", total.model, "1", "1"]


def test_a_period_with_no_time_in_it_is_refused_and_not_answered_with_nothing(client):
    today = datetime.now(UTC).date()

    for read in (client.audit, client.usage):
        with pytest.raises(Invalid, match="`until` is exclusive"):
            read(since=today, until=today)
    with pytest.raises(Invalid, match="later than `since`"):
        client.usage(until=today - timedelta(days=60))
