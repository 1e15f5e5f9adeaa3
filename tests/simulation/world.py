"""One schedule: toolcrib, its surroundings, and a record of all that happened there."""

import json
import logging
import random
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import count
from unittest.mock import patch

import anthropic
import httpx2

from tests.simulation import cast
from tests.simulation.ports import MemoryBlobs, MemoryStore
from tests.simulation.scheduler import Process, Scheduler
from tests.standin import Standin
from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.delivery.destinations import Address
from toolcrib.errors import Conflict, Unavailable
from toolcrib.ports import Backend
from toolcrib.settings import Settings
from toolcrib.tables import shards

# Far more than any schedule needs.
MAX_STEPS = 30_000
_SWEEP_EVERY_S = 60


class World(logging.Handler):
    """It is also the queue, the cloud that takes deliveries, and the log."""

    def __init__(self, seed, *, faulty=True, crash_at=None, conditional=True):
        super().__init__()
        self.seed = seed
        self.random = chance = random.Random(seed)
        # Each schedule has its own mix, since one fault at a high rate can hide another's effects.
        rates = {f: chance.choice([0, 0.015, 0.06]) for f in ("crash", "error", "stall")}
        rates |= {f: chance.choice([0, 0.1, 0.4]) for f in ("drop", "repeat", "reorder")}
        self.scheduler = Scheduler(chance, rates, 25 if faulty else 0, crash_at)
        self.claude_fails = chance.choice([0, 0.1, 0.3])
        self.claude = Standin(clock=self.scheduler.clock)
        self.claude.policy = partial(cast.reply, self)
        self.store = MemoryStore(self.scheduler, conditional)
        self.blobs = MemoryBlobs(self.scheduler)

        self.accepted, self.deleted, self.approved, self.never = set(), set(), set(), set()
        self.done = defaultdict(list)
        self.delivered = []
        self.errors = []
        self._numbers, self._workers = count(1), count(1)

    def play(self):
        """Go on until nothing is left to do, which is after every thread has expired."""
        log = logging.getLogger("toolcrib")
        random.seed(self.seed)
        with (
            patch("secrets.token_bytes", random.Random(self.seed).randbytes),
            patch("toolcrib.runs.lease.wait", self.scheduler.wait),
            patch("toolcrib.runs.journal.time", self.scheduler),
            patch.multiple(log, handlers=[self], propagate=False),
        ):
            self._set_up()
            for _ in range(MAX_STEPS):
                if not self.scheduler.actors:
                    return self
                self.scheduler.step()
        self.errors.append("the schedule never comes to rest")
        return self

    def number(self, never=False):
        n = next(self._numbers)
        if never:
            self.never.add(n)
        return n

    def did(self, tool, n, key):
        self.scheduler.note(f"RUNS {tool} {n}")
        self.done[n].append((tool, key, n in self.approved))

    def send(self, task, delay_s=0):
        self.scheduler.point("before a message")
        strikes = partial(self.scheduler.strikes, where="a message")
        for _ in range(0 if strikes("drop") else 2 if strikes("repeat") else 1):
            after_s = self.random.choice([0, 1, 30, 90]) if strikes("reorder") else delay_s
            process = Process(f"worker {next(self._workers)}")
            self.scheduler.start(process, partial(self._work, task), after_s)
        self.scheduler.point("after a message")

    def send_message(self, queue_url, body, message_id, group):
        self.scheduler.point("before a delivery")
        self.delivered.append((message_id, json.loads(body)))
        self.scheduler.point("after a delivery")

    def emit(self, record):
        if record.exc_info and not isinstance(record.exc_info[1], Unavailable | Conflict | None):
            self.errors.append(self.format(record))

    def _set_up(self):
        settings = Settings.model_construct(
            segment_tokens=self.random.choice([2000, 150_000]),
            approval_seconds=self.random.choice([30, 600]),
        )
        backend = Backend(self.store, self.blobs, self, None, None, self)
        self.app = app = App(settings, backend, self.scheduler.clock)
        app.search = app.targets = cast.Tools(self)
        app.sandbox = cast.Sandbox(self)
        _client()[1].handler = self.claude.transport().handler
        app.claude_client = lambda: _client()[0]
        app.driver.spawn = self.scheduler.spawn
        app.catalog.put([cast.tool(name) for name in cast.POLICIES])
        app.deliveries.destinations.put("replies", Address(type="queue", url="http://q.invalid/"))
        self.caller = app.keys.create(Caller(name="bot", role="agent"))[0].caller

        for number in range(self.random.choice([1, 2, 2, 3])):
            self.scheduler.start(Process(f"person {number}"), cast.Person(self, number).live)
        if self.random.random() < 0.3:
            self.scheduler.start(Process("admin"), partial(cast.admin, self))
        self.scheduler.start(Process("timer"), self._sweep_while_needed)

    def _work(self, task):
        self.scheduler.note(f"takes {task.kind}:{task.id[-4:]}")
        self.scheduler.thaw()
        left_s = self.random.choices([900, 200, 40, 2], [6, 1, 1, 1])[0]
        try:
            self.app.work(task, self.scheduler.now + left_s)
        except Unavailable:
            pass  # The message is lost with it, which is the harder case.
        except Exception as exc:  # noqa: BLE001
            self.errors.append(f"a worker failed with {exc!r}")

    def _sweep_while_needed(self):
        def sweep():
            with suppress(Unavailable):
                self.app.sweep()

        def alarms():
            partitions = [self.store.partitions[name] for name in shards("alarms")]
            return [int(key[:12]) for partition in partitions for key in partition]

        scheduler = self.scheduler
        while alarms() or len(scheduler.actors) > 1:
            others = [a.wake_at for a in scheduler.actors if a is not scheduler.current]
            quiet_until = min([*others, *alarms()])
            scheduler.sleep(max(quiet_until - scheduler.now, _SWEEP_EVERY_S))
            scheduler.start(Process("sweep"), sweep)
            scheduler.sleep(1)


@cache
def _client():
    transport = httpx2.MockTransport(None)
    client = anthropic.Anthropic(
        api_key=Standin().api_key,
        base_url=Standin().url,
        max_retries=0,
        http_client=httpx2.Client(transport=transport),
    )
    return client, transport
