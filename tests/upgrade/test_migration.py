"""Format 1 becomes format 2 while toolcrib works. tests/aws repeats `TestOverlap` on DynamoDB."""

import shutil
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from tests.upgrade import recording
from tests.upgrade.test_stored import check_listings
from tests.upgrade.upgraded import FACTS, Upgraded
from toolcrib.backends.local.store import SqliteStore
from toolcrib.migration import MigratingStore
from toolcrib.ports import Put
from toolcrib.tables import shard_of, shards

SPREAD = ("runs", "runs/all", "runs/waiting", "alarms", "deliveries", "slack/posted", "threads/")
RECORDED = [row for row in recording.read_rows("sqlite.jsonl") if row[0].startswith(SPREAD)]
OLD_PARTITIONS = sorted({row[0] for row in RECORDED})


class Killed(BaseException):
    pass


class Interrupted:
    """A store that lets something happen before one of its writes."""

    def __init__(self, store, number, interrupt):
        self._store, self._interrupt, self.writes_left = store, interrupt, number

    def write(self, writes):
        self.writes_left -= 1
        if self.writes_left == -1:
            self._interrupt()
        self._store.write(writes)

    def __getattr__(self, name):
        return getattr(self._store, name)


def migrate(store, time_s=60):
    migrating = MigratingStore(store, lambda: FACTS["clock"])
    migrating.migrate(time_s, overlap_s=0)
    return migrating


def seen(store):
    """Return the spread tables' rows as a new process sees them, in the recording's form."""
    migrating = MigratingStore(store, lambda: FACTS["clock"])
    return sorted(
        [name, item.key, item.version, item.expires_at, item.value]
        for name in OLD_PARTITIONS
        for item in migrating.scan_across(shards(name))
    )


def assert_migrated(store):
    assert MigratingStore(store, lambda: FACTS["clock"]).is_done()
    assert [item.key for item in store.scan_across(OLD_PARTITIONS)] == ["!"]
    assert seen(store) == sorted(RECORDED)
    for name in ("keys", "destinations"):
        assert all(store.scan(shard) == store.scan(name) != [] for shard in shards(name))


@pytest.mark.parametrize("event", ["killed", "overtaken"])
def test_no_row_is_lost_whatever_happens_at_any_write(recorded_home, tmp_path, event):
    def interrupt():
        if event == "killed":
            raise Killed
        migrate(store)

    for number in count():
        store = SqliteStore(shutil.copy(recorded_home / "toolcrib.db", tmp_path / f"{number}.db"))
        interrupted = Interrupted(store, number, interrupt)
        try:
            migrate(interrupted)
        except Killed:
            assert seen(store) == sorted(RECORDED)
            migrate(store)
        assert_migrated(store)
        if interrupted.writes_left >= 0:
            break
    assert number > 2 * len(OLD_PARTITIONS)


def test_a_write_during_a_move_is_not_undone_by_it(recorded_home, tmp_path):
    run_id = FACTS["runs"]["completed"]
    [version] = [row[2] for row in RECORDED if row[:2] == ["runs", run_id]]
    newer = Put(shard_of("runs", run_id), run_id, b'{"run": {"caller": "bot"}}', version)

    def write():
        MigratingStore(store, lambda: FACTS["clock"]).write([newer])

    for number in count():
        store = SqliteStore(shutil.copy(recorded_home / "toolcrib.db", tmp_path / f"{number}.db"))
        interrupted = Interrupted(store, number, write)
        migrating = migrate(interrupted)
        if interrupted.writes_left >= 0:
            break
        assert migrating.get(newer.partition, run_id).value == newer.value


def test_a_store_too_large_for_one_sweep_is_moved_by_several(recorded_home):
    store = SqliteStore(recorded_home / "toolcrib.db")

    sweeps = next(number for number in range(1, 100) if migrate(store, time_s=0).is_done())

    assert sweeps > 1
    assert_migrated(store)


def test_the_release_can_neither_open_the_file_nor_go_on_reading_it(recorded_home, make_app):
    with closing(sqlite3.connect(recorded_home / "toolcrib.db")) as release:
        query = "SELECT key, value, version FROM items"
        assert release.execute(query).fetchall()

        make_app()

        assert release.execute("PRAGMA user_version").fetchall() == [(2,)]
        with pytest.raises(sqlite3.OperationalError):
            release.execute(query)


class TestOverlap:
    def test_all_is_listed_alike_after_the_sweep_has_moved_it(self, open_recorded, outside):
        app = open_recorded()
        assert app.backend.store.scan_across(shards("runs"), limit=1)

        app.backend.store.migrate(600, overlap_s=0)

        assert [item.key for item in app.backend.store.scan_across(OLD_PARTITIONS)] == ["!"]
        check_listings(Upgraded(open_recorded(), outside))

    def test_what_an_old_worker_writes_afterwards_is_moved_too(self, open_recorded):
        store = open_recorded().backend.store
        store.migrate(600, overlap_s=0)
        late = [Put("alarms", "000000000001/run/x", b""), Put("runs", "x", b"{}")]
        store.write(late)

        store.migrate(600, overlap_s=0)

        for put in late:
            assert store.get(put.partition, put.key) is None
            assert store.get(shard_of(put.partition, put.key), put.key).version == put.version
