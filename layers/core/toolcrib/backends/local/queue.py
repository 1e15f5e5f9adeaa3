"""The queue as a pool of threads. It needs no storage, because alarms outlive the process."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from toolcrib.ports import Task

# Workers mostly wait for Claude or a tool. One caller's budget of starts, 600 a minute, with calls
# that all take the default 30 s, keeps 300 of them busy.
_WORKERS = 400

log = logging.getLogger(__name__)


class ThreadQueue:
    def __init__(self, work: Callable[[Task], None]) -> None:
        self._work = work
        self._pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="toolcrib")
        self._queued: set[Task] = set()

    def send(self, task: Task, delay_s: float = 0) -> None:
        if delay_s > 0:
            timer = threading.Timer(delay_s, self.send, [task])
            timer.daemon = True
            timer.start()
        elif task not in self._queued:
            self._queued.add(task)
            with suppress(RuntimeError):  # The pool has closed; the task's alarm remains.
                self._pool.submit(self._run, task)

    def close(self) -> None:
        """Finish the tasks that have begun, and leave the rest to their alarms."""
        self._pool.shutdown(cancel_futures=True)

    def _run(self, task: Task) -> None:
        self._queued.discard(task)
        try:
            self._work(task)
        except Exception:
            log.exception("task failed", extra={"kind": task.kind, "task_id": task.id})
