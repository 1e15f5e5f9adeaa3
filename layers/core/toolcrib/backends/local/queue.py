"""The queue as a pool of threads. It needs no storage, because alarms outlive the process."""

import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from toolcrib.ports import Task

# Workers mostly wait for Claude or a tool. One caller's budget of starts, 600 a minute, with calls
# that all take the default 30 s, keeps 300 of them busy.
_WORKERS_A_LANE = 400
_WORKERS = 4 * _WORKERS_A_LANE

log = logging.getLogger(__name__)


class ThreadQueue:
    """Each task has a lane, such as its run's caller. No lane can take all of the workers."""

    def __init__(self, work: Callable[[Task], None], lane_of: Callable[[Task], str]) -> None:
        self._work = work
        self._lane_of = lane_of
        self._pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="toolcrib")
        self._queued: set[Task] = set()
        self._lock = threading.Lock()
        self._at_work: Counter[str] = Counter()
        self._in_line: defaultdict[str, deque[Task]] = defaultdict(deque)

    def send(self, task: Task, delay_s: float = 0) -> None:
        if delay_s > 0:
            timer = threading.Timer(delay_s, self.send, [task])
            timer.daemon = True
            timer.start()
        elif task not in self._queued:
            lane = self._lane_of(task)
            with self._lock:
                self._queued.add(task)
                self._in_line[lane].append(task)
                self._begin_next(lane)

    def close(self) -> None:
        """Finish the tasks that have begun, and leave the rest to their alarms."""
        self._pool.shutdown(cancel_futures=True)

    def _begin_next(self, lane: str) -> None:
        if self._in_line[lane] and self._at_work[lane] < _WORKERS_A_LANE:
            self._at_work[lane] += 1
            with suppress(RuntimeError):  # The pool has closed; the task's alarm remains.
                self._pool.submit(self._run, self._in_line[lane].popleft(), lane)

    def _run(self, task: Task, lane: str) -> None:
        self._queued.discard(task)
        try:
            self._work(task)
        except Exception:
            log.exception("task failed", extra={"kind": task.kind, "task_id": task.id})
        finally:
            with self._lock:
                self._at_work[lane] -= 1
                self._begin_next(lane)
