"""Replies that are streams of server-sent events."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from toolcrib.bootstrap import App
from toolcrib.errors import ToolcribError
from toolcrib.runs.follower import Follower

MEDIA_TYPE = "text/event-stream"
# Proxies drop a connection that is silent for long, some of them after 30 s.
_KEEP_ALIVE_S = 10


def is_wanted(request: Request) -> bool:
    return MEDIA_TYPE in request.headers.get("accept", "").lower()


def response(chunks: AsyncGenerator[str]) -> Response:
    """Send the chunks. An empty one only gives the chance to keep the connection alive."""

    async def body() -> AsyncGenerator[str]:
        sent_at = None
        async with aclosing(chunks):
            async for chunk in chunks:
                if chunk or sent_at is None or time.monotonic() > sent_at + _KEEP_ALIVE_S:
                    yield chunk or ":\n\n"
                    sent_at = time.monotonic()

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(body(), media_type=MEDIA_TYPE, headers=headers)


async def run_events(app: App, request: Request) -> Response:
    """Stream a run's events. A reader whose stream ends before `settled` asks again."""
    cursor = request.headers.get("last-event-id") or request.query_params.get("cursor")
    run_id = request.path_params["id"]
    follower = await run_in_threadpool(app.follow, request.state.caller, run_id, cursor)
    return response(_frames(app, follower))


async def _frames(app: App, follower: Follower) -> AsyncGenerator[str]:
    until = time.monotonic() + app.longest_reply_s
    async with aclosing(follower.async_batches()) as batches:
        try:
            async for batch in batches:
                yield "".join(
                    f"id: {event.cursor}\nevent: {event.type}\n"
                    f"data: {event.model_dump_json(exclude_none=True)}\n\n"
                    for event in batch
                )
                # A gateway that buffers passes nothing on until the reply ends.
                if (batch and app.buffers_replies) or time.monotonic() > until:
                    return
        except ToolcribError:
            return  # If the error lasts, the reader's next request gets it, with its status.
