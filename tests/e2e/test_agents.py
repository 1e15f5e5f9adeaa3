"""Agents and structured output through HTTP, the CLI and the clients."""

import asyncio
import json
from datetime import date

import pytest
from pydantic import BaseModel

from tests.e2e.test_cli import toolcrib
from tests.standin import call, say
from toolcrib import AsyncClient, Client
from toolcrib.catalog.admit import admit
from toolcrib.client import NoOutput

pytestmark = pytest.mark.usefixtures("words_only")

RULE = {"tool": "pay", "if": {"properties": {"amount": {"maximum": 50}}}}
AGENT = {"callers": ["bot"], "allow": [RULE]}


class Receipt(BaseModel):
    paid_on: date


@pytest.fixture(autouse=True)
def pay(app, echo):
    app.catalog.put([admit(echo.tool("pay", properties={"amount": {"type": "number"}}))])


def test_an_agent_is_saved_used_and_deleted_over_http(claude, server, echo):
    admin, bot = server.http(server.admin_key), server.http(server.key("bot"))
    saved = admin.put("/v1/agents/payer", json=AGENT).json()
    assert saved["allow"] == [RULE]
    assert admin.put("/v1/agents/payer", json=saved).json() == saved
    assert admin.get("/v1/agents").json()["agents"] == [saved]
    claude.script(call("pay", {"amount": 5}), call("pay", {"amount": 500}), say("true"))
    body = {"message": "Pay.", "agent": "payer", "on_approval": "decline"}

    run = bot.post("/v1/runs", json=body | {"output_schema": {"type": "boolean"}}).json()

    assert (run["agent"], run["output"]) == ("payer", True)
    assert [received.arguments for received in echo.received] == [{"amount": 5}]
    assert admin.patch("/v1/keys/bot", json={"tools": ["!pay"]}).status_code == 200
    assert bot.get("/v1/tools/pay").status_code == 404
    admin.delete("/v1/agents/payer").raise_for_status()
    assert bot.post("/v1/runs", json=body).status_code == 404


def test_the_cli_saves_an_agent_and_prints_its_output(claude, echo, tmp_path):
    agent, schema = tmp_path / "agent.json", tmp_path / "schema.json"
    agent.write_text(json.dumps(AGENT))
    schema.write_text('{"type": "array"}')
    claude.script(call("pay", {"amount": 5}), say("```json\n[5]\n```"))

    assert toolcrib("agents", "put", "payer", agent).returncode == 0
    done = toolcrib("ask", "Pay.", "--agent", "payer", "--output-schema", schema)

    assert (done.returncode, done.stdout, len(echo.received)) == (0, "[5]\n", 1)


def test_a_model_gives_an_instance_or_an_error_with_the_run(claude, server):
    good, bad = (say(json.dumps({"paid_on": day})) for day in ("2026-01-02", "yesterday"))
    claude.script(good, good, bad, call("pay"))
    receipt = Receipt(paid_on=date(2026, 1, 2))

    async def ask():
        async with AsyncClient(server.url, server.admin_key) as client:
            return await client.ask("When?", output_schema=Receipt)

    assert asyncio.run(ask()) == receipt
    with Client(server.url, server.admin_key) as client:
        assert client.ask("When?", output_schema=Receipt) == receipt
        with pytest.raises(NoOutput, match="is no Receipt: paid_on"):
            client.ask("When?", output_schema=Receipt)
        with pytest.raises(NoOutput, match="is waiting") as raised:
            client.ask("Pay.", output_schema=Receipt)
    assert raised.value.run.pending[0].tool == "pay"
