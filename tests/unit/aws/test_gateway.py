"""The API behind Mangum, with the event that API Gateway sends."""

import json
import re
from pathlib import Path

import pytest

from tests.standin import say
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.api.app import create_api
from toolcrib.lambdas.gateway import gateway
from toolcrib.operations.runs import start_run
from toolcrib.runs.models import RunRequest

ROOT = Path(__file__).parents[3]
EVENT = (ROOT / "events/api.json").read_text()


@pytest.mark.parametrize("path", ["/api/v1/search", "/v1/search"], ids=["stage", "own-domain"])
def test_a_warm_function_answers_again_and_again(app, path):
    _, key = app.keys.create(Caller(name="bot", role="search"))
    event = json.loads(EVENT.replace("KEY", key))
    event["requestContext"]["path"] = path
    handle = gateway(create_api(app))

    for _ in range(3):
        assert json.loads(handle(event, None)["body"])["tools"] == []


def test_a_problem_document_leaves_as_text(app):
    reply = gateway(create_api(app))(json.loads(EVENT), None)

    assert (reply["statusCode"], reply["isBase64Encoded"]) == (401, False)
    assert "not valid" in json.loads(reply["body"])["detail"]


def test_the_template_routes_every_method_of_the_api(app):
    routed = re.findall(r'"/{proxy\+}", Method: (\w+)', (ROOT / "template.yaml").read_text())

    paths = create_api(app).openapi()["paths"].values()

    assert {method.upper() for path in paths for method in path} <= set(routed)


def test_a_stream_leaves_as_one_reply(words_only, claude, app):
    _, key = app.keys.create(Caller(name="bot", role="admin"))
    claude.script(say("Hi."))
    run = start_run(app, LOCAL, RunRequest(message="Hello."))
    event = json.loads(EVENT.replace("KEY", key))
    event |= {"httpMethod": "GET", "path": f"/v1/runs/{run.id}/events", "body": None}
    event["headers"]["Accept"] = "text/event-stream"

    reply = gateway(create_api(app))(event, None)

    assert (reply["statusCode"], reply["isBase64Encoded"]) == (200, False)
    assert "event: text_delta" in reply["body"]
