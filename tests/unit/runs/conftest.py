import time
from dataclasses import replace

import pytest

from toolcrib.access.caller import LOCAL
from toolcrib.bootstrap import App
from toolcrib.catalog.admit import admit
from toolcrib.operations import direct_call, runs
from toolcrib.runs.models import RunRequest


class RacedStore:
    """Lets someone else act right after one read, so that the reader has a stale item."""

    def __init__(self, store):
        self._store = store
        self._rivals = {}

    def __getattr__(self, name):
        return getattr(self._store, name)

    def after_reading(self, key, rival):
        self._rivals[key] = rival

    def get(self, partition, key):
        item = self._store.get(partition, key)
        if rival := self._rivals.pop(key, None):
            rival()
        return item


class Crib:
    """toolcrib on the local store, with a clock that tests move and a queue that they drain."""

    def __init__(self, local):
        self.ahead_s = 0
        self.queued = []
        self._is_awaited = False
        self._local = local
        self.store = RacedStore(local.backend.store)
        self.deploy()

    def deploy(self, **settings):
        """Start a new process on the same data."""
        changed = self._local.settings.model_copy(update={"prefetch": False} | settings)
        self.app = App(
            changed, replace(self._local.backend, queue=self, store=self.store), self.clock
        )

    def clock(self):
        return time.time() + self.ahead_s

    def send(self, task, delay_s=0):
        self.queued.append((self.clock() + delay_s, task))
        if self._is_awaited:
            self._is_awaited = False
            self.work()

    def work(self):
        """Work the queue until it is empty, and skip its delays."""
        while self.queued:
            self.queued.sort(key=lambda queued: queued[0])
            due, task = self.queued.pop(0)
            self.ahead_s += max(due - self.clock(), 0)
            self.app.work(task, self.clock() + 900)

    def add(self, *tools, others=25):
        """Store the tools, among enough others that they have to be searched for."""
        filler = [{"name": f"other_{n}", "input_schema": {"type": "object"}} for n in range(others)]
        self.app.catalog.put([admit(tool) for tool in [*tools, *filler]])

    def do(self, operation, *args, caller=LOCAL):
        # A direct call always waits for its run, so the queue is worked meanwhile.
        self._is_awaited = operation is direct_call.call_tool
        try:
            return operation(self.app, caller, *args)
        finally:
            self._is_awaited = False

    def start(self, message="Hello.", caller=LOCAL, **fields):
        request = RunRequest(message=message, **{"thread_id": "chat", "wait_seconds": 0} | fields)
        return self.do(runs.start_run, request, caller=caller)

    def finish(self, run):
        self.work()
        return self.do(runs.get_run, run.id)

    def ask(self, message="Hello.", **fields):
        return self.finish(self.start(message, **fields))

    def approve(self, run, approve=True, which=0, **fields):
        call_id = run.pending[which].call_id
        body = runs.Approval(call_id=call_id, approve=approve, wait_seconds=0, **fields)
        return self.finish(self.do(runs.approve, run.id, body))

    def events(self, run, *types):
        return [e for e in self.do(runs.run_events, run.id).events if e.type in types]


@pytest.fixture
def crib(words_only, claude, make_app):
    return Crib(make_app())
