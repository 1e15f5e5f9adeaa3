"""The store in one SQLite file, which several processes may share."""

import json
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from toolcrib.errors import Conflict, Unavailable
from toolcrib.ports import ABSENT, FORMAT_VERSION, Item, Put, Write, check_transaction

# The statements that bring a file to each format from the one before. A new file is at 0.
_UPGRADES = {
    1: [
        """CREATE TABLE items (
            partition TEXT, key TEXT, version TEXT, expires_at REAL, value BLOB,
            PRIMARY KEY (partition, key)
        )""",
        "CREATE INDEX expiring ON items (expires_at) WHERE expires_at IS NOT NULL",
    ],
    # 0.1.0 checks the format only when it opens the file. Without the column that it knows, one
    # that is still running fails too, and does not misread the rows that `migration` moves.
    2: ["ALTER TABLE items RENAME COLUMN version TO ver"],
}
_READERS = 4
_FULL_BYTES = 100_000
_SELECT = "SELECT key, value, ver, expires_at FROM items"


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._keep_private()
        # Not one for each thread: hundreds of threads would use up the process's open files.
        self._readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        try:
            self._writer, *readers = (
                sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
                for _ in range(1 + _READERS)
            )
        except sqlite3.DatabaseError as exc:
            raise self._unusable(exc) from exc
        for reader in readers:
            self._readers.put(reader)
        # SQLite's own lock polls with sleeps, so the threads of one process queue here instead.
        self._writing = threading.Lock()
        self._write("PRAGMA secure_delete = ON")  # Or a deleted thread would stay in free pages.
        if self._format() < FORMAT_VERSION:
            self._upgrade()

    def get(self, partition: str, key: str) -> Item | None:
        rows = self._query(f"{_SELECT} WHERE partition = ? AND key = ?", partition, key)
        return Item(*rows[0]) if rows else None

    def get_many(self, partition: str, keys: Collection[str]) -> dict[str, Item]:
        sql = f"{_SELECT} WHERE partition = ? AND key IN (SELECT value FROM json_each(?))"
        return {row[0]: Item(*row) for row in self._query(sql, partition, json.dumps(list(keys)))}

    def get_across(self, partitions: Mapping[str, str]) -> dict[str, Item]:
        sql = f"{_SELECT} WHERE (partition, key) IN (SELECT value, key FROM json_each(?))"
        return {row[0]: Item(*row) for row in self._query(sql, json.dumps(partitions))}

    def scan(self, partition: str, **bounds: Any) -> list[Item]:
        return self.scan_across([partition], **bounds)

    def scan_across(
        self,
        partitions: Sequence[str],
        *,
        after: str = "",
        before: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[Item]:
        order = f"ORDER BY key {'DESC' if reverse else 'ASC'}"
        where = f"WHERE partition IN ({','.join('?' * len(partitions))}) AND key > ? AND key < ?"
        sql = f"{_SELECT} {where} {order} LIMIT ?"
        if len(partitions) > 1:
            # Merge the keys in the index alone, so that only the chosen rows' values are read.
            chosen = f"SELECT rowid FROM items {where} {order} LIMIT ?"
            sql = f"{_SELECT} WHERE rowid IN ({chosen}) {order}"
        # SQLite sorts every blob after all text, so an empty blob is a bound that every key meets.
        upper = b"" if before is None else before
        return [Item(*row) for row in self._query(sql, *partitions, after, upper, limit or -1)]

    def write(self, writes: Sequence[Write]) -> None:
        check_transaction(writes)
        with self._transaction():
            for write in writes:
                self._apply(write)

    def add(self, partition: str, key: str, amount: int, expires_at: float) -> int:
        if not amount:
            return int(item.value) if (item := self.get(partition, key)) else 0
        # A counter is not worth a wait for the disk; the next full write flushes it.
        with self._transaction(synchronous="NORMAL"):
            total = self.add(partition, key, 0, expires_at) + amount
            self._apply(Put(partition, key, b"%d" % total, expires_at=expires_at))
        return total

    def drop_expired(self, now: float) -> None:
        with self._transaction():
            self._write("DELETE FROM items WHERE expires_at < ?", now)

    def _keep_private(self) -> None:
        """Let only the owner read the file. SQLite gives the files beside it the same mode."""
        try:
            # An existing file is not opened: closing it would drop this process's locks on it.
            with suppress(FileExistsError):
                self._path.touch(0o600, exist_ok=False)
            for suffix in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError):
                    Path(f"{self._path.resolve()}{suffix}").chmod(0o600)
        except OSError as exc:
            raise Unavailable(f"Cannot use {self._path}: {exc.strerror}.") from exc

    def _format(self) -> int:
        stored: int = self._write("PRAGMA user_version")[0][0]
        if stored > FORMAT_VERSION:
            raise Unavailable(
                f"{self._path} is from a later toolcrib (format {stored}). Upgrade it."
            )
        return stored

    def _upgrade(self) -> None:
        self._turn_on_wal()
        with self._transaction():
            # Read again under the lock, since another process may have upgraded the file.
            for number in range(self._format() + 1, FORMAT_VERSION + 1):
                for statement in _UPGRADES[number]:
                    self._write(statement)
            self._write(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _turn_on_wal(self, tries: int = 100) -> None:
        try:
            self._writer.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as exc:
            # SQLite does not wait for another process that is turning WAL on.
            if exc.sqlite_errorcode != sqlite3.SQLITE_BUSY or tries == 1:
                raise self._unusable(exc) from exc
            time.sleep(0.02)
            self._turn_on_wal(tries - 1)

    def _apply(self, write: Write) -> None:
        place = (write.partition, write.key)
        if write.if_version is not None:
            rows = self._write("SELECT ver FROM items WHERE partition = ? AND key = ?", *place)
            if (rows[0][0] if rows else ABSENT) != write.if_version:
                raise Conflict(f"{write.partition}/{write.key} has changed since it was read.")
        if isinstance(write, Put):
            row = (*place, write.version, write.expires_at, write.value)
            self._write("REPLACE INTO items VALUES (?, ?, ?, ?, ?)", *row)
        else:
            self._write("DELETE FROM items WHERE partition = ? AND key = ?", *place)

    @contextmanager
    def _transaction(self, synchronous: str = "FULL") -> Iterator[None]:
        with self._writing:
            self._write(f"PRAGMA synchronous = {synchronous}")
            self._write("BEGIN IMMEDIATE")
            try:
                yield
                self._write("COMMIT")
            except Unavailable:
                # A write that filled the disk would otherwise keep that space in the WAL.
                self._writer.rollback()
                with suppress(Unavailable):
                    self._write("PRAGMA wal_checkpoint(TRUNCATE)")
                raise
            finally:
                self._writer.rollback()

    def _write(self, sql: str, *parameters: object) -> list[Any]:
        return self._execute(self._writer, sql, parameters)

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        connection = self._readers.get()
        try:
            return self._execute(connection, sql, parameters)
        finally:
            self._readers.put(connection)

    def _execute(self, connection: sqlite3.Connection, sql: str, parameters: Any) -> list[Any]:
        try:
            return connection.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as exc:
            raise self._unusable(exc) from exc

    def _unusable(self, cause: sqlite3.DatabaseError) -> Unavailable:
        # SQLite reports some of its failures on a full disk as mere I/O errors.
        is_full = shutil.disk_usage(self._path.parent).free < _FULL_BYTES
        advice = " The disk is full." if is_full else ""
        return Unavailable(f"Cannot use {self._path}: {cause}.{advice}")
