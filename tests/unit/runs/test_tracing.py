"""Spans as a collector on loopback gets them."""

import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.standin import call, fail, say
from tests.standin.server import Server
from toolcrib import tracing
from toolcrib.operations import direct_call

MCP_SERVER = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("traced")
@server.tool()
def trace(context: Context) -> str:
    return context.request_context.meta["traceparent"]
server.run()
"""


class Collector(Server):
    def __init__(self):
        self.bodies = []
        super().__init__(lambda *request: self.bodies.append(request[-1]) or (200, {}, b""))

    def spans(self):
        tracing.flush()
        requests = map(ExportTraceServiceRequest.FromString, self.bodies)
        scopes = [s for r in requests for each in r.resource_spans for s in each.scope_spans]
        return [span for scope in scopes for span in scope.spans]


@pytest.fixture
def collector(monkeypatch):
    collector = Collector()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    tracing._exporting.cache_clear()
    yield collector
    tracing.flush()
    tracing._exporting.cache_clear()
    collector.stop()


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def names(span, traceparent):
    return traceparent.startswith(f"00-{span.trace_id.hex()}-{span.span_id.hex()}-")


def test_a_run_is_one_trace_across_workers_with_no_content(collector, crib, claude, echo):
    crib.add(echo.tool("pay", properties={"to": {}}))
    echo.replies["/pay"] = lambda _: (400, "private result")
    search = call("search_tools", {"query": "pay private"})
    claude.script(search, fail(529), call("pay", {"to": "private"}), say("A private answer."))
    run = crib.ask("A private message.", user="private", thread_id="private")
    crib.deploy()
    run = crib.approve(run)

    *steps, root = collector.spans()

    chat, search = f"chat {crib.app.settings.model}", "retrieval catalog"
    assert [s.name for s in steps] == [chat, search, chat, chat, "execute_tool pay", chat]
    assert {(s.trace_id, s.parent_span_id) for s in steps} == {(root.trace_id, root.span_id)}
    errors = [attributes(span).get("error.type") for span in steps]
    assert errors == [None, None, "passing", None, "tool_error", None]
    assert (root.name, root.parent_span_id) == ("invoke_agent", b"")
    assert attributes(root)["gen_ai.usage.output_tokens"] == run.usage.output_tokens
    assert attributes(steps[4])["gen_ai.tool.call.id"].startswith("toolu_")
    assert names(steps[4], echo.received[0].headers["traceparent"])
    assert b"private" not in b"".join(collector.bodies)


def test_an_mcp_tool_gets_the_trace(collector, crib):
    target = {"type": "stdio", "command": sys.executable, "args": ["-c", MCP_SERVER]}
    tool = {"name": "trace", "input_schema": {}, "read_only": True}
    crib.add(tool | {"target": target | {"tool": "trace"}})

    reply = crib.do(direct_call.call_tool, "trace", direct_call.CallRequest())
    crib.app.targets.close()

    [span] = collector.spans()
    assert names(span, reply.content)


@pytest.mark.parametrize(
    "variable",
    ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_SAMPLER=always_off"],
)
def test_the_standard_variables_turn_it_off(collector, crib, claude, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    claude.script(say("Hello."))

    assert crib.ask().status == "completed"
    assert collector.spans() == []


def test_with_no_endpoint_a_search_imports_nothing_for_tracing(words_only):
    program = (
        "import sys, toolcrib; toolcrib.Client().search('pay', 'bm25');"
        "assert 'toolcrib.tracing' in sys.modules and 'opentelemetry' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
