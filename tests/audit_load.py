"""Finds one user's writes in a large audit trail, and counts the rows read at the store's port.

python -m tests.audit_load
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from toolcrib.access.caller import LOCAL
from toolcrib.audit.trail import Record
from toolcrib.bootstrap import App, LocalApp
from toolcrib.operations.audit import list_audit
from toolcrib.ports import MAX_WRITES
from toolcrib.settings import Settings

USERS, DAYS, DAY_S = 101, 28, 86_400


class RowCounter:
    def __init__(self, store):
        self._store, self.rows = store, 0

    def __getattr__(self, name):
        return getattr(self._store, name)

    def scan_across(self, partitions, **bounds):
        """DynamoDB reads up to the limit in each partition."""
        self.rows += sum(len(self._store.scan(partition, **bounds)) for partition in partitions)
        return self._store.scan_across(partitions, **bounds)

    def get_across(self, partitions):
        self.rows += len(partitions)
        return self._store.get_across(partitions)


def week_of_writes(app, count, records_a_row=1):
    """Store `count` records, half of them writes. Return how many were found and rows were read."""
    now, rows, writes, expected = app.clock(), count // records_a_row, [], []
    since = now - 7 * DAY_S
    for number in range(rows):
        at = now - DAYS * DAY_S * (number + 0.5) / rows
        fields = {"at": at, "user": f"user {number % USERS}", "write": number % 2 == 0}
        record = Record(caller="bot", caller_id="bot", tool="pay", outcome="succeeded", **fields)
        writes += app.audit.writes(str(number), [record] * records_a_row, is_new=True)
        if record.user == "user 7" and record.write and at >= since:
            expected += [at] * records_a_row
    for start in range(0, len(writes), MAX_WRITES):
        app.backend.store.write(writes[start : start + MAX_WRITES])

    counter = RowCounter(app.backend.store)
    reader = App(app.settings, replace(app.backend, store=counter), app.clock)
    found, cursor = [], ""
    while cursor is not None:
        page = list_audit(reader, LOCAL, "user 7", writes=True, since=str(since), cursor=cursor)
        found, cursor = found + page.records, page.next_cursor
    assert [record.at for record in found] == expected != []
    return len(found), counter.rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        found, rows_read = week_of_writes(LocalApp(Settings(home=Path(home))), 100_000)
    print(f"Found {found} of 100,000 records by reading {rows_read} rows.")
