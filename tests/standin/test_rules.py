"""Each request that the API is known to refuse, and each odd one that it is known to take."""

import base64
import struct

import anthropic
import httpx2
import pytest

from tests.standin import Rejected, Standin, check_tool, envelope, say
from tests.standin.samples import (
    BM25,
    MARK,
    MARK_1H,
    assistant,
    deferred,
    reference,
    result,
    send,
    system,
    text,
    tool,
    use,
    user,
)
from tests.standin.shapes import fields
from tests.standin.tools import ComputerToolsetConfigsParam

HAIKU, OLD = "claude-haiku-4-5", "claude-opus-4-1"
HELLO = user("Hello.")
BUDGET = {"type": "enabled", "budget_tokens": 1024}
COMPUTER = {"type": "computer_toolset_20260801"}
MEMBERS = list(fields(ComputerToolsetConfigsParam))
WAIT = {"type": "wait_20261101", "name": "wait"}
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "crm"}
MCP = {
    "betas": "mcp-client-2025-11-20",
    "mcp_servers": [{"type": "url", "name": "crm", "url": "https://crm.example.com/mcp"}],
}
SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": BM25["name"], "input": {}}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "x"}}


def schema(**keywords):
    return tool(input_schema={"type": "object", **keywords})


def strict(count, each, required=False):
    properties = {f"p{n}": each for n in range(count)}
    return {**schema(properties=properties, required=[*properties] * required), "strict": True}


def chat(*messages, **more):
    return {"messages": [HELLO, *messages], **more}


def answered(*blocks, **more):
    return chat(assistant(use()), user(*blocks), **more)


def image(data):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def png(width, height):
    return image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height))


BAD_TOOLS = {
    "cache marker on a deferred tool": (deferred(**MARK), "cannot use prompt caching"),
    "dotted name": (tool("a.b"), "tools.0.custom.name: String should match pattern"),
    "name ending in a newline": (tool("a\n"), "String should match pattern"),
    "long name": (tool("a" * 129), "{1,128}"),
    "no schema": ({"name": "a"}, "input_schema: Field required"),
    "schema without a type": (tool(input_schema={}), "input_schema.type: Field required"),
    "array schema": (schema(type="array"), "Input should be 'object'"),
    **{
        f"{key} at the root": (schema(**{key: [{}]}), "at the top level")
        for key in ("oneOf", "anyOf", "allOf")
    },
    "draft 4 schema": (schema(properties={"n": {"exclusiveMinimum": True}}), "draft 2020-12"),
    "illegal property key": (schema(properties={"tags[]": {}}), "Property keys should match"),
    "long key when deferred": (
        {**schema(properties={"k" * 65: {}}), "defer_loading": True},
        "Property keys should match",
    ),
    "failing example": ({**schema(required=["a"]), "input_examples": [{}]}, "input_examples.0"),
    "strict with its own keyword": ({**schema(nullable=True), "strict": True}, "'nullable'"),
    "unknown tool field": (tool(title="A"), "tools.0.custom.title: Extra inputs"),
    "null description": (tool(description=None), "description: Input should be a valid string"),
    "unknown tool type": ({"type": "function"}, "Input tag 'function'"),
    "renamed server tool": ({**BM25, "name": "find"}, "Input should be 'tool_search_tool_bm25'"),
    "deferred toolset entry": ({**COMPUTER, "defer_loading": True}, "Extra inputs"),
    "members that differ": ({**COMPUTER, "configs": {"key": {"defer_loading": True}}}, "agree"),
    "unknown member": ({**COMPUTER, "configs": {"fly": {}}}, "configs.fly: Extra inputs"),
    "no member enabled": (
        {**COMPUTER, "configs": {member: {"enabled": False} for member in MEMBERS}},
        "At least one member",
    ),
}

