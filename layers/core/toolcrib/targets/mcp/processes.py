"""Ties the life of servers' processes to toolcrib's own."""

import asyncio
import subprocess
import sys
from typing import Any

from toolcrib.targets.mcp import reaper


def new_event_loop() -> asyncio.AbstractEventLoop:
    """Return a loop whose subprocesses end with this process. On Windows the SDK sees to that."""
    return asyncio.new_event_loop() if sys.platform == "win32" else _ReapingLoop()


class _ReapingLoop(asyncio.SelectorEventLoop):
    """The SDK gives each server a process group, but does not tell its id. The loop sees it."""

    _reaper: subprocess.Popen[bytes] | None = None

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        if self._reaper is None or self._reaper.poll() is not None:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                # Or the signal that ends toolcrib's group, such as SIGHUP, would end it too.
                start_new_session=True,
            )
        transport, protocol = await super().subprocess_exec(*args, **options)
        assert self._reaper.stdin
        self._reaper.stdin.write(b"%d\n" % transport.get_pid())
        return transport, protocol

    def close(self) -> None:
        super().close()
        if self._reaper:
            self._reaper.communicate()
            self._reaper = None
