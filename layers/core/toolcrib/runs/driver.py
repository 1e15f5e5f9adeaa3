"""The one driver of runs: read the journal, take the next step, append its outcome."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from toolcrib import tracing
from toolcrib.access.keys import Keys
from toolcrib.background import in_background
from toolcrib.errors import ToolcribError
from toolcrib.ports import Queue, Task
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import text_of
from toolcrib.runs.discovery import Discovery
from toolcrib.runs.journal import Journal
from toolcrib.runs.lease import Displaced, Lease, Next, Spawn
from toolcrib.runs.model_step import MAX_ATTEMPTS, ModelStep, failed, ran_out, retry_later
from toolcrib.runs.spans import parent_of
from toolcrib.runs.thread import Progress, Thread
from toolcrib.runs.tool_step import ToolStep

log = logging.getLogger(__name__)


class Driver:
    def __init__(
        self,
        journal: Journal,
        queue: Queue,
        keys: Keys,
        discovery: Discovery,
        model_step: ModelStep,
        tool_step: ToolStep,
        shown: Callable[[Progress], AbstractContextManager[object]],
        clock: Callable[[], float],
    ) -> None:
        self._journal = journal
        self._queue = queue
        self._keys = keys
        self._discovery = discovery
        self._model_step = model_step
        self._tool_step = tool_step
        # Lets the outside see a run for as long as this worker is at it.
        self._shown = shown
        self._clock = clock
        self.spawn: Spawn = in_background
        # Set when the process is to end: each run finishes its step and lets go of its lease.
        self.stopping = False

    def advance(self, run_id: str, deadline: float) -> None:
        """Work the run, and any before it in its thread, until it ends or waits or time is up.

        Whatever is left goes to the queue. Calling this twice, or at once, is harmless.
        """
        with ExitStack() as showing:
            self._advance(run_id, deadline, showing)

    def _advance(self, run_id: str, deadline: float, showing: ExitStack) -> None:
        summary = self._journal.summaries.get(run_id)
        if summary is None or summary.run.ended:
            return
        if (thread := self._journal.load(summary.thread)) is None:
            return
        if (leased_s := thread.head.leased_until - self._clock()) > 0:
            self._queue.send(Task("run", run_id), leased_s)  # In case that worker has died.
            return

        if thread.head.paused_until > self._clock():
            return  # Its alarm brings it back. Sending it again would multiply the messages.

        lease = Lease(self._journal, thread, deadline, self.spawn)
        worked: dict[str, None] = {}
        is_ours, shown_id = True, None
        try:
            while not lease.is_over(run_id) and not self.stopping:
                run = lease.thread.queue[0]
                worked[run.id] = None
                if lease.thread.due_at(run) > self._clock():
                    break
                is_ours = self._journal.owners.take(run.id, run.accepted.process, run_id)
                if is_ours and run.id != shown_id:
                    showing.close()
                    showing.enter_context(self._shown(run))
                    shown_id = run.id
                if not is_ours or self._try_step(lease, run) is Next.HAND_OVER:
                    break
                if lease.is_over(run.id) and not lease.is_over(run_id):
                    lease.save()
            lease.release()
        except Displaced as exc:
            # Losing a race is routine, since the sweep and the queue may both send a task.
            report = log.warning if exc.__cause__ else log.info
            report("worker displaced", extra=_ids(run_id, thread), exc_info=exc.__cause__)
            self._queue.send(Task("run", run_id), 1)
            return
        if is_ours:
            self._journal.wake(lease.thread)
        for run in filter(None, map(lease.thread.runs.get, worked)):
            self._conclude(run, thread)
        self._journal.keep(lease.thread)

    def _try_step(self, lease: Lease, run: Progress) -> Next:
        try:
            with tracing.under(parent_of(lease.thread, run)):
                return self._step(lease, run)
        except Displaced:
            raise
        except Exception as exc:
            # Counted like any other failure, so that even a bug cannot keep a run alive for ever.
            log.exception("step failed", extra=_ids(run.id, lease.thread))
            cause = (
                str(exc) if isinstance(exc, ToolcribError) else "An internal error; see the log."
            )
            lease.add(retry_later(run, cause, self._clock()))
            return Next.HAND_OVER

    def _step(self, lease: Lease, run: Progress) -> Next:
        if caller := self._keys.current(run.accepted.caller):
            run.act_as(caller)
        if run.attempts >= MAX_ATTEMPTS:
            lease.add(failed(run, f"{MAX_ATTEMPTS} model calls gave no usable reply."))
        elif caller is None:
            lease.add(failed(run, "The key that started this run has been revoked."))
        elif run.result is None and (error := run.settings.overtime(run.worked_s)):
            lease.add(ran_out(run, error))
        elif run.began and lease.thread.conversation.open_calls:
            return self._tool_step.take(lease, run)
        elif run.accepted.call is None:
            return self._model_step.take(lease, run)
        elif run.result is None:
            call = e.Replied(run=run.id, content=[run.accepted.call])
            lease.add(e.Began(run=run.id), call)
        else:
            lease.add(e.Ended(run=run.id, status="completed", text=text_of(run.result.content)))
        return Next.CONTINUE

    def _conclude(self, run: Progress, thread: Thread) -> None:
        if run.ended:
            self._journal.owners.forget(run.id)
            try:
                self._discovery.learn(run)
            except ToolcribError:
                log.exception("learning failed", extra=_ids(run.id, thread))


def _ids(run_id: str, thread: Thread) -> dict[str, str]:
    return {"run_id": run_id, "thread_id": thread.head.thread_id}
