"""Count what each feature reads and writes, in DynamoDB's units, and price it.

    python -m tests.benchmarks.cost

The counts are taken at the store's port, with the API function's way of working and DynamoDB's
rules for units. They include the check of the key.
"""

import json
import math
import os
import tempfile
import zlib
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from tests.benchmarks.invented import RandomVectors, invented_query, invented_tools
from tests.benchmarks.timings import MESSAGE, chance, play_claude
from tests.servers import Echo
from tests.standin import Standin
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.bootstrap import App, LocalApp
from toolcrib.operations import direct_call, runs, search, sources, tools
from toolcrib.runs.models import RunRequest
from toolcrib.search.embedding import Embedder
from toolcrib.settings import Settings
from toolcrib.sources.source import SourceSettings

# Dollars for a million, in US East.
READ_UNITS, WRITE_UNITS = 0.125, 0.625


def row_bytes(value):
    """A row has its keys and version too, and a larger value is compressed."""
    return 120 + (len(zlib.compress(value, 3)) if len(value) >= 800 else len(value))


class CountingStore:
    """Counts in all, and for each partition."""

    def __init__(self, store):
        self._store, self.count, self.by_partition = store, Counter(), defaultdict(Counter)

    def get(self, partition, key):
        item = self._store.get(partition, key)
        self._query(partition, [item] if item else [])
        return item

    def scan(self, partition, **bounds):
        self._query(partition, items := self._store.scan(partition, **bounds))
        return items

    def scan_across(self, partitions, **bounds):
        for partition in partitions:
            self.scan(partition, **bounds)
        return self._store.scan_across(partitions, **bounds)

    def get_many(self, partition, keys):
        return self.get_across(dict.fromkeys(keys, partition))

    def get_across(self, partitions):
        items = self._store.get_across(partitions)
        for key, partition in partitions.items():
            units = math.ceil(row_bytes(items[key].value) / 4096) if key in items else 1
            # The catalog's tools are read in a transaction, at twice the price.
            self._charge(partition, reads=units * (2 if partition.startswith("catalog/") else 1))
        self.count.update(requests=math.ceil(len(partitions) / 100))
        return items

    def write(self, writes):
        for write in writes:
            # A write costs by the larger of the new row and the one that it replaces or deletes.
            rows = [write, self._store.get(write.partition, write.key)]
            units = math.ceil(max(row_bytes(getattr(row, "value", b"")) for row in rows) / 1024)
            self._charge(write.partition, writes=units * (2 if len(writes) > 1 else 1))
        self.count.update(requests=1)
        self._store.write(writes)

    def add(self, partition, key, amount, expires_at):
        self._charge(partition, requests=1, **{"writes" if amount else "reads": 1})
        return self._store.add(partition, key, amount, expires_at)

    def _query(self, partition, items):
        size = sum(row_bytes(item.value) for item in items)
        self._charge(partition, requests=1, reads=max(math.ceil(size / 4096), 1))

    def _charge(self, partition, **units):
        self.count.update(units)
        self.by_partition[partition].update(units)

    def send(self, task, delay_s=0):
        """Stands for the queue too. A run is worked at once, so that its cost is counted."""
        if task.kind == "run":
            self.work(task)


def count_features(folder, size, url):
    local = LocalApp(Settings(home=folder, prefetch=False, caller_starts_per_minute=10**6))
    store = CountingStore(local.backend.store)
    app = App(local.settings, replace(local.backend, store=store, queue=store))
    store.work = lambda task: app.work(task, app.clock() + 900)
    definitions = invented_tools(size, url)
    (folder / "tools.json").write_text(json.dumps(definitions))
    key = app.keys.create(Caller(name="bot", role="admin"))[1]

    def count(operation, *arguments, **keywords):
        store.count.clear()
        caller = app.keys.authenticate(key)
        operation(app, LOCAL if "sources" in operation.path else caller, *arguments, **keywords)
        return +store.count

    settings = SourceSettings(location=str(folder / "tools.json"))
    counted = count(sources.import_source, "s", sources.ImportRequest(settings=settings))
    app.embedder = RandomVectors(app.settings.embedding_model)
    while not app.indexer.catch_up(app.clock() + 600):
        pass
    yield "import and index", counted | store.count
    app.embedder = Embedder(app.settings.embedding_model)
    yield "sync, no change", count(sources.sync_source, "s")
    yield "list 100", count(tools.list_tools, limit=100)
    app.search.find(LOCAL, "warm")
    for mode in ("hybrid", "bm25", "regex"):
        request = search.SearchRequest(query=invented_query(chance, mode), mode=mode)
        yield f"search, {mode}", count(search.search, request)
    yield (
        "direct call",
        count(direct_call.call_tool, f"s__{definitions[0]['name']}", direct_call.CallRequest()),
    )
    for turn in range(1, 201):
        message = MESSAGE if turn in (1, 200) else "Keep this in mind. " * 20
        counted = count(runs.start_run, RunRequest(message=message, thread_id="long"))
        if turn in (1, 200):
            yield f"run of 3 model calls, turn {turn}", counted
    for part in ("journal", "runs", "driver"):
        delattr(app, part)
    request = RunRequest(message=MESSAGE, thread_id="long")
    yield "the next turn, in a function new to the thread", count(runs.start_run, request)


def main():
    print("| Feature | Tools | Requests | Read units | Write units | For 1,000 |")
    print("|---|--:|--:|--:|--:|--:|")
    with Standin() as claude, Echo() as echo:
        claude.policy = lambda request: (claude.requests.clear(), play_claude(request))[1]
        os.environ.update(ANTHROPIC_BASE_URL=claude.url, ANTHROPIC_API_KEY=claude.api_key)
        for size in (100, 10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                for feature, n in count_features(Path(folder), size, echo.url):
                    dollars = (n["reads"] * READ_UNITS + n["writes"] * WRITE_UNITS) / 1000
                    cells = [f"{x:,}" for x in (size, n["requests"], n["reads"], n["writes"])]
                    print(f"| {feature} | {' | '.join(cells)} | ${dollars:.4f} |")


if __name__ == "__main__":
    main()
