"""The catalog keeps tools in memory while its revision stands."""

import pytest

from toolcrib.access.caller import LOCAL
from toolcrib.backends.local.store import SqliteStore
from toolcrib.catalog.admit import admit
from toolcrib.catalog.catalog import Catalog


class WatchedStore:
    """Counts the reads of tools, and can show a write's other rows before its tools."""

    def __init__(self, store):
        self.store = store
        self.reads = 0
        self.now = 0
        self.midway = lambda: None

    def __getattr__(self, name):
        return getattr(self.store, name)

    def get_many(self, partition, keys):
        self.reads += 1
        return self.store.get_many(partition, keys)

    def write(self, writes):
        self.store.write([write for write in writes if write.partition != "catalog/tools"])
        self.midway()
        self.store.write([write for write in writes if write.partition == "catalog/tools"])


@pytest.fixture
def store(tmp_path):
    return WatchedStore(SqliteStore(tmp_path / "toolcrib.db"))


@pytest.fixture
def catalog(store):
    catalog = Catalog(store, lambda: None, lambda: store.now)
    catalog.put([refund(requires_approval=False)])
    return catalog


def refund(**fields):
    schema = {"type": "object"}
    return admit({"name": "refund", "description": "Refund.", "input_schema": schema, **fields})


def test_a_tool_is_read_twice_at_most_while_the_revision_stands(store, catalog):
    for store.now in range(100):
        catalog.get("refund", LOCAL)
    assert store.reads == 2


def test_another_writers_change_shows_at_once(store, catalog):
    assert not catalog.get("refund", LOCAL).requires_approval
    Catalog(store, lambda: None).put([refund(requires_approval=True)])
    assert catalog.get("refund", LOCAL).requires_approval


def test_a_tool_read_in_the_middle_of_a_write_is_not_kept(store, catalog):
    store.midway = lambda: catalog.get("refund", LOCAL)
    catalog.put([refund(requires_approval=True)])
    store.now += 2
    assert catalog.get("refund", LOCAL).requires_approval
