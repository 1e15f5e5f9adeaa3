"""A request must be answered before its gateway gives up, and be safe to repeat if it is not."""

import json
import time

import httpx2
import pytest

from tests.standin import after_thinking, say
from tests.unit.aws.test_gateway import EVENT
from toolcrib import Client
from toolcrib.access.caller import Caller
from toolcrib.api.app import create_api
from toolcrib.errors import Unavailable
from toolcrib.lambdas.gateway import gateway


def test_a_wait_counts_from_the_requests_arrival_at_the_gateway(words_only, claude, app):
    claude.script(after_thinking(2, say("Yes.")))
    event = json.loads(EVENT.replace("KEY", app.keys.create(Caller(name="bot", role="agent"))[1]))
    event |= {
        "path": "/v1/runs",
        "isBase64Encoded": False,
        "body": json.dumps({"message": "Hello."}),
    }
    event["requestContext"]["requestTimeEpoch"] = (time.time() - 25) * 1000

    reply = gateway(create_api(app))(event, None)

    assert reply["statusCode"] == 202 and json.loads(reply["body"])["id"]


@pytest.fixture
def lose(words_only, claude, monkeypatch):
    """Have a gateway answer 504 to a request that it has passed on, once for each item."""
    losses, request = [], httpx2.Client.request

    def lossy(self, method, path, **options):
        response = request(self, method, path, **options)
        starts_a_run = str(path).endswith(("/v1/runs", "/call")) and method == "POST"
        return httpx2.Response(504) if starts_a_run and losses and losses.pop() else response

    claude.policy = lambda _: say("Yes.")
    monkeypatch.setattr(httpx2.Client, "request", lossy)
    return losses


def test_the_client_repeats_a_request_without_repeating_its_run(lose, server, claude, echo):
    with Client(server.url, server.admin_key) as client:
        client.add(echo.tool("pay", requires_approval=False))
        lose.append(True)
        assert client.ask("Hello.").text == "Yes."
        lose.append(True)
        assert not client.call("pay").is_error

    assert len(claude.requests) == len(echo.received) == 1


def test_a_client_that_gives_up_names_the_key(lose, server, claude):
    lose += [True] * 3
    with Client(server.url, server.admin_key) as client:
        with pytest.raises(Unavailable, match="idempotency_key=") as error:
            client.ask("Hello.")

        assert client.ask("Hello.", idempotency_key=str(error.value).split("'")[-2]).text == "Yes."
    assert len(claude.requests) == 1
