"""Calls to AWS through the real SDKs, against a loopback server in AWS's place."""

import base64
import json
import threading

import pytest

from tests.standin.server import Server
from toolcrib.backends.aws.clients import client
from toolcrib.backends.aws.cloud import AwsCloud
from toolcrib.backends.aws.words import OpenSearchWords
from toolcrib.bootstrap import AwsApp
from toolcrib.errors import Invalid, Unavailable
from toolcrib.settings import AwsSettings


@pytest.fixture
def aws(monkeypatch):
    def answer(method, path, headers, body):
        server.requests.append((headers, body))
        return server.reply()

    server = Server(answer)
    server.requests, server.reply = [], lambda: (200, {}, b"{}")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    client.cache_clear()
    yield server
    client.cache_clear()
    server.stop()


@pytest.fixture
def forgetful():
    """Answers once on each connection, and drops it only when it is used again."""
    connection = threading.local()

    def answer(*request):
        if vars(connection).setdefault("used", False):
            raise ConnectionResetError
        connection.used = True
        return 200, {"content-type": "application/json"}, b'{"hits": {"hits": []}}'

    server = Server(answer)
    yield server
    server.stop()


def test_a_function_is_invoked_in_its_own_region_and_its_failure_is_seen(aws):
    aws.reply = lambda: (200, {"x-amz-function-error": "Unhandled"}, b"oops")
    function = "arn:aws:lambda:eu-west-1:123456789012:function:f"

    assert AwsCloud().invoke(function, b"{}", 5, {"user": "zoë"}) == (b"oops", True)
    [(headers, _)] = aws.requests
    assert "/eu-west-1/lambda/" in headers["authorization"]
    assert json.loads(base64.b64decode(headers["x-amz-client-context"])) == {
        "custom": {"user": "zoë"}
    }


def test_a_slow_function_is_invoked_once_and_its_outcome_is_unknown(aws):
    over = threading.Event()
    aws.reply = lambda: over.wait(10) and (200, {}, b"late")

    with pytest.raises(Unavailable, match="unknown"):
        AwsCloud().invoke("f", b"{}", 0.3, {})

    over.set()
    assert len(aws.requests) == 1


@pytest.mark.parametrize(("status", "cause"), [(429, "Cannot invoke"), (500, "outcome is unknown")])
def test_a_failed_invocation_is_not_repeated(aws, status, cause):
    aws.reply = lambda: (status, {}, b"{}")

    with pytest.raises(Unavailable, match=cause):
        AwsCloud().invoke("f", b"{}", 5, {})

    assert len(aws.requests) == 1


def test_an_invocation_is_not_lost_to_a_connection_that_died_while_idle(forgetful, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", forgetful.url)

    for _ in range(2):
        assert AwsCloud().invoke("f", b"{}", 5, {})[1] is False


def test_nor_is_a_search(forgetful):
    words = OpenSearchWords(forgetful.url, "toolcrib")

    for _ in range(2):
        assert words.search("a1", {"refund": 1}, [], 5) == {}


def test_claude_platform_on_aws_gets_a_signed_request_and_no_key(aws, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AWS_BASE_URL", aws.url)
    required = {name: "x" for name, f in AwsSettings.model_fields.items() if f.is_required()}
    app = AwsApp(AwsSettings(**required, claude_workspace_id="wrkspc_1"))

    app.claude_client().post("/v1/messages", content=b"{}", cast_to=object)

    [(headers, _)] = aws.requests
    assert "/us-east-1/aws-external-anthropic/aws4_request" in headers["authorization"]
    assert (headers["anthropic-workspace-id"], headers.get("x-api-key")) == ("wrkspc_1", None)


def test_a_fifo_queue_gets_ids_that_it_accepts_whatever_the_thread_is_called(aws):
    for queue in ("replies", "replies.fifo"):
        AwsCloud().send_message(f"{aws.url}/1/{queue}", "{}", "msg_1", "a thread, née " * 20)

    plain, fifo = (json.loads(body) for _, body in aws.requests)
    assert "MessageDeduplicationId" not in plain
    assert fifo["MessageGroupId"].isalnum()
    assert len(fifo["MessageGroupId"]) <= 128
    assert fifo["MessageDeduplicationId"]


def test_a_run_too_large_for_sqs_is_given_up_with_the_cause(aws):
    with pytest.raises(Invalid, match="1 MiB"):
        AwsCloud().send_message(f"{aws.url}/1/q", "x" * 2**20, "msg_1", "t")


def test_an_event_that_is_refused_inside_a_200_is_a_failure(aws):
    refusal = {"FailedEntryCount": 1, "Entries": [{"ErrorCode": "ThrottlingException"}]}
    aws.reply = lambda: (200, {}, json.dumps(refusal).encode())

    with pytest.raises(Unavailable, match="ThrottlingException"):
        AwsCloud().put_event("bus", "Run completed", "{}")
