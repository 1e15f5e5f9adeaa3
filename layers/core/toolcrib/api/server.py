"""The whole service in one process: the API, the workers and the sweep."""

import asyncio
import logging
import socket
import time
from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

import uvicorn
from anyio import to_thread
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.api.app import create_api
from toolcrib.bootstrap import LocalApp
from toolcrib.operations.arrival import arrived
from toolcrib.runs.journal import LEASE_S

_SWEEP_EVERY_S = 5
# Longer than a request may wait for its run. A client that sends or reads slowly is then cut off.
_SHUTDOWN_S = 27
# A request that waits for its run holds a thread. One key has room for a minute's starts, and more.
_REQUESTS_A_KEY = 750
_REQUEST_THREADS = 4 * _REQUESTS_A_KEY

log = logging.getLogger(__name__)


class _FairShares:
    """Has a key's requests past its share wait in line, where they hold no thread."""

    def __init__(self, api: ASGIApp) -> None:
        self._api = api
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip()
        share = self._shares.setdefault(key, asyncio.Semaphore(_REQUESTS_A_KEY))
        place = AsyncExitStack()

        async def answer(message: Message) -> None:
            await place.aclose()  # A stream goes on from here without a thread.
            await send(message)

        with arrived(time.time()):
            async with place:
                await place.enter_async_context(share)
                await self._api(scope, receive, answer)


class Server(uvicorn.Server):
    def __init__(self, app: LocalApp) -> None:
        # No access log: a path or query may hold anything that a caller has typed.
        config = uvicorn.Config(
            _FairShares(create_api(app)),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=_SHUTDOWN_S,
        )
        super().__init__(config)
        self._app = app
        app.owners.serve()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        to_thread.current_default_thread_limiter().total_tokens = _REQUEST_THREADS
        if sockets:
            self._app.port = sockets[0].getsockname()[1]
        await super().startup(sockets)
        self._app.request_indexing()
        self._sweeper = asyncio.create_task(self._sweep())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._sweeper.cancel()
        await super().shutdown(sockets)
        await to_thread.run_sync(self._app.close)

    async def _sweep(self) -> None:
        # The queue did not outlive the last process, so the first sweep looks ahead.
        ahead_s = LEASE_S
        while True:
            try:
                await to_thread.run_sync(self._app.sweep, ahead_s)
            except Exception:
                log.exception("sweep failed")
            ahead_s = 0
            await asyncio.sleep(_SWEEP_EVERY_S)
