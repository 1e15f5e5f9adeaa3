"""Actors that take turns on a simulated clock, and the faults that strike between two turns."""

from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field

from greenlet import getcurrent, greenlet

from toolcrib.errors import Unavailable
from toolcrib.runs.journal import LEASE_S

START = 1_800_000_000.0


class Crash(BaseException):
    """The process is gone. No `except Exception` sees this."""


@dataclass(eq=False)
class Process:
    name: str
    dead: bool = False


@dataclass(eq=False)
class Actor:
    process: Process
    wake_at: float
    stalled_at: float | None = None
    awaits: list = field(default_factory=list)
    body: greenlet | None = None


class Scheduler:
    """`rates` gives each fault's chance at a point. `crash_at` crashes at one point, by number."""

    def __init__(self, random, rates, max_faults, crash_at=None):
        self.random = random
        self.now = START
        self.actors = []
        self.current = None
        self.trace = []
        self.faults = Counter()
        self.points = 0
        self._rates = rates
        self._faults_left = max_faults
        self._crash_at = crash_at
        self._main = getcurrent()

    def clock(self):
        return self.now

    def note(self, what):
        self.trace.append((self.now - START, self.current and self.current.process.name, what))

    def start(self, process, work, delay_s=0):
        def live():
            try:
                work()
            except Crash:
                pass
            finally:
                self.actors.remove(actor)

        actor = Actor(process, self.now + delay_s, body=greenlet(live, self._main))
        self.actors.append(actor)

    def step(self):
        """Let one actor go on to its next point. Often the same one, so that some get far ahead."""
        self.now = max(self.now + 0.001, min(actor.wake_at for actor in self.actors))
        ready = [actor for actor in self.actors if actor.wake_at <= self.now]
        if self.current not in ready or self.random.random() < 0.4:
            self.current = self.random.choice(ready)
        self.current.body.switch()

    def sleep(self, seconds):
        self.current.wake_at = self.now + seconds
        self._main.switch()
        if self.current.process.dead:
            raise Crash

    def strikes(self, fault, where):
        if not self._faults_left or not self._rates[fault]:
            return False
        # Reads are most of the points, and the least telling.
        if self.random.random() >= self._rates[fault] / (4 if where == "before a read" else 1):
            return False
        self._faults_left -= 1
        self.faults[fault, where] += 1
        self.note(f"{fault.upper()} {where}")
        return True

    def point(self, where, can_fail=True):
        """Others may act here, and this process may stall, crash or get an error."""
        self.points += 1
        if self.points == self._crash_at or self.strikes("crash", where):
            self.current.process.dead = True
            raise Crash
        if self.strikes("stall", where):
            self.current.stalled_at = self.now
            self.sleep(self.random.uniform(1, 5) * LEASE_S)
            self.current.stalled_at = None
        else:
            self.sleep(0)
        if can_fail and self.strikes("error", where):
            raise Unavailable("A simulated failure.")

    def thaw(self):
        """Wake those who stalled past their lease at the worst moment: as another takes over."""
        for actor in self.actors:
            if actor.stalled_at and self.now > actor.stalled_at + LEASE_S / 2:
                soon = self.now + self.random.choice([0, 0, 0.005, 0.02, 1])
                actor.wake_at = min(actor.wake_at, soon)

    def spawn(self, work):
        """Stands for the thread in which the driver calls Claude or a tool."""
        future = Future()
        future.number = len(self.trace), len(self.actors), self.points

        def call():
            self.point("before a call", can_fail=False)
            try:
                outcome = work()
            except Exception as exc:  # noqa: BLE001 - the driver reads it from the future
                future.set_exception(exc)
                return
            self.sleep(self.random.choices([0, 0.5, 3, 28], [10, 10, 3, 1])[0])
            self.point("after a call", can_fail=False)
            future.set_result(outcome)
            for actor in self.actors:
                if future in actor.awaits:
                    actor.wake_at = self.now

        self.start(self.current.process, call)
        return future

    def wait(self, futures, timeout_s, return_when):
        """Stands for `concurrent.futures.wait`."""
        if not any(future.done() for future in futures):
            self.current.awaits = futures
            self.sleep(timeout_s)
            self.current.awaits = []
        done = sorted((future for future in futures if future.done()), key=lambda f: f.number)
        return done, futures - set(done)
