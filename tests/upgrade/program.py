"""A program written from 0.1.0's docs. It uses TOOLCRIB_URL, and writes files in its folder."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import anthropic
import pytest

import toolcrib
from tests.upgrade.outside import LONG_TEXT, tool, use
from toolcrib.errors import Invalid, NotFound


def cli(*arguments):
    command = [sys.executable, "-m", "toolcrib", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@anthropic.beta_tool
def stock_level(sku: str) -> str:
    """Count the items of one product in the warehouse.

    Args:
        sku: The product's code.
    """
    return f"12 of {sku}"


def fill_catalog(client):
    assert len(client.add(tool("refund", "Give money back."), tool("spare", "Unused.")).stored) == 2
    client.add(stock_level, tool("read_log", "Read the log."), read_only=True)
    client.add(*(tool(f"filler_{number}", "Fill the catalog.") for number in range(20)))
    Path("shop.json").write_text(json.dumps([tool("order", "Look up an order.", read_only=True)]))
    assert client.import_file("shop.json", "shop", dry_run=True).added == ["shop__order"]
    assert client.tools("shop") == []
    assert not client.import_file("shop.json", "shop", timeout_seconds=9).refused

    assert [each.name for each in client.tools("shop")] == ["shop__order"]
    assert client.get("shop__order").timeout_seconds == 9
    assert client.delete("spare").name == "spare"
    with pytest.raises(NotFound):
        client.get("spare")
    assert client.search("money back", limit=1)[0].name == "refund"
    assert [hit.name for hit in client.search("^shop__", "regex")] == ["shop__order"]


def call_tools(client):
    assert json.loads(client.call("shop__order", {"id": 1}).content) == {"id": 1}
    first = client.call("refund", {"id": 1}, idempotency_key="one", approve=lambda call: True)
    assert not first.is_error
    assert client.call("refund", {"id": 1}, idempotency_key="one") == first
    with pytest.raises(Invalid):
        client.call("refund", {"id": 0}, idempotency_key="one")


def ask(client):
    events = []
    run = client.ask(use("refund", id=2), "chat", approve=lambda call: True, on_event=events.append)
    assert json.loads(run.text) == {"id": 2}
    assert {"message", "waiting", "approval", "result", "ended"} <= {each.type for each in events}
    assert client.events(run.id) == events
    assert client.run(run.id) == run

    run = client.ask(use("refund", id=3), "chat", user="U1", metadata={"line": 1})
    assert (run.status, run.pending[0].input, run.metadata) == ("waiting", {"id": 3}, {"line": 1})
    assert client.approve(run.id, run.pending[0].call_id, user="U2").status == "completed"

    run = client.wait(client.start(use("refund", id=0)).id)
    assert client.cancel(run.id).status == "cancelled"

    assert client.ask(use("stock_level", sku="A"), functions=[stock_level]).text == "12 of A"
    run = client.ask(use("stock_level", sku="B"))
    assert client.give_result(run.id, run.pending[0].call_id, "None left.").text == "None left."


def run_own_loop(client):
    def converse(loop, message):
        messages = [{"role": "user", "content": message}]
        settings = {"model": "claude-sonnet-5-6", "max_tokens": 999, "messages": messages}
        return loop.tool_runner(anthropic.Anthropic(), **settings).until_done().content[-1].text

    loop = client.loop(approve=lambda call: True)
    assert json.loads(converse(loop, use("refund", id=4))) == {"id": 4}
    assert converse(client.loop(saved=loop.save()), use("read_log")) == LONG_TEXT


async def search_asynchronously():
    async with toolcrib.AsyncClient() as client:
        assert (await client.search("money back"))[0].name == "refund"


def use_commands(client):
    assert "chat" in [each["thread_id"] for each in cli("threads", "list")["threads"]]
    assert cli("threads", "delete", "chat") == {"thread_id": "chat"}

    before = client.tools()
    Path("export.json").write_text(json.dumps(cli("export")))
    cli("sources", "remove", "shop")
    client.delete("refund")
    cli("import", "export.json")
    assert client.tools() == before


if __name__ == "__main__":
    with toolcrib.Client() as client:
        fill_catalog(client)
        call_tools(client)
        ask(client)
        run_own_loop(client)
        asyncio.run(search_asynchronously())
        use_commands(client)
    print(toolcrib.__file__)