BAD = {
    **{name: ({"tools": [bad, tool("z")]}, message) for name, (bad, message) in BAD_TOOLS.items()},
    "every tool deferred": ({"tools": [deferred()]}, "All tools cannot be deferred"),
    "every member deferred": (
        {"tools": [{**COMPUTER, "configs": {m: {"defer_loading": True} for m in MEMBERS}}]},
        "All tools cannot be deferred",
    ),
    "reference to no tool": (answered(result(content=[reference()])), "'lend' not found"),
    "reference beside text": (
        answered(result(content=[reference(), text()]), tools=[tool(), deferred()]),
        "cannot be mixed with other content",
    ),
    "two tools with one name": ({"tools": [tool(), deferred("find")]}, "must be unique"),
    "21 strict tools": (
        {"model": HAIKU, "tools": [tool(f"t{n}", strict=True) for n in range(21)]},
        "strict tools (21)",
    ),
    "257 strict tools": ({"tools": [tool(f"t{n}", strict=True) for n in range(257)]}, "(257)"),
    "25 optional parameters": ({"model": HAIKU, "tools": [strict(25, {})]}, "optional"),
    "17 unions": (
        {"model": HAIKU, "tools": [strict(17, {"type": ["string", "null"]}, required=True)]},
        "union types",
    ),
    "call without a result": (answered("Go on."), "immediately after: a"),
    "one result for two calls": (
        chat(assistant(use(), use("b")), user(result())),
        "immediately after: b",
    ),
    "text before a result": (answered("Here.", result()), "immediately after: a"),
    "result without a call": (answered(result(), result("b")), "`tool_result` blocks: b"),
    "result given twice": (answered(result(), result()), "single result"),
    "result for a server call": (
        chat(assistant(SERVER_CALL), user(result("srvtoolu_1")), tools=[BM25]),
        "unexpected `tool_use_id`",
    ),
    "repeated call id": (chat(*[assistant(use()), user(result())] * 2), "ids must be unique"),
    "illegal call id": (chat(assistant(use("a:1")), user(result("a:1"))), "should match pattern"),
    "call without input": (
        chat(assistant({"type": "tool_use", "id": "a", "name": "find"}), user(result())),
        "messages.1.content.0.tool_use.input: Field required",
    ),
    "result with an empty list": (answered(result(content=[])), "at least 1 item"),
    "empty error": (answered(result(is_error=True, content="")), "cannot be empty"),
    "error with an image": (answered(result(is_error=True, content=[png(1, 1)])), "type `text`"),
    "empty text": (chat(user("")), "must be non-empty"),
    "blank text": ({"messages": [{"role": "user", "content": " \n"}]}, "non-whitespace"),
    "blank text in a result": (answered(result(content=[text(" ")])), "non-whitespace"),
    "empty system block": ({"system": [text("", **MARK)]}, "must be non-empty"),
    "empty message": (chat(assistant(), HELLO), "messages.1: all messages must have non-empty"),
    "no messages": ({"messages": []}, "at least one message"),
    "prefill": (chat(assistant("Well,")), "does not support assistant message prefill"),
    "thinking off": ({"thinking": {"type": "disabled"}}, '"thinking.type.disabled" is not'),
    "adaptive on 4.5": ({"model": HAIKU, "thinking": {"type": "adaptive"}}, "adaptive thinking"),
    "budget without a thinking block": (
        answered(result(), model=HAIKU, thinking=BUDGET),
        "must start with a thinking block",
    ),
    "small budget": ({"model": HAIKU, "thinking": {**BUDGET, "budget_tokens": 1023}}, "1024"),
    "budget of all tokens": ({"model": HAIKU, "thinking": BUDGET, "max_tokens": 1024}, "greater"),
    "forced tool": ({"tools": [tool()], "tool_choice": {"type": "any"}}, "are not supported"),
    "forced tool with a budget": (
        {"model": HAIKU, "thinking": BUDGET, "tools": [tool()], "tool_choice": {"type": "any"}},
        "forces tool use",
    ),
    **{key: ({key: 1}, f"{key}: Extra inputs") for key in ("temperature", "top_p", "top_k")},
    "five breakpoints": ({"system": [text(**MARK)] * 5}, "may be provided. Found 5."),
    "four and a top-level one": ({"system": [text(**MARK)] * 4, **MARK}, "Found 5."),
    "1h after 5m": ({"system": [text(**MARK), text(**MARK_1H)]}, "must not come after"),
    "top-level ttl unlike the last": (chat(user(text(**MARK_1H)), **MARK), "ttl differs"),
    "unknown block field": (chat(user(text(note=1))), "text.note: Extra inputs"),
    "unknown block type": (chat(user({"type": "novel"})), "Input tag 'novel'"),
    "beta field without a header": ({"context_management": {}}, "Extra inputs"),
    "beta field with another header": (
        {"context_management": {}, "betas": MCP["betas"]},
        "context_management: Extra inputs",
    ),
    "status with is_error": (answered(result(status="completed", is_error=False)), "together"),
    "running without wait": (answered(result(status="running")), "wait_20261101"),
    "no max_tokens": ({"max_tokens": anthropic.omit}, "max_tokens: Field required"),
    "max_tokens over the cap": ({"model": HAIKU, "max_tokens": 64_001}, "64001 > 64000"),
    "beyond the window": ({"model": HAIKU, "system": "word" * 200_000}, "prompt is too long"),
    "toolset without a server": ({**MCP, "mcp_servers": [], "tools": [TOOLSET]}, "is not in"),
    "server without a toolset": (MCP, "has no mcp_toolset"),
    "server with two toolsets": ({**MCP, "tools": [TOOLSET, TOOLSET]}, "must be unique"),
    "deferred mcp entry": ({**MCP, "tools": [{**TOOLSET, "defer_loading": True}]}, "Extra inputs"),
    "search on an old model": (
        {"model": OLD, "tools": [BM25]},
        f"'{OLD}' does not support tool types: {BM25['type']}.",
    ),
    "reference on an old model": (
        answered(result(content=[reference("find")]), model=OLD, tools=[tool()]),
        "does not support tool types: tool_reference",
    ),
    "system message first": ({"messages": [system("Be brief.")]}, "must follow a `user` turn"),
    "system message before a user": (chat(system("Be brief."), HELLO), "must come last"),
    "text while a server call waits": (
        chat(assistant(SERVER_CALL, use()), user(result(), "Also."), tools=[BM25]),
        "without a corresponding tool_search_tool_bm25_tool_result block",
    ),
    "waiting server tool undeclared": (
        chat(assistant(SERVER_CALL, use()), user(result())),
        "without a corresponding",
    ),
    "document from the assistant": (chat(assistant(DOCUMENT), HELLO), "`document` blocks"),
    "citations from the user": (
        chat(
            user(
                text(
                    citations=[
                        {
                            "type": "web_search_result_location",
                            **dict.fromkeys(["cited_text", "encrypted_index", "title", "url"], "x"),
                        }
                    ]
                )
            )
        ),
        "`citations` can only",
    ),
    **{
        f"wide {kind}": (chat(user(picture)), "8000 pixels")
        for kind, picture in {
            "PNG": png(8001, 1),
            "GIF": image(b"GIF89a" + struct.pack("<HH", 8001, 1)),
            "JPEG": image(b"\xff\xd8\xff\xe0\0\2\xff\xc0\0\x11\x08" + struct.pack(">HH", 1, 8001)),
            "WebP": image(b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + struct.pack("<I", 8000) + bytes(2)),
        }.items()
    },
}

