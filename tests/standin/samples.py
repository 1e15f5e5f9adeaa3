"""Pieces of requests for the stand-in's own tests."""

import anthropic
import httpx2

MODEL = "claude-sonnet-5-6"
MARK = {"cache_control": {"type": "ephemeral"}}
MARK_1H = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
BM25 = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
REGEX = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


def sdk(claude):
    """The real SDK, without a socket."""
    return anthropic.Anthropic(
        api_key=claude.api_key,
        base_url=claude.url,
        max_retries=0,
        timeout=30,
        http_client=httpx2.Client(transport=claude.transport()),
    )


def send(claude, betas=None, **fields):
    """Send the fields as they are, past the SDK's own checks. `anthropic.omit` drops one."""
    message = sdk(claude).messages.create(
        model=MODEL,
        max_tokens=2000,
        messages=[user("Hello.")],
        extra_body=fields,
        extra_headers={"anthropic-beta": betas} if betas else None,
    )
    return message.to_dict(warnings=False)


def tool(name="find", **fields):
    return {"name": name, "input_schema": {"type": "object"}, **fields}


def deferred(name="lend", **fields):
    return tool(name, defer_loading=True, **fields)


def user(*content):
    return _message("user", content)


def assistant(*content):
    return _message("assistant", content)


def system(*content):
    return _message("system", content)


def text(value="Hello.", **fields):
    return {"type": "text", "text": value, **fields}


def use(call_id="a", name="find"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def result(call_id="a", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, **fields}


def reference(name="lend"):
    return {"type": "tool_reference", "tool_name": name}


def _message(role, content):
    return {"role": role, "content": [text(b) if isinstance(b, str) else b for b in content]}
