"""The SDK's tool runner, with a `Loop` to answer its calls.

By itself the runner runs only the tools that it began with, one at a time, and does not tell them
the call's id. So one method is replaced: the one that makes the answer to a reply.
"""

import inspect
from typing import Any

from toolcrib.catalog.tool import Json
from toolcrib.client.loop import Loop
from toolcrib.client.threads import in_thread
from toolcrib.errors import Invalid


def tool_runner(loop: Loop, claude: Any, params: Json) -> Any:
    if "tools" in params:
        raise Invalid("Give your tools to `Client.loop`, so that no search can reuse their names.")
    # A thread on Anthropic's side cannot gain tools.
    params = {"system": loop.system} | params | {"tools": loop.tools, "thread": False}
    runner = claude.beta.messages.tool_runner(**params)
    last_reply = runner._get_last_message

    def respond(reply: Any) -> Json | None:
        if not reply or reply.stop_reason != "tool_use":
            return None
        content = loop.results([*runner._params["messages"], reply])
        runner.set_messages_params(lambda params: params | {"tools": loop.tools})
        return {"role": "user", "content": content}

    async def respond_async() -> Json | None:
        return await in_thread(respond, await last_reply())

    is_async = inspect.iscoroutinefunction(runner.generate_tool_call_response)
    runner.generate_tool_call_response = (
        respond_async if is_async else lambda: respond(last_reply())
    )
    return runner
