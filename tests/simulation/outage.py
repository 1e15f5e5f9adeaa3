"""A batch of jobs, and an account that is out of order for a while."""

import heapq
import random
from itertools import count
from types import SimpleNamespace

import anthropic
import httpx2

from tests.simulation import cast
from tests.simulation.ports import MemoryBlobs, MemoryStore
from tests.simulation.scheduler import START
from tests.standin import Standin, say
from toolcrib.access.caller import QUEUE_CALLER, Caller
from toolcrib.bootstrap import App
from toolcrib.ports import Backend
from toolcrib.runs.models import RunRequest
from toolcrib.settings import Settings

QUEUE = Caller(name=QUEUE_CALLER, role="agent")
_SWEEP_EVERY_S = 60
_SQS_MAX_DELAY_S = 900


class Batch:
    """It is also the queue, which loses a tenth of its messages and repeats another tenth."""

    def __init__(self, error, lasts_s, **settings):
        random.seed(0)
        self.now, self.passes_at = START, START + lasts_s
        self.asked_at, self.run_ids = [], []
        self._error, self._random = error, random.Random(0)
        self._due, self._order = [], count()

        no_faults = SimpleNamespace(current=None, note=lambda what: None, point=lambda where: None)
        self.store = MemoryStore(no_faults, conditional=True)
        backend = Backend(self.store, MemoryBlobs(no_faults), self, None, None, None)
        settings = Settings.model_construct(prefetch=False, **settings)
        self.app = App(settings, backend, lambda: self.now)
        self.app.search = cast.Tools(self)
        self.claude = Standin()
        self.claude.policy = self._reply
        http = httpx2.Client(transport=self.claude.transport())
        client = anthropic.Anthropic(api_key=self.claude.api_key, max_retries=0, http_client=http)
        self.app.claude_client = lambda: client

    def play(self, *messages):
        """Take the jobs at five a second, and return their runs once all have ended."""
        self._jobs = len(messages)
        for number, message in enumerate(messages):
            self._at(self.now + number / 5, self._accept, message)
        self._at(self.now + _SWEEP_EVERY_S, self._sweep)
        while self._due:
            self.now, _, action, arguments = heapq.heappop(self._due)
            action(*arguments)
        return [self._run(run_id) for run_id in self.run_ids]

    def send(self, task, delay_s=0):
        for _ in range(self._random.choices([0, 1, 2], [1, 8, 1])[0]):
            self._at(self.now + min(delay_s, _SQS_MAX_DELAY_S), self._work, task)

    def _reply(self, request):
        self.asked_at.append(self.now)
        is_poison = request.user_text == "Poison."
        return self._error if is_poison or self.now < self.passes_at else say("Done.")

    def _accept(self, message):
        run = self.app.runs.start(QUEUE, RunRequest(message=message))
        self.run_ids.append(run.id)
        self.app.driver.advance(run.id, self.now + 900)

    def _work(self, task):
        self.app.work(task, self.now + 900)

    def _sweep(self):
        self.app.sweep()
        if sum(self._run(run_id).ended for run_id in self.run_ids) < self._jobs:
            self._at(self.now + _SWEEP_EVERY_S, self._sweep)

    def _run(self, run_id):
        return self.app.runs.summary(QUEUE, run_id).run

    def _at(self, time, action, *arguments):
        heapq.heappush(self._due, (time, next(self._order), action, arguments))
