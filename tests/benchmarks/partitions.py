"""How many runs a second each DynamoDB partition key allows: see docs/timings.md.

python -m tests.benchmarks.partitions
"""

import math
import os
import re
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tests.benchmarks.cost import CountingStore
from tests.benchmarks.invented import RandomVectors, invented_tools
from tests.benchmarks.timings import MESSAGE, play_claude
from tests.servers import Echo
from tests.standin import Standin
from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App, LocalApp
from toolcrib.catalog.admit import admit
from toolcrib.delivery.destinations import Address
from toolcrib.operations import runs
from toolcrib.runs.models import RunRequest
from toolcrib.settings import Settings

# What one partition serves in a second.
READ_UNITS, WRITE_UNITS = 3000, 1000
RUNS_A_SECOND = 1000
HOT_TOOLS = 20


class Stack:
    """An app with one caller, on a clock that the runs move. It is its own queue and cloud."""

    def __init__(self, home, url):
        self.now, self.tasks, self.delivered = int(time.time()), [], 0
        limits = {"caller_starts_per_minute": 10**6, "caller_tokens_per_day": 10**13}
        limits["user_tokens_per_day"] = 10**13
        local = LocalApp(Settings(home=home, **limits))
        self.store = CountingStore(local.backend.store)
        backend = replace(local.backend, store=self.store, queue=self, cloud=self)
        self.app = app = App(local.settings, backend, lambda: self.now)
        tools = invented_tools(500, url)
        hot = [tool | {"defer_loading": False} for tool in tools[:HOT_TOOLS]]
        app.catalog.put([admit(tool) for tool in [*hot, *tools[HOT_TOOLS:]]])
        app.embedder = RandomVectors(app.settings.embedding_model)
        while not app.indexer.catch_up(math.inf):
            pass
        app.deliveries.destinations.put("replies", Address(type="queue", url="http://q.invalid/"))
        self._key = app.keys.create(Caller(name="bot", role="agent"))[1]

    def send(self, task, delay_s=0):
        self.tasks.append(task)

    def send_message(self, queue_url, body, message_id, group):
        self.delivered += 1

    def run(self, name):
        """Start a run in a new thread, have a worker do it, and read its outcome."""
        self.now += 1 / RUNS_A_SECOND
        request = RunRequest(
            message=MESSAGE,
            thread_id=name,
            user="one user",
            idempotency_key=name,
            reply_to="replies",
            wait_seconds=0,
        )
        run = runs.start_run(self.app, self.app.keys.authenticate(self._key), request)
        self.work()
        run = runs.get_run(self.app, self.app.keys.authenticate(self._key), run.id)
        assert (run.status, run.usage.model_calls) == ("completed", 3), run

    def work(self):
        while self.tasks:
            self.app.work(self.tasks.pop(), self.now + 900)


def caps(home, url, count):
    """Return, for each kind of key, its partitions, its units a run and its busiest one's cap."""
    stack = Stack(home, url)
    stack.run("warm")
    stack.store.by_partition.clear()
    for number in range(count):
        stack.run(f"t{number}")
    assert stack.delivered == count + 1
    # A stack that has run for long erases as many threads as it begins.
    stack.now += (stack.app.settings.thread_days + 1) * 86_400
    stack.app.sweep()
    stack.work()

    kinds = defaultdict(list)
    for partition, units in stack.store.by_partition.items():
        kinds[re.sub(r"(?<=[#/])[0-9a-f]+$", "*", partition)].append(units)
    return {
        kind: {
            "partitions": len(used),
            "reads": sum(units["reads"] for units in used) / count,
            "writes": sum(units["writes"] for units in used) / count,
            "cap": int(count / max(map(busy_s, used))),
        }
        for kind, used in kinds.items()
    }


def busy_s(units):
    """Return the seconds that one partition needs to serve these units."""
    return max(units["reads"] / READ_UNITS, units["writes"] / WRITE_UNITS)


def forgetful(claude):
    """Play Claude without keeping every request."""
    return lambda request: (claude.requests.clear(), play_claude(request))[1]


def main():
    with Standin() as claude, Echo() as echo, tempfile.TemporaryDirectory() as folder:
        claude.policy = forgetful(claude)
        os.environ.update(ANTHROPIC_BASE_URL=claude.url, ANTHROPIC_API_KEY=claude.api_key)
        found = caps(Path(folder), echo.url, RUNS_A_SECOND)
    print("| Key | Partitions | Read units a run | Write units a run | Runs a second |")
    print("|---|--:|--:|--:|--:|")
    row = "| `{}` | {partitions:,} | {reads:.1f} | {writes:.1f} | {cap:,} |"
    for kind in sorted(found, key=lambda kind: found[kind]["cap"]):
        if found[kind]["cap"] < 100 * RUNS_A_SECOND:
            print(row.format(kind, **found[kind]))


if __name__ == "__main__":
    main()
