"""`toolcrib apply`, on local data and over HTTP."""

import json
import shutil
import sys
from contextlib import closing

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from tests.reference import DOCS
from tests.standin import call, say
from toolcrib import Client
from toolcrib.cli import app as cli
from toolcrib.errors import Invalid, ToolcribError
from toolcrib.operations import agents, destinations, sources, tools
from toolcrib.sources.stored_tool import ToolSettings

EXAMPLE = DOCS.parent / "examples/shop"
pytestmark = pytest.mark.usefixtures("words_only")


@pytest.fixture
def file(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "shop") / "toolcrib.yaml"


@pytest.fixture
def local():
    with closing(Client()) as client:
        yield client


@pytest.fixture(params=["local", "http"])
def client(request):
    if request.param == "local":
        yield request.getfixturevalue("local")
        return
    server = request.getfixturevalue("server")
    with closing(Client(server.url, server.key("ci", "admin"))) as client:
        yield client


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def add_operation(file, method, name):
    with (file.parent / "openapi.yaml").open("a") as document:
        document.write(f"  /{name}:\n    {method}: {{operationId: {name}}}\n")


def changes(applied):
    return [" ".join([c.action, c.kind, c.name, *c.fields]) for c in applied.changes]


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def test_the_example_fits_the_published_schema():
    schema = json.loads((DOCS / "toolcrib.schema.json").read_text())
    example = yaml.safe_load((EXAMPLE / "toolcrib.yaml").read_text())

    jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(example | {"agent": {}}, schema)


def test_the_example_is_applied_once_and_then_changes_nothing(client, file, app):
    planned = client.apply(file, dry_run=True)
    assert planned.drift and client.tools() == []

    applied = client.apply(file)

    assert changes(applied) == changes(planned) and len(applied.changes) == 4
    assert not client.get("shop__deleteOrder").enabled
    assert client.get("shop__refundOrder").timeout_seconds == 60
    assert client.connection.send(agents.get_agent, "refunds").model == "claude-haiku-5-5"
    before = app.catalog.revision(), app.sources.get("shop")
    assert not client.apply(file).drift
    assert (app.catalog.revision(), app.sources.get("shop")) == before


def test_an_agents_glob_that_does_nothing_gets_a_note(client, file):
    client.add({"name": "lone", "description": "Stand alone.", "input_schema": {"type": "object"}})
    edit(file, '"!shop__cancelOrder"', '"!shop__cancelOrder", "!*Cancel*", "shpo__*", "lone"')

    notes = client.apply(file, dry_run=True).tools.notes

    assert [note for note in notes if "glob" in note] == [
        f"The glob {glob} of the agent support matches none of its tools yet."
        for glob in ("!*Cancel*", "shpo__*")
    ]


def test_the_examples_job_agent_makes_its_allowed_write_and_no_other(
    claude, echo, local, file, monkeypatch
):
    monkeypatch.setenv("TOOLCRIB_SECRET_SHOP", "the-token-of-the-shop")
    edit(file, "https://shop.example.com", echo.url)
    local.apply(file)
    refund = call("shop__refundOrder", {"id": "7", "amount": 20})
    claude.script(refund, call("shop__cancelOrder", {"id": "7"}), say('{"refunded": 20}'))

    done = local.ask("Order 7 came late.", agent="refunds", on_approval="decline")

    assert (done.status, done.output) == ("completed", {"refunded": 20})
    assert [(r.path, r.arguments) for r in echo.received] == [("/orders/7/refunds", {"amount": 20})]
    last = claude.requests[-1]
    assert last.body["model"] == "claude-haiku-5-5" and "declined" in last.result_text
    assert "shop__cancelOrder" in last.loaded and "shop__getOrder" not in last.loaded


def test_what_the_file_no_longer_says_goes_back_to_its_default(client, file):
    client.apply(file)
    config = yaml.safe_load(file.read_text())
    del config["sources"]["shop"]["overrides"], config["sources"]["shop"]["description"]
    file.write_text(json.dumps(config))

    assert changes(client.apply(file)) == ["change source shop description overrides"]
    assert client.get("shop__deleteOrder").enabled and not client.apply(file).drift


def test_a_dry_run_exits_with_1_on_drift_and_the_file_wins_over_an_edit(local, file):
    assert run("apply", file, "--dry-run").exit_code == 1
    assert "+ agent support" in run("apply", file).stdout
    assert run("apply", file, "--dry-run").exit_code == 0

    settings = ToolSettings(enabled=True, hints=["erase"])
    local.connection.send(tools.set_tool, "shop__deleteOrder", settings)

    assert run("apply", file, "--dry-run").exit_code == 1
    assert run("apply", file).exit_code == 0
    tool = local.get("shop__deleteOrder")
    assert not tool.enabled and "erase" in tool.hints


