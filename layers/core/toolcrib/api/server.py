"""The whole service in one process: the API, the workers and the sweep."""

import asyncio
import logging
import socket

import uvicorn
from anyio import to_thread

from toolcrib.api.app import create_api
from toolcrib.bootstrap import LocalApp
from toolcrib.runs.journal import LEASE_S

_SWEEP_EVERY_S = 5
# Longer than a request may wait for its run. A client that sends or reads slowly is then cut off.
_SHUTDOWN_S = 27
# A request that waits for its run holds a thread.
_REQUEST_THREADS = 500

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, app: LocalApp) -> None:
        # No access log: a path or query may hold anything that a caller has typed.
        config = uvicorn.Config(
            create_api(app),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=_SHUTDOWN_S,
        )
        super().__init__(config)
        self._app = app

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        to_thread.current_default_thread_limiter().total_tokens = _REQUEST_THREADS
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
