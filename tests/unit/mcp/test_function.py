import json

import pytest

from toolcrib.catalog.tool import Tool
from toolcrib.targets.function import invoke
from toolcrib.targets.result import CallContext, ToolResult


class Function:
    def __init__(self, reply, failed=False):
        self.answer, self.calls = (reply, failed), []

    def invoke(self, function, payload, timeout_s, context):
        self.calls.append((function, json.loads(payload), context))
        return self.answer


def call(function, **fields):
    target = {"type": "lambda", "function": "refund"}
    tool = Tool(name="refund", input_schema={}, target=target, **fields)
    return invoke(function, tool, {"id": 7}, CallContext("key-1", "ada", "bot"), 5)


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        (b'"done"', "done"),
        (b'{"city": "K\\u00f6ln"}', '{"city": "Köln"}'),
        (b"null", "(no output)"),
        (b"", "(no output)"),
        (b"0", "0"),
        (b"plain", "plain"),
    ],
)
def test_the_arguments_are_the_event_and_the_return_value_is_the_result(reply, content):
    function = Function(reply)
    assert call(function) == ToolResult(content=content)
    assert function.calls == [("refund", {"id": 7}, {"idempotency_key": "key-1", "user": "ada"})]


def test_a_functions_error_is_an_error_result_without_its_stack():
    error = {"errorType": "KeyError", "errorMessage": "'id'", "stackTrace": ["/var/task/app.py"]}
    function = Function(json.dumps(error).encode(), failed=True)
    assert call(function, read_only=True) == ToolResult.error(
        "The function failed: KeyError: 'id'."
    )
    assert "outcome is unknown" in call(function).content
