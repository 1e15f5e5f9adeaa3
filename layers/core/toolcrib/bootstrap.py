"""The composition root: the one place that knows how the parts fit together.

Parts are imported and built on first use, so a search never loads `anthropic`, and a request that
only reads a run never loads the embedding model.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from toolcrib.ports import Backend, Task
from toolcrib.settings import Settings

if TYPE_CHECKING:
    from toolcrib.catalog.catalog import Catalog

T = TypeVar("T")


class _part(cached_property[T]):  # noqa: N801
    """A `cached_property` that two threads never build twice."""

    _building = threading.RLock()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with self._building:
            return super().__get__(instance, owner)


class App:
    def __init__(
        self, settings: Settings, backend: Backend, clock: Callable[[], float] = time.time
    ) -> None:
        self.settings = settings
        self.backend = backend
        self.clock = clock

    @_part
    def catalog(self) -> Catalog:
        from toolcrib.catalog.catalog import Catalog

        return Catalog(self.backend.store, on_change=self.request_indexing)

    @_part
    def search(self) -> Any:
        from toolcrib.search.search import Search

        return Search(
            self.catalog, self.backend, self.embedder, self.settings, self.request_indexing
        )

    @_part
    def embedder(self) -> Any:
        from toolcrib.search.embedder import Embedder

        return Embedder(self.settings.embedding_model)

    @_part
    def indexer(self) -> Any:
        from toolcrib.search.indexer import Indexer

        return Indexer(self.catalog, self.backend, self.embedder, self.clock)

    @_part
    def targets(self) -> Any:
        from toolcrib.targets.targets import Targets

        return Targets(self.backend.secrets, self.backend.cloud, self.clock)

    @_part
    def sources(self) -> Any:
        from toolcrib.sources.sources import Sources

        return Sources(self.catalog, self.backend, self.targets, self.clock)

    @_part
    def deliveries(self) -> Any:
        from toolcrib.delivery.deliveries import Deliveries

        return Deliveries(self.backend, self.settings, self.clock)

    def request_indexing(self) -> None:
        """Have changed tools embedded. Deployed, the catalog's stream sees to that."""

    def work(self, task: Task, deadline: float) -> None:
        """Do one task from the queue, and be done by the deadline."""
        match task.kind:
            case "index":
                if not self.indexer.catch_up(min(deadline, self.clock() + 3)):
                    self.backend.queue.send(task)
            case "sync":
                self.sources.sync_on_schedule(task.id)
            case "delivery":
                self.deliveries.deliver(task.id)


class LocalApp(App):
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        from toolcrib.backends.aws.cloud import AwsCloud
        from toolcrib.backends.local.blobs import FileBlobs
        from toolcrib.backends.local.queue import ThreadQueue
        from toolcrib.backends.local.secrets import EnvironmentSecrets
        from toolcrib.backends.local.store import SqliteStore

        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._store = SqliteStore(settings.home / "toolcrib.db")
        self._queue = ThreadQueue(lambda task: self.work(task, self.clock() + 86_400))
        backend = Backend(
            store=self._store,
            blobs=FileBlobs(settings.home / "blobs"),
            queue=self._queue,
            secrets=EnvironmentSecrets(),
            own_secrets=EnvironmentSecrets("TOOLCRIB_"),
            cloud=AwsCloud(),
        )
        super().__init__(settings, backend, clock)

    def request_indexing(self) -> None:
        self._queue.send(Task("index"))

    def close(self) -> None:
        self._queue.close()
