"""The SDK's tool runner, with a `Loop` to answer its calls.

By itself the runner runs only the tools that it began with, one at a time, and does not tell them
the call's id. So one of its public methods is replaced: the one that makes the answer to a reply.
"""

import inspect
from typing import Any, Self

from toolcrib.catalog.tool import Json
from toolcrib.client.loop import Loop
from toolcrib.client.threads import call_back, in_thread
from toolcrib.errors import Invalid


def tool_runner(loop: Loop, claude: Any, params: Json) -> Any:
    if "tools" in params:
        raise Invalid("Give your tools to `Client.loop`, so that no search can reuse their names.")
    # A thread on Anthropic's side cannot gain tools.
    params = {"system": loop.system} | params | {"tools": loop.tools, "thread": False}
    runner = claude.beta.messages.tool_runner(**params)
    wrapper = _AsyncRunner if inspect.iscoroutinefunction(runner.until_done) else _Runner
    return wrapper(runner, loop)


class _Wrapper:
    """Notes each reply or stream that the runner yields, since it has no public way to ask."""

    def __init__(self, runner: Any, loop: Loop) -> None:
        self._runner, self._loop = runner, loop
        self._latest: Any = None
        runner.generate_tool_call_response = self.generate_tool_call_response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def _respond(self) -> Json | None:
        reply = self._latest
        if hasattr(reply, "get_final_message"):
            reply = call_back(reply.get_final_message)
        if not reply or reply.stop_reason != "tool_use":
            return None
        response: Json = {"role": "user"}

        def answer(params: Json) -> Json:
            response["content"] = self._loop.results([*params["messages"], reply])
            return params | {"tools": self._loop.tools}

        self._runner.set_messages_params(answer)
        return response


class _Runner(_Wrapper):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._latest = next(self._runner)
        return self._latest

    def until_done(self) -> Any:
        for _ in self:
            pass
        return self._runner.until_done()

    def generate_tool_call_response(self) -> Json | None:
        return self._respond()


class _AsyncRunner(_Wrapper):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._latest = await anext(self._runner)
        return self._latest

    async def until_done(self) -> Any:
        async for _ in self:
            pass
        return await self._runner.until_done()

    async def generate_tool_call_response(self) -> Json | None:
        return await in_thread(self._respond)
