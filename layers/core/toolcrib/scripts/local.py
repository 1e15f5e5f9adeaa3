"""The sandbox on this machine: a process for each script, kept for a while between its rounds."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import pydantic_monty as monty

from toolcrib.errors import Unavailable
from toolcrib.scripts.history import pack
from toolcrib.scripts.script import MAX_SECONDS, Finished, Paused, Round, Script
from toolcrib.scripts.session import Crashed, Session

# Scripts that compute at one time, and scripts that are kept while they wait for their calls.
MAX_RUNNING = 4
MAX_KEPT = 8
# Longer than most calls take, and far shorter than most approvals.
KEEP_S = 60
# A script keeps its place for this long. If the oldest always gave way, then with one script too
# many, each would be closed just before its turn, and every round would be a replay.
_SURE_S = 5
_WAIT_FOR_TURN_S = 30


class LocalSandbox:
    def __init__(self, binary: Path | None = None, keep_s: float = KEEP_S) -> None:
        self._binary = binary
        self._keep_s = keep_s
        self._turns = threading.Semaphore(MAX_RUNNING)
        self._lock = threading.Lock()
        self._exit = ExitStack()
        self._pool: monty.Monty | None = None
        # Each session with the time when it expires, oldest first. One that is in use is not here.
        self._kept: dict[Script, tuple[Session, float]] = {}
        self._timer: threading.Timer | None = None

    def advance(self, script: Script, rounds: Sequence[Round]) -> Paused | Finished:
        count = len(rounds)
        last = pack(rounds[-1]) if count else b""
        return self.resume(script, count, last) or self.replay(
            script, count, lambda index: last if index == count - 1 else pack(rounds[index])
        )

    def resume(self, script: Script, count: int, last_round: bytes) -> Paused | Finished | None:
        """Go on with the last of `count` rounds. Return None if the script has to be replayed."""
        with self._turn():
            with self._lock:
                session, _ = self._kept.pop(script, (None, 0))
            if session is None:
                return None
            with ExitStack() as cleanup:
                cleanup.callback(session.close)
                if session.rounds == count - 1:
                    try:
                        session.step(last_round, is_replay=False)
                    except Crashed:
                        return None
                elif (session.rounds, session.last_round) != (count, last_round):
                    return None
                return self._keep(session, cleanup)

    def replay(self, script: Script, count: int, read: Callable[[int], bytes]) -> Paused | Finished:
        """Run the script from its start. `read` returns the packed round with that index."""
        with self._turn(), ExitStack() as cleanup:
            session = Session(self._open_pool(), script)
            cleanup.callback(session.close)
            try:
                session.step(None, is_replay=count > 0)
                while session.rounds < count and isinstance(session.outcome, Paused):
                    session.step(read(session.rounds), is_replay=session.rounds < count - 1)
            except Crashed as exc:
                error = f"The script crashed its sandbox ({exc}). Use less data, or simpler code."
                return Finished(output="", error=error)
            if session.rounds < count:
                return session.ended_early()
            return self._keep(session, cleanup)

    def close(self) -> None:
        """End the sandbox's processes."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            for session, _ in self._kept.values():
                session.close()
            self._kept, self._pool, self._timer = {}, None, None
            self._exit.close()

    def _turn(self) -> ExitStack:
        if not self._turns.acquire(timeout=_WAIT_FOR_TURN_S):
            raise Unavailable("The sandbox is busy with other scripts.")
        turn = ExitStack()
        turn.callback(self._turns.release)
        return turn

    def _open_pool(self) -> monty.Monty:
        with self._lock:
            if self._pool is None:
                try:
                    self._pool = self._exit.enter_context(self._new_pool())
                except (OSError, RuntimeError, monty.MontyError) as exc:
                    raise Unavailable(f"Cannot start the sandbox: {exc}") from exc
            return self._pool

    def _new_pool(self) -> monty.Monty:
        return monty.Monty(
            binary_path=self._binary,
            min_processes=0,
            max_processes=MAX_RUNNING + MAX_KEPT,
            checkout_timeout=_WAIT_FOR_TURN_S,
            # No script gets a process that another has used.
            max_checkouts_per_worker=1,
            # By the processor's clock, a busy machine does not make a replay run out of time.
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=4 * MAX_SECONDS,
        )

    def _keep(self, session: Session, cleanup: ExitStack) -> Paused | Finished:
        """Return the session's outcome. If it has paused, keep it from `cleanup`."""
        outcome = session.outcome
        if isinstance(outcome, Finished):
            return outcome
        with self._lock:
            if self._pool and session.script not in self._kept and self._has_a_place():
                cleanup.pop_all()
                self._kept[session.script] = session, time.monotonic() + self._keep_s
                self._evict()
        return outcome

    def _has_a_place(self) -> bool:
        """Whether a place is free, or the oldest session may give way. The caller has the lock."""
        if len(self._kept) < MAX_KEPT:
            return True
        _, expiry = next(iter(self._kept.values()))
        kept_at = expiry - self._keep_s
        return time.monotonic() - kept_at > _SURE_S

    def _evict(self) -> None:
        """Close the sessions that are too old or too many. The caller holds the lock."""
        now = time.monotonic()
        for script, (session, expiry) in list(self._kept.items()):
            if expiry <= now or len(self._kept) > MAX_KEPT:
                del self._kept[script]
                session.close()
        if self._kept and not self._timer:
            _, first_expiry = next(iter(self._kept.values()))
            self._timer = threading.Timer(first_expiry - now, self._on_timer)
            self._timer.daemon = True
            self._timer.start()

    def _on_timer(self) -> None:
        with self._lock:
            self._timer = None
            self._evict()
