"""FastMCP's code mode, with its default settings, in a bare loop on Claude's SDK.

FastMCP does not read Swagger 2, so it is given toolcrib's definitions of Gitea's operations, and
their replies as text. It has no approvals, and the loop has no system prompt.
"""

import asyncio
import json
import os
import tempfile
from contextlib import contextmanager
from unittest import mock

import anthropic
import fastmcp
from fastmcp.exceptions import ToolError
from fastmcp.experimental.transforms.code_mode import CodeMode
from fastmcp.tools.base import Tool, ToolResult

import toolcrib
from tests.benchmarks.tasks.service import PREFIX
from tests.benchmarks.tasks.tasks import QUERIES
from toolcrib.settings import Settings

_CALL = """\
async def call(name, arguments):
    return json.loads(await call_tool(name, arguments))
"""


def by_execute(task, player):
    """Ask the search for the parameters at once, which saves the call of `get_schema`."""
    shown = ""
    for limit in (5, 15, 50):
        if missing := [each for each in task.operations if f"{PREFIX}{each}\n" not in shown]:
            options = {"detail": "detailed", "limit": limit}
            texts = yield [("search", {"query": QUERIES[each], **options}) for each in missing]
            shown += "".join(texts)
    assert all(f"{PREFIX}{each}\n" in shown for each in task.operations), task.operations
    imports, code = task.code.split("\n", 1)
    [text] = yield [("execute", {"code": f"{imports}\n{_CALL}{code}\nreturn json.dumps(answer)"})]
    return json.loads(text)


class Loop:
    def __init__(self, server, claude):
        self._server = server
        self._claude = anthropic.Anthropic(api_key=claude.api_key, base_url=claude.url)

    def ask(self, message):
        return {"status": "completed", "text": asyncio.run(self._answer(message))}, 0

    async def _answer(self, message):
        messages = [{"role": "user", "content": message}]
        async with fastmcp.Client(self._server) as client:
            tools = [
                {"name": t.name, "description": t.description, "input_schema": t.input_schema}
                for t in await client.list_tools()
            ]
            while True:
                reply = self._claude.messages.create(
                    model=Settings().model, max_tokens=4000, tools=tools, messages=messages
                )
                if reply.stop_reason != "tool_use":
                    return reply.content[-1].text
                uses = [block for block in reply.content if block.type == "tool_use"]
                messages += [
                    {"role": "assistant", "content": [b.to_dict() for b in reply.content]},
                    {"role": "user", "content": [await _result(client, use) for use in uses]},
                ]


async def _result(client, use):
    result = await client.call_tool(use.name, use.input)
    return {"type": "tool_result", "tool_use_id": use.id, "content": result.content[0].text}


@contextmanager
def code_mode(gitea, claude):
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, TOOLCRIB_SECRET_GITEA=gitea.token),
        toolcrib.Client(home=home) as client,
    ):

        class Operation(Tool):
            async def run(self, arguments):
                reply = await asyncio.to_thread(
                    client.call, self.name, arguments, approve=lambda pending: True
                )
                if reply.is_error:
                    raise ToolError(reply.content)
                return ToolResult(content=reply.content)

        client.import_file(gitea.swagger_url, "gitea", auth={"type": "bearer", "secret": "GITEA"})
        server = fastmcp.FastMCP("gitea", transforms=[CodeMode()])
        for tool in client.tools():
            shown = tool.definition()
            description, schema = shown.get("description"), shown["input_schema"]
            server.add_tool(Operation(name=tool.name, description=description, parameters=schema))
        yield Loop(server, claude)