def test_only_prune_removes_what_the_file_lacks(client, file):
    client.apply(file)
    file.write_text("agents: {support: {}}")

    assert changes(client.apply(file, prune=True, dry_run=True))[0] == "remove source shop"
    client.apply(file)
    assert len(client.tools()) == 4
    client.apply(file, prune=True)

    read = client.connection.read_all
    assert client.tools() == read(destinations.list_destinations).destinations == []
    assert [agent.name for agent in read(agents.list_agents).agents] == ["support"]


def test_overrides_reach_the_tools_of_a_later_sync_but_loosen_only_when_accepted(local, file):
    rules = 'overrides:\n      - {tools: ["cancel*"], requires_approval: false}'
    edit(file, "overrides:", rules)
    local.apply(file)
    assert not local.get("shop__cancelOrder").requires_approval
    add_operation(file, "delete", "deleteShop")
    add_operation(file, "post", "cancelAll")

    for _ in range(2):
        assert local.connection.send(sources.sync_source, "shop").held == ["shop__cancelAll"]

    assert not local.get("shop__deleteShop").enabled
    assert local.apply(file).drift and local.get("shop__cancelAll").requires_approval
    local.apply(file, loosen=True)
    assert not local.get("shop__cancelAll").requires_approval and not local.apply(file).drift


def test_a_glob_never_makes_a_delete_read_only(local, file):
    edit(file, "overrides:", 'overrides:\n      - {tools: ["*"], read_only: true}')

    local.apply(file)

    assert [tool.name for tool in local.tools() if not tool.read_only] == ["shop__deleteOrder"]


def test_an_older_export_does_not_undo_an_override(local, file, tmp_path):
    local.apply(file)
    run("export", tmp_path / "old.json")
    edit(file, "overrides:", 'overrides:\n      - {tools: ["get*"], requires_approval: true}')
    local.apply(file)

    local.import_file(tmp_path / "old.json")

    assert local.get("shop__getOrder").requires_approval


def test_a_rule_does_not_follow_its_tool_elsewhere_without_loosen(client, file):
    client.apply(file)
    edit(file.parent / "openapi.yaml", "/refunds:", "/payouts:")

    assert client.apply(file).held_rules == {"refunds": ["shop__refundOrder"]}
    edit(file, "Settle", "Now settle")
    with pytest.raises(Invalid, match="--loosen"):
        client.apply(file)
    client.apply(file, loosen=True)

    assert client.connection.send(agents.get_agent, "refunds").stale_rules == []


def test_agents_can_swap_slack_channels(local, file):
    for first, second in (("C1", "C2"), ("C2", "C1")):
        both = {"a": {"slack_channels": [first]}, "b": {"slack_channels": [second]}}
        file.write_text(json.dumps({"agents": both}))
        local.apply(file)

    assert local.connection.send(agents.get_agent, "a").slack_channels == ["C2"]


def test_a_command_runs_in_the_files_folder(local, file):
    (file.parent / "clock.py").write_text("from mcp_server_time import main\nmain()\n")
    server = {"type": "stdio", "command": sys.executable, "args": ["clock.py"]}
    agent = {"hot": ["time__convert_time"]}
    file.write_text(json.dumps({"sources": {"time": {"server": server}}, "agents": {"a": agent}}))

    assert "time__convert_time" in local.apply(file).tools.added
    assert not local.apply(file).drift


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    hot:", "    hott:", r"yaml:18: agents.support.hott: this key is unknown"),
        ("enabled:", "enable:", r"yaml:9: sources.shop.overrides.0.enable: this key is unknown"),
        (", if:", ", iff:", r"yaml:25: agents.refunds.allow.0.iff: this key is unknown"),
        ("secret: shop", "secret: shop, token: x", r"yaml:7: sources.shop.auth.token: this key"),
        ("destinations:", "destination:", r"yaml:31: destination: this key is unknown"),
        ("type: queue, ", "", r"yaml:32: destinations.results.type: this key is missing"),
        ("{amount: {max", "{amont: {max", r"yaml:19: agents.refunds: allow: .*amont"),
        ("[shop__getOrder]", "[shop__getOrders]", r"yaml:13: agents.support: hot: there is no"),
        ("openapi.yaml", "gone.yaml", r"yaml:3: sources.shop: There is no file"),
        ("secret: shop", "secret: ghp_9fK2mQ7xLp4Zr8Tb1Vw6Yc3Hn5Ds0Ja", "a secret's name"),
        ("openapi.yaml", "http://me:pw@127.0.0.1/api.json", "may hold a password"),
    ],
)
def test_a_fault_is_named_with_its_line_before_anything_changes(local, file, old, new, cause):
    edit(file, old, new)

    with pytest.raises(ToolcribError, match=cause):
        local.apply(file)

    assert local.tools() == local.connection.read_all(destinations.list_destinations).destinations
    assert local.tools() == []
