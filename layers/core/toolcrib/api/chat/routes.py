"""The routes, and their replies in OpenAI's forms."""

import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from anyio import CancelScope
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from toolcrib.access.caller import Caller
from toolcrib.api import sse
from toolcrib.api.chat.request import ChatRequest
from toolcrib.api.chat.turn import Origin, RunFailed, Turn
from toolcrib.api.problems import openai_error
from toolcrib.api.routes import authenticate
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json
from toolcrib.claude.usage import Usage
from toolcrib.errors import Invalid, ToolcribError, explain
from toolcrib.runs.agents import DEFAULT

_RUN_FAILED = 502


def routes(app: App) -> APIRouter:
    # OpenAI publishes the description of these.
    router = APIRouter(include_in_schema=False)

    def caller_of(request: Request) -> Caller:
        caller = authenticate(app, request)
        caller.require("agent")
        return caller

    @router.get("/v1/models")
    def list_models(request: Request) -> Response:
        names = [DEFAULT, *(agent.name for agent in app.agents.usable_by(caller_of(request)))]
        return JSONResponse({"object": "list", "data": list(map(_model, names))})

    @router.get("/v1/models/{name}")
    def get_model(request: Request, name: str) -> Response:
        caller = caller_of(request)
        if name != DEFAULT:
            app.agents.for_caller(name, caller)
        return JSONResponse(_model(name))

    @router.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        caller = await run_in_threadpool(caller_of, request)
        if "idempotency-key" in request.headers:
            raise Invalid("This route does not take the header Idempotency-Key.")
        said = (request.headers.get(f"x-toolcrib-{name}") for name in ("user", "chat", "task"))
        origin = Origin(*(value or None for value in said))
        try:
            chat = await run_in_threadpool(ChatRequest.model_validate_json, await request.body())
            turn = await run_in_threadpool(Turn, app, caller, chat, origin)
        except ValidationError as exc:
            raise Invalid(explain(exc.errors())) from None
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": chat.model,
        }
        if chat.stream:
            response = sse.response(_chunks(turn, head, chat.stream_options.include_usage))
        else:
            response = await _whole(turn, head)
        response.headers["X-Toolcrib-Run"] = turn.run.id
        return response

    return router


async def _whole(turn: Turn, head: Json) -> Response:
    try:
        content = "".join([piece async for piece in turn.reply()])
    except (RunFailed, ToolcribError) as exc:
        # The SDKs would send it again, and so start another run.
        no_retry = {"X-Should-Retry": "false"}
        return JSONResponse(openai_error(_RUN_FAILED, str(exc)), _RUN_FAILED, no_retry)
    message = {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    fields = {"object": "chat.completion", "choices": [choice], "usage": _usage(turn.usage)}
    return JSONResponse(head | fields)


async def _chunks(turn: Turn, head: Json, with_usage: bool) -> AsyncGenerator[str]:
    head = head | {"object": "chat.completion.chunk"}

    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _data(head | {"choices": [choice]})

    is_read = False
    try:
        yield chunk({"role": "assistant", "content": ""})
        async with aclosing(turn.reply()) as pieces:
            async for piece in pieces:
                yield chunk({"content": piece}) if piece else ""
        is_read = True
    except (RunFailed, ToolcribError) as exc:
        yield _data(openai_error(_RUN_FAILED, str(exc)))
        return
    finally:
        # A front end's Stop button hangs up.
        if not is_read:
            with CancelScope(shield=True):
                await run_in_threadpool(turn.stop)
    yield chunk({}, "stop")
    if with_usage:
        yield _data(head | {"choices": [], "usage": _usage(turn.usage)})
    yield "data: [DONE]\n\n"


def _data(value: Json) -> str:
    return f"data: {to_json(value).decode()}\n\n"


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "toolcrib"}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.tokens - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_input_tokens},
    }
