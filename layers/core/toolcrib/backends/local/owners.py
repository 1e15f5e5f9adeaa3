"""Which of the processes on one home works a run.

The process that accepted a run works it for as long as it lives, and others send it their tasks. A
server that is gone leaves its runs to the next server. A run with no owner left is worked by a
server, or by a client that is asked to answer or wait for that run or one behind it.

A process shows that it lives by a lock on a file, which the system drops however the process ends.
"""

import secrets
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from toolcrib.errors import Conflict, Unavailable
from toolcrib.ports import Queue, Store, Task
from toolcrib.runs.owners import Owners
from toolcrib.tables import Table

_SERVER = "server-"
_LOOK_EVERY_S = 0.1
# A file is made a moment before it is locked, so only an old one is taken for a leftover.
_LEFTOVER_S = 3600


class LocalOwners(Owners):
    def __init__(self, folder: Path, store: Store, queue: Queue) -> None:
        self._folder = folder
        self._store = store
        self._queue = queue
        self._id = secrets.token_hex(8)
        self._is_server = False
        self._followed: set[str] = set()
        # The lock for each name of this process.
        self._held: dict[str, sqlite3.Connection] = {}
        self._naming = threading.Lock()
        self._closed = threading.Event()

    def serve(self) -> None:
        self._is_server = True
        self.own()

    def own(self) -> str:
        name = f"{_SERVER if self._is_server else 'client-'}{self._id}"
        with self._naming:
            if name not in self._held and not self._closed.is_set():
                self._held[name] = self._lock(name)
                threading.Thread(target=self._read_inbox, args=[name], daemon=True).start()
        return name

    def follow(self, run_id: str) -> None:
        if not self._is_server:  # Its sweep follows every run.
            self._followed.add(run_id)

    def forget(self, run_id: str) -> None:
        self._followed.discard(run_id)

    def pass_on(self, task: Task, owner: str | None) -> bool:
        worker = self._other_worker(owner)
        if worker:
            key, expires_at = f"{task.kind}/{task.id}", time.time() + _LEFTOVER_S
            self._inbox(worker).save(key, task, expires_at=expires_at)
        return worker is not None

    def take(self, run_id: str, owner: str | None, goal_id: str) -> bool:
        is_followed = goal_id in self._followed
        if self.pass_on(Task("run", run_id), owner):
            if is_followed:
                self._queue.send(Task("run", goal_id), 1)  # In case that process ends first.
            return False
        if is_followed:
            self.follow(run_id)  # If it has to pause, it comes back under its own id.
        return is_followed or self._is_server or owner in self._held

    def close(self) -> None:
        with self._naming:
            self._closed.set()
            for name, lock in self._held.items():
                lock.close()
                (self._folder / name).unlink(missing_ok=True)

    def _other_worker(self, owner: str | None) -> str | None:
        if owner in self._held:
            return None
        if owner and self._lives(owner):
            return owner
        # 0.1.0 named no owner, and its runs count as a server's.
        if self._is_server or (owner and not owner.startswith(_SERVER)):
            return None
        servers = sorted(path.name for path in self._folder.glob(f"{_SERVER}*"))
        return next(filter(self._lives, servers), None)

    def _lock(self, name: str) -> sqlite3.Connection:
        """SQLite's locks work on every system, and between two apps in one process."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for path in self._folder.iterdir():
                with suppress(FileNotFoundError):
                    is_old = path.stat().st_mtime < time.time() - _LEFTOVER_S
                    if is_old and not self._lives(path.name):
                        path.unlink()
            (self._folder / name).touch(0o600)
            lock = sqlite3.connect(self._folder / name, check_same_thread=False)
            lock.execute("PRAGMA journal_mode=OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except (OSError, sqlite3.Error) as exc:
            raise Unavailable(f"Could not lock a file in {self._folder}: {exc}") from exc
        return lock

    def _lives(self, name: str) -> bool:
        address = f"{(self._folder / name).absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, timeout=0, uri=True)) as reader:
                reader.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as exc:
            return exc.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def _inbox(self, name: str) -> Table[Task]:
        return Table(self._store, f"inbox/{name}", Task)

    def _read_inbox(self, name: str) -> None:
        inbox = self._inbox(name)
        while not self._closed.wait(_LOOK_EVERY_S):
            # The next look makes up for either of these.
            with suppress(Conflict, Unavailable):
                for row in list(inbox.scan()):
                    self._queue.send(row.value)
                    self._store.write([inbox.delete(row.key, row.version)])