# Built on demand, since each takes megabytes.
TOO_LARGE = {
    "10,001 deferred tools": (
        lambda: {"tools": [tool(), *(deferred(f"t{n}") for n in range(10_001))]},
        "At most 10000",
        "available_tools_limit_exceeded",
    ),
    "4 MiB of tool text": (
        lambda: {"tools": [tool(description="x" * 4 * 2**20)]},
        "4 MiB",
        "available_tools_limit_exceeded",
    ),
    "100,001 messages": (
        lambda: {"messages": [{"role": "user", "content": "x"}] * 100_001},
        "at most 100000",
        None,
    ),
    "too many JSON values": (
        lambda: {"tools": [schema(default=[0] * envelope.MAX_JSON_VALUES)]},
        "JSON values",
        "request_json_values_limit_exceeded",
    ),
    "image over 10 MB": (lambda: chat(user(image(bytes(8 * 2**20)))), "10 MB", None),
}

GOOD = {
    "client-made ids": chat(assistant(use("loc_search_1")), user(result("loc_search_1"))),
    "past call to an absent tool": answered(result(content="Done."), tools=[tool("other")]),
    "consecutive messages of one role": chat(
        HELLO, assistant("Wait."), assistant(use(), use("b")), user(result()), user(result("b"))
    ),
    "reference beside another result and text": chat(
        assistant(use(), use("b")),
        user(result(content=[reference()]), result("b", content="Done."), "Go on."),
        tools=[tool(), deferred()],
    ),
    "reference to a loaded tool": answered(result(content=[reference("find")]), tools=[tool()]),
    "name of 128 characters": {"tools": [tool("a" * 128)]},
    "nested combinator and odd nested key": {
        "tools": [schema(properties={"a.b": {"anyOf": [{"properties": {"c[]": {}}}]}})]
    },
    "passing example": {"tools": [{**schema(required=["a"]), "input_examples": [{"a": 1}]}]},
    "25 optional parameters on 5.6": {"tools": [strict(25, {})]},
    "no tools chosen": {"tools": [tool()], "tool_choice": {"type": "none"}},
    "forced tool on Haiku": {"model": HAIKU, "tools": [tool()], "tool_choice": {"type": "any"}},
    "prefill on 4.5": chat(assistant("Well,"), model=HAIKU),
    "budget after a finished turn": chat(assistant("Hi."), HELLO, model=HAIKU, thinking=BUDGET),
    "four breakpoints, 1h first": {"system": [text(**MARK_1H), text(**MARK), text(**MARK)], **MARK},
    "beta field with its header": {
        "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
        "betas": "context-management-2025-06-27",
    },
    "later result of a running call": chat(
        assistant(use()),
        user(result(status="running")),
        assistant(use("w", "wait")),
        user(result("w"), result(status="completed")),
        tools=[tool(), WAIT],
    ),
    "toolsets and server tools": {
        **MCP,
        "tools": [
            COMPUTER,
            {"type": "browser_toolset_20260801"},
            {"type": "web_search_20260318", "name": "web_search", "allowed_domains": ["a.example"]},
            {**TOOLSET, "default_config": {"defer_loading": True}},
        ],
    },
    "system message after a user": chat(system("Be brief.")),
    "results alone while a server call waits": chat(
        assistant(SERVER_CALL, use()), user(result()), tools=[BM25]
    ),
    "image and document in a result": answered(result(content=[png(8000, 8000), DOCUMENT])),
    "plain tools on an old model": answered(result(), model=OLD, tools=[tool()]),
}


