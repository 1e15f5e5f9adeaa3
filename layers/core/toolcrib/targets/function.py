"""A Lambda function as a tool. The arguments are its event, and what it returns is the result."""

import json

from toolcrib.catalog.target import LambdaTarget
from toolcrib.catalog.tool import Json, Tool
from toolcrib.ports import Cloud
from toolcrib.targets.result import CallContext, ToolResult, doubt


def invoke(
    cloud: Cloud, tool: Tool, arguments: Json, context: CallContext, timeout_s: float
) -> ToolResult:
    assert isinstance(tool.target, LambdaTarget)
    event = json.dumps(arguments).encode()
    reply, failed = cloud.invoke(tool.target.function, event, timeout_s, context.fields())
    text = reply.decode(errors="replace")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    if failed:
        cause = _cause(value).strip().rstrip(".") or "no reason given"
        return ToolResult.error(f"The function failed: {cause}.{doubt(tool)}")
    if not isinstance(value, str):
        # Python's runtime escapes all but ASCII, which would cost Claude several tokens a letter.
        value = "" if value is None else json.dumps(value, ensure_ascii=False)
    return ToolResult(content=value.encode(errors="replace").decode().strip() or "(no output)")


def _cause(error: object) -> str:
    """The stack trace stays in the function's own log."""
    if isinstance(error, dict):
        return ": ".join(str(error[key]) for key in ("errorType", "errorMessage") if error.get(key))
    return str(error)
