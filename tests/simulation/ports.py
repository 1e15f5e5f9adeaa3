"""Storage in memory, with a point for faults on both sides of every write."""

import json
from collections import defaultdict

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, MAX_WRITES, Item, Put


class MemoryStore:
    def __init__(self, scheduler, conditional):
        self.partitions = defaultdict(dict)
        # Every journal entry that was ever written, with its thread.
        self.entries = []
        self._conditional = conditional
        self._scheduler = scheduler

    def get(self, partition, key):
        self._point("before a read")
        return self.partitions[partition].get(key)

    def get_many(self, partition, keys):
        self._point("before a read")
        return {key: item for key in sorted(keys) if (item := self.partitions[partition].get(key))}

    def get_across(self, partitions):
        self._point("before a read")
        found = {key: self.partitions[name].get(key) for key, name in sorted(partitions.items())}
        return {key: item for key, item in found.items() if item}

    def scan(self, partition, **bounds):
        return self.scan_across([partition], **bounds)

    def scan_across(self, partitions, *, after="", before=None, limit=None, reverse=False):
        self._point("before a read")
        items = [item for name in partitions for item in self.partitions[name].values()]
        inside = [i for i in items if after < i.key and (before is None or i.key < before)]
        return sorted(inside, key=lambda item: item.key, reverse=reverse)[:limit]

    def write(self, writes):
        assert len({(w.partition, w.key) for w in writes}) == len(writes) <= MAX_WRITES
        self._point("before a write")
        for write in writes:
            item = self.partitions[write.partition].get(write.key)
            checked = self._conditional or write.key != "head"
            if checked and write.if_version not in (None, item.version if item else ABSENT):
                self._scheduler.note("loses a write")
                raise Conflict("An item has changed since it was read.")
        for write in writes:
            self._apply(write)
        self._point("after a write")

    def add(self, partition, key, amount, expires_at):
        self._point("before a count")
        counters = self.partitions[partition]
        counters[key] = total = counters.get(key, 0) + amount
        return total

    def _apply(self, write):
        if not isinstance(write, Put):
            self.partitions[write.partition].pop(write.key, None)
            return
        self.partitions[write.partition][write.key] = Item(write.key, write.value, write.version)
        if write.partition.startswith("journal/") and write.key != "head":
            page = json.loads(write.value)
            self.entries += [entry | {"thread": write.partition} for entry in page]
            steps = " ".join(f"{entry['type']}:{entry['run'][-4:]}" for entry in page)
            self._scheduler.note(f"writes {steps}")

    def _point(self, where):
        if self._scheduler.current:  # Not while the world is being set up.
            self._scheduler.point(where)


class MemoryBlobs:
    def __init__(self, scheduler):
        self.values = {}
        self._scheduler = scheduler

    def get(self, key):
        self._scheduler.point("before a read")
        return self.values.get(key)

    def put(self, key, value):
        self._scheduler.point("before a blob's write")
        self.values[key] = value
        self._scheduler.point("after a blob's write")

    def delete(self, folder):
        self._scheduler.point("before a blob's write")
        self.values = {k: v for k, v in self.values.items() if not k.startswith(f"{folder}/")}
        self._scheduler.point("after a blob's write")