@pytest.fixture
def claude():
    claude = Standin()
    claude.script(say("Yes."))
    return claude


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_is_refused_and_takes_no_step(claude, case):
    request, message = BAD[case]

    with pytest.raises(anthropic.BadRequestError) as caught:
        send(claude, **request)

    assert caught.value.type == "invalid_request_error"
    assert claude.rejected == [caught.value.body["error"]["message"]]
    assert message in claude.rejected[0]
    assert claude.requests == []
    assert send(claude)["content"][-1]["text"] == "Yes."


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_request_past_a_limit_is_refused(claude, case):
    build, message, code = TOO_LARGE[case]

    with pytest.raises(anthropic.BadRequestError, match=message) as caught:
        send(claude, **build())

    assert caught.value.error_code == code


@pytest.mark.parametrize("case", GOOD)
def test_a_good_request_is_answered(claude, case):
    assert send(claude, **GOOD[case])["content"][-1]["text"] == "Yes."
    assert claude.rejected == []


@pytest.mark.parametrize("case", BAD_TOOLS)
def test_check_tool_refuses_what_a_request_would(case):
    definition, message = BAD_TOOLS[case]

    with pytest.raises(Rejected) as caught:
        check_tool(definition)

    assert message in str(caught.value)


def test_check_tool_takes_a_deferred_tool_or_a_toolset_alone_but_only_json():
    for definition in (deferred(), BM25, COMPUTER, TOOLSET):
        check_tool(definition)
    for definition in (schema(default=float("nan")), tool(description="\ud800")):
        with pytest.raises(Rejected, match="not valid JSON"):
            check_tool(definition)


def test_an_unknown_model_is_not_found(claude):
    with pytest.raises(anthropic.NotFoundError):
        send(claude, model="claude-2.1")


def test_the_context_window_can_be_made_small():
    with pytest.raises(anthropic.BadRequestError, match=r"too long: \d+ tokens > 100 maximum"):
        send(Standin(context_window=100), system="word" * 100)


BODY = b'{"model":"claude-opus-5","max_tokens":9,"messages":[{"role":"user","content":"Hi"}]}'
KEY, VERSION = {"x-api-key": "standin-key"}, {"anthropic-version": "2026-10-21"}


@pytest.mark.parametrize(
    ("headers", "build", "status", "kind"),
    [
        (KEY | VERSION, lambda: BODY, 200, None),
        (VERSION, lambda: BODY, 401, "authentication_error"),
        ({"authorization": "Bearer other"} | VERSION, lambda: BODY, 401, "authentication_error"),
        (KEY, lambda: BODY, 400, "invalid_request_error"),
        (KEY | {"anthropic-version": "2020-01-01"}, lambda: BODY, 400, "invalid_request_error"),
        (KEY | VERSION, lambda: BODY[:-1], 400, "invalid_request_error"),
        (KEY | VERSION, lambda: BODY.replace(b"Hi", rb"\ud800"), 400, "invalid_request_error"),
        (KEY | VERSION, lambda: bytes(32_000_001), 413, "request_too_large"),
    ],
)
def test_the_key_version_size_and_json_are_checked(claude, headers, build, status, kind):
    with httpx2.Client(transport=claude.transport()) as http:
        response = http.post(f"{claude.url}/v1/messages", headers=headers, content=build())

    assert response.status_code == status
    assert response.json().get("error", {}).get("type") == kind
    assert response.headers["request-id"].startswith("req_")
