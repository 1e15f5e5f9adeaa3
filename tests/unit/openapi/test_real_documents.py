"""Published API descriptions, as they are."""

import functools
import json

import pytest

from toolcrib.formats.documents import read
from toolcrib.formats.openapi.schemas import MAX_SCHEMA_BYTES

from .documents import tools
from .judge import example, faults, unreadable

OPERATIONS = {
    "slack.json.gz": 174,
    "petstore.yaml": 19,
    "twilio.json.gz": 197,
    "stripe.yaml.gz": 468,
    "discord.json.gz": 242,
    "openai.yaml.gz": 288,
    "tictactoe.yaml": 3,
    "openfga.json": 24,
}
SAMPLE = 30
# The document gives each an empty `enum`, so by its letter no request is valid.
UNSATISFIABLE = ("get_guild_join_requests", "action_guild_join_request")
BASE_URL = "http://127.0.0.1:9"


@pytest.fixture(scope="module")
def load(shared):
    @functools.cache
    def load(name):
        document = read(str(shared / "openapi" / name))
        return document, tools(document, BASE_URL)

    return load


@pytest.mark.parametrize(("name", "count"), OPERATIONS.items())
def test_every_operation_becomes_a_tool_that_claude_accepts(load, name, count):
    _, found = load(name)

    assert len(found) == count
    assert max(len(json.dumps(tool.input_schema)) for tool in found.values()) <= MAX_SCHEMA_BYTES


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_independent_validator_accepts_the_requests(load, send, stub, name):
    document, found = load(name)
    calls = []
    for path, item in document["paths"].items():
        for method in item.keys() & {"get", "post", "put", "patch", "delete"}:
            tool, left_out = found.get(item[method]["operationId"]), unreadable(item[method])
            if tool and left_out is not None and tool.name not in UNSATISFIABLE:
                required = set(tool.input_schema.get("required", ()))
                calls += [] if left_out & required else [(path, method, tool, left_out)]
    calls.sort(key=lambda call: call[:2])

    sample = calls[:: max(1, len(calls) // SAMPLE)]
    for path, method, tool, left_out in sample:
        url = tool.target.url.replace(BASE_URL, stub.url)
        tool = tool.model_copy(update={"target": tool.target.model_copy(update={"url": url})})
        # Made-up values cannot fill what was cut, so large tools get only what they require.
        arguments = example(tool.input_schema, len(json.dumps(tool.input_schema)) < 6_000)
        seen = send(tool, {k: v for k, v in arguments.items() if k not in left_out})

        assert faults(document, stub.url, path, method, seen) == [], tool.name
    assert len(sample) >= min(SAMPLE, OPERATIONS[name])


@pytest.mark.parametrize(
    ("name", "path", "method"),
    [("petstore.yaml", "/pet", "post"), ("slack.json.gz", "/chat.postMessage", "post")],
)
def test_the_validator_notices_a_missing_body(load, send, stub, name, path, method):
    document, _ = load(name)
    tool = tools({**document, "paths": {path: {method: document["paths"][path][method]}}}, stub.url)
    (tool,) = tool.values()
    seen = send(tool, example(tool.input_schema, False))
    assert faults(document, stub.url, path, method, seen) == []

    seen.body = b"{}".ljust(len(seen.body))
    assert faults(document, stub.url, path, method, seen)


def test_stripe_gets_nested_forms_in_brackets(load, send, stub):
    document, _ = load("stripe.yaml.gz")
    paths = {"/v1/subscriptions": document["paths"]["/v1/subscriptions"]}
    tool = tools({**document, "paths": paths}, stub.url)["PostSubscriptions"]
    items = [{"price": "p", "metadata": {"k": "v"}}]

    assert send(tool, {"customer": "c", "items": items, "expand": ["a"]}).form == [
        *[("customer", "c"), ("items[0][price]", "p")],
        *[("items[0][metadata][k]", "v"), ("expand[0]", "a")],
    ]


def test_slacks_gets_that_act_need_approval_and_its_token_is_no_argument(load):
    _, found = load("slack.json.gz")

    for name in ("auth_revoke", "apps_uninstall", "files_remote_share", "views_open"):
        assert found[name].target.method == "GET" and found[name].requires_approval
    for name in ("users_list", "conversations_history", "files_remote_info", "auth_test"):
        assert not found[name].requires_approval
    assert not any("token" in tool.input_schema["properties"] for tool in found.values())
