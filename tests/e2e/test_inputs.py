"""Each setting, argument, option and part of a request takes effect, or is named in an error."""

import anthropic
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from tests.e2e.test_cli import toolcrib
from toolcrib import Client, errors
from toolcrib.access.caller import Caller
from toolcrib.api.app import create_api
from toolcrib.cli import app as cli
from toolcrib.operations import all_operations
from toolcrib.settings import read_settings

pytestmark = pytest.mark.usefixtures("words_only")


@pytest.fixture
def limited_key(app, echo):
    with Client() as admin:
        admin.add(echo.tool("get_a"), echo.tool("secret_b"))
    return app.keys.create(Caller(name="bot", role="search", tools=("get_*",)))[1]


@pytest.fixture
def http(app):
    key = app.keys.create(Caller(name="ops", role="admin"))[1]
    return TestClient(create_api(app), headers={"Authorization": f"Bearer {key}"})


@pytest.mark.parametrize("way", ["argument", "variable", "variable and home"])
def test_a_key_has_its_own_rights_on_local_data(app, limited_key, home, monkeypatch, way):
    if way != "argument":
        monkeypatch.setenv("TOOLCRIB_API_KEY", limited_key)
    arguments = {"argument": {"api_key": limited_key}, "variable and home": {"home": home}}
    with Client(**arguments.get(way, {})) as client:
        assert [tool.name for tool in client.tools()] == ["get_a"]
        with pytest.raises(errors.Forbidden):
            client.delete("get_a")
        app.keys.revoke("bot")
        with pytest.raises(errors.Unauthenticated, match="TOOLCRIB_URL"):
            client.tools()


def test_the_cli_has_the_keys_rights_too(limited_key, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_API_KEY", limited_key)
    done = toolcrib("keys", "create", "more", "--role", "admin")
    assert done.returncode == 1 and "needs the role 'admin'" in done.stderr


def test_a_home_sets_aside_the_server_with_its_key(home, echo, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_URL", echo.url)
    monkeypatch.setenv("TOOLCRIB_API_KEY", "the-servers-key")
    with Client(home=home) as client:
        assert client.tools() == []


@pytest.mark.parametrize("name", ["url", "api_key", "home"])
def test_an_empty_argument_is_refused(name):
    with pytest.raises(errors.Invalid, match=f"`{name}` is empty"):
        Client(**{name: ""})


def test_a_url_and_a_home_are_refused_together(home, echo):
    with pytest.raises(errors.Invalid, match="not both"):
        Client(echo.url, "key", home=home)


def test_an_empty_filter_is_refused_on_local_data_too():
    with Client() as client, pytest.raises(errors.Invalid, match="`source` is empty"):
        client.tools(source="")


@pytest.mark.parametrize("name", ["slack_tools", "queue_tools"])
def test_an_empty_list_of_tools_allows_none(monkeypatch, name):
    monkeypatch.setenv(f"TOOLCRIB_{name.upper()}", "")
    assert getattr(read_settings(), name) == ()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("TOOLCRIB_SLACK_TOOL", "get_*", "Did you mean TOOLCRIB_SLACK_TOOLS"),
        ("TOOLCRIB_QUEUE_ALLOWED_TOOLS", "get_*", "Did you mean TOOLCRIB_QUEUE_TOOLS"),
        ("TOOLCRB_SLACK_TOOLS", "get_*", "Did you mean TOOLCRIB_SLACK_TOOLS"),
        ("TOOLCRIB_KEY", "x", "Did you mean TOOLCRIB_API_KEY"),
        ("TOOLCRIB_API_KEY", "", "TOOLCRIB_API_KEY is empty"),
        ("TOOLCRIB_HOME", "", "TOOLCRIB_HOME is empty"),
        ("TOOLCRIB_RUN_MAX_TOKENS", "", "TOOLCRIB_RUN_MAX_TOKENS is empty"),
        ("TOOLCRIB_SLACK_TOOLS", "*,delete.*", "TOOLCRIB_SLACK_TOOLS"),
        ("TOOLCRIB_QUEUE_TOOLS", '["get_*"]', "TOOLCRIB_QUEUE_TOOLS"),
        ("TOOLCRIB_SLACK_APPROVERS", "@alice", "TOOLCRIB_SLACK_APPROVERS"),
    ],
)
def test_a_variable_that_would_be_dropped_is_refused(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(errors.Invalid, match=cause):
        Client()


# Kubernetes sets the first two for a service named toolcrib.
@pytest.mark.parametrize("name", ["SERVICE_HOST", "PORT_8080_TCP", "OPENSEARCH_URL"])
def test_any_other_variable_gets_a_warning(monkeypatch, caplog, name):
    monkeypatch.setenv(f"TOOLCRIB_{name}", "x")
    read_settings()
    assert f"TOOLCRIB_{name} has no effect" in caplog.text


def test_every_route_refuses_an_unknown_query_parameter(http):
    for operation in all_operations():
        reply = http.request(operation.method, operation.path, params={"colour": "red"})
        assert reply.status_code == 422 and "colour" in reply.text, operation.path


def test_every_route_refuses_an_unknown_field(http):
    for operation in all_operations():
        reply = http.request(operation.method, operation.path, json={"colour": "red"})
        assert reply.status_code == 422 and "colour" in reply.text, operation.path


@pytest.mark.parametrize(
    ("method", "path", "more", "named"),
    [
        ("GET", "tools?source=a&source=b", {}, "source"),
        ("GET", "tools?source=", {}, "source"),
        ("DELETE", "threads/chat?owner=", {}, "owner"),
        ("POST", "runs?idempotency_key=1", {"json": {"message": "Hi."}}, "idempotency_key"),
        ("POST", "keys", {"content": '{"name":"a","role":"search","role":"admin"}'}, "role"),
        ("POST", "keys/ops/rotate", {"headers": {"Idempotency-Key": "1"}}, "Idempotency-Key"),
    ],
)
def test_a_part_of_a_request_that_would_be_dropped_is_refused(http, method, path, more, named):
    reply = http.request(method, f"/v1/{path}", **more)
    assert reply.status_code == 422 and named in reply.json()["detail"]


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("keys create bot --role search --role admin", "--role"),
        ("search x --limit 1 --limit 2", "--limit"),
        ("tools set x --approval --no-approval", "--approval"),
        ("tools --source a list", "--source"),
    ],
)
def test_an_option_that_would_be_dropped_is_refused(command, option):
    done = CliRunner().invoke(cli, command.split())
    assert done.exit_code == 2 and option in done.output


def test_an_own_loop_names_what_it_cannot_use(caplog):
    use = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {}}
    reply = {"role": "assistant", "content": [use]}
    with Client() as client:
        late = {"name": "late_tool", "input_schema": {"type": "object"}}
        loop = client.loop([late], saved=client.loop().save())
        loop.results([reply], [{"type": "tool_result", "tool_use_id": "toolu_2", "content": "1"}])
        assert "late_tool" in caplog.text and "toolu_2" in caplog.text

        with pytest.raises(errors.Invalid, match="max_tokens"):
            loop.results([reply | {"stop_reason": "max_tokens"}])
        params = {"model": "claude-sonnet-5-6", "max_tokens": 10, "messages": []}
        with pytest.raises(errors.Invalid, match="`thread`"):
            loop.tool_runner(anthropic.Anthropic(), thread=True, **params)
        with pytest.raises(errors.Invalid, match="add_tools"):
            loop.tool_runner(anthropic.Anthropic(), **params).add_tools(late)
