"""The composition root: the one place that knows how the parts fit together.

Parts are imported and built on first use, so a search never loads `anthropic`, and a request that
only reads a run never loads the embedding model.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, assert_never

from toolcrib import alarms
from toolcrib.access.caller import SLACK_CALLER
from toolcrib.access.keys import Keys
from toolcrib.audit.trail import Trail
from toolcrib.catalog.catalog import Catalog
from toolcrib.claude.client import new_client
from toolcrib.errors import Invalid, NotFound
from toolcrib.migration import MigratingStore
from toolcrib.ports import Backend, Cipher, Task
from toolcrib.runs.owners import Owners
from toolcrib.runs.run_settings import RunSettings
from toolcrib.settings import AwsSettings, Settings

if TYPE_CHECKING:
    import anthropic

    from toolcrib.access.caller import Caller
    from toolcrib.access.issuer import Issuer
    from toolcrib.backends.local.owners import LocalOwners
    from toolcrib.catalog.target import ClientFile
    from toolcrib.catalog.tool import Tool
    from toolcrib.delivery.deliveries import Deliveries
    from toolcrib.delivery.slack_inbox import SlackInbox
    from toolcrib.runs.agents import Agents
    from toolcrib.runs.budgets import Budgets
    from toolcrib.runs.discovery import Discovery
    from toolcrib.runs.driver import Driver
    from toolcrib.runs.follower import Follower
    from toolcrib.runs.journal import Journal
    from toolcrib.runs.ledger import Ledger
    from toolcrib.runs.models import Run, RunRequest
    from toolcrib.runs.runs import Runs
    from toolcrib.runs.sign_in_waits import SignInWaits
    from toolcrib.runs.summaries import RunSummary
    from toolcrib.runs.thread import Progress
    from toolcrib.scripts.script import Sandbox
    from toolcrib.search.embedding import Embedder
    from toolcrib.search.indexer import Indexer
    from toolcrib.search.search import Search
    from toolcrib.sources.store import Sources
    from toolcrib.sources.sync import Imports
    from toolcrib.sources.tasks import SourceTasks
    from toolcrib.targets.connections.connections import Connections
    from toolcrib.targets.connections.sign_ins import SignIns
    from toolcrib.targets.given import GivenValues
    from toolcrib.targets.targets import Targets

# The local indexer works in slices of this length, so that a process can end between two.
_INDEX_SLICE_S = 3
# How long each sweep, and the opening of a local home, may spend on moving 0.1.0's rows.
_SWEEP_MIGRATION_S = 30
_OPEN_MIGRATION_S = 1
# The layer's build puts the embedding model beside the package.
_BUNDLED_MODEL = Path(__file__).parents[1] / "embedding-model"

if TYPE_CHECKING:
    _part = cached_property
else:

    class _part(cached_property):
        """A `cached_property` that two threads never build twice."""

        _building = threading.RLock()

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            with self._building:
                return super().__get__(instance, owner)


class App:
    # Whether a request is cut off if it takes longer than its longest wait.
    is_behind_gateway = True
    # How long 0.1.0 may work beside this release: a stack's update, and a worker's 15 minutes.
    overlap_s = 3600
    owners = Owners()
    # The port of `toolcrib serve`.
    port = 8080
    # Whether a run's readers are in other processes than its worker.
    shares_drafts = False
    # Whether a reply reaches the caller only once it is whole, and how long it may take.
    buffers_replies = False
    longest_reply_s: float = 3600

    def __init__(
        self, settings: Settings, backend: Backend, clock: Callable[[], float] = time.time
    ) -> None:
        self.settings = settings
        self._migrating = MigratingStore(backend.store, clock)
        self.backend = replace(backend, store=self._migrating)
        self.clock = clock
        read_token = self._read_token if settings.oidc_issuer else None
        self.keys = Keys(self.backend.store, clock, read_token)
        self.audit = Trail(self.backend.store, settings.audit_days, clock)
        self.catalog = Catalog(self.backend.store, self.request_indexing, clock, self._rejudged)
        self._run_settings = RunSettings.model_validate(settings)
        # A client is kept until its key changes.
        self._client_for = lru_cache(maxsize=1)(partial(new_client, settings))

    @_part
    def _issuer(self) -> Issuer:
        from toolcrib.access.issuer import Issuer

        settings = self.settings
        return Issuer(
            settings.oidc_issuer,
            settings.oidc_audience,
            settings.oidc_scopes,
            settings.oidc_groups_claim,
            settings.oidc_groups or {},
        )

    def _read_token(self, token: str) -> Caller:
        return self._issuer.authenticate(token)

    @_part
    def search(self) -> Search:
        from toolcrib.search.search import Search

        return Search(
            self.catalog,
            self.backend,
            self.embedder,
            self.settings,
            self.request_indexing,
            self.clock,
        )

    @_part
    def embedder(self) -> Embedder:
        from toolcrib.search.embedding import Embedder

        return Embedder(self.settings.embedding_model)

    @_part
    def indexer(self) -> Indexer:
        from toolcrib.search.indexer import Indexer

        return Indexer(self.catalog, self.backend, self.embedder, self.clock)

    @_part
    def targets(self) -> Targets:
        from toolcrib.targets.targets import Targets

        def read_values(file: ClientFile) -> GivenValues:
            from toolcrib.formats.mcp_config import values_in  # Only some calls need the readers.

            return values_in(file)

        return Targets(
            self.backend.secrets, self.backend.cloud, self.clock, read_values, self.connections
        )

    @_part
    def cipher(self) -> Cipher:
        from toolcrib.backends.local.cipher import FileCipher

        return FileCipher(self.settings.home / "connections.key")

    @_part
    def connections(self) -> Connections:
        from toolcrib.targets.connections.connections import Connections

        return Connections(self.backend, self.cipher, self.clock)

    @_part
    def sign_ins(self) -> SignIns:
        from toolcrib.targets.connections.sign_ins import SignIns

        store = self.backend.store
        return SignIns(store, self.connections, self.cipher, self.public_url, self.clock)

    @_part
    def sign_in_waits(self) -> SignInWaits:
        from toolcrib.runs.sign_in_waits import SignInWaits

        return SignInWaits(
            self.backend.store, self.connections, self.sign_ins, self.runs, self.resume, self.clock
        )

    @_part
    def sandbox(self) -> Sandbox:
        from toolcrib.scripts.local import LocalSandbox

        return LocalSandbox()

    @_part
    def sources(self) -> Sources:
        from toolcrib.sources.store import Sources

        return Sources(self.catalog, self.backend.store, self.clock)

    @_part
    def imports(self) -> Imports:
        from toolcrib.sources.sync import Imports

        return Imports(self.sources, self.backend, self.targets)

    @_part
    def source_tasks(self) -> SourceTasks:
        from toolcrib.sources.tasks import SourceTasks

        return SourceTasks(self.sources, self.imports, self.backend)

    @_part
    def deliveries(self) -> Deliveries:
        from toolcrib.delivery.deliveries import Deliveries

        return Deliveries(self.backend, self.settings, self.clock, self._read_run)

    @_part
    def slack_inbox(self) -> SlackInbox:
        from toolcrib.delivery.slack_inbox import SlackInbox

        return SlackInbox(
            self.backend, self.settings, self.runs, self.journal, self.agents, self.clock
        )

    @_part
    def agents(self) -> Agents:
        from toolcrib.runs.agents import Agents

        return Agents(self.backend.store, self.catalog)

    @_part
    def budgets(self) -> Budgets:
        from toolcrib.runs.budgets import Budgets

        return Budgets(self.backend.store, self.settings, self.clock)

    @_part
    def ledger(self) -> Ledger:
        from toolcrib.runs.ledger import Ledger

        return Ledger(self.backend.store, self.settings.audit_days)

    @_part
    def journal(self) -> Journal:
        from toolcrib.runs.feed import Feed
        from toolcrib.runs.journal import Journal

        feed = Feed(self.backend.store, is_shared=self.shares_drafts)
        return Journal(
            self.backend,
            self.owners,
            self.deliveries,
            self.audit,
            self.ledger,
            feed,
            self._run_settings,
            self.clock,
        )

    @_part
    def discovery(self) -> Discovery:
        from toolcrib.runs.briefing import Briefing
        from toolcrib.runs.discovery import Discovery

        return Discovery(self.catalog, self.search, Briefing(self.backend.store, self.clock))

    @_part
    def runs(self) -> Runs:
        from toolcrib.runs.runs import Runs

        return Runs(
            self.journal,
            self.backend.blobs,
            self.budgets,
            self._run_settings,
            self.agents,
            self._check_run,
        )

    @_part
    def driver(self) -> Driver:
        from toolcrib.runs.driver import Driver
        from toolcrib.runs.model_step import ModelStep
        from toolcrib.runs.outage import Outages
        from toolcrib.runs.script_step import ScriptStep
        from toolcrib.runs.tool_step import ToolStep

        blobs = self.backend.blobs
        scripts = ScriptStep(lambda: self.sandbox, blobs)
        return Driver(
            self.journal,
            self.backend.queue,
            self.keys,
            self.discovery,
            ModelStep(
                self.claude_client,
                self.discovery,
                self.budgets,
                Outages(self.backend.store, self.clock),
                blobs,
            ),
            ToolStep(
                self.catalog,
                self.discovery,
                self.targets,
                blobs,
                scripts,
                self.budgets,
                self.sign_in_waits,
            ),
            self._shown,
            self.clock,
        )

    def claude_client(self) -> anthropic.Anthropic:
        return self._client_for(None)

    def public_url(self) -> str:
        """Return the address at which browsers reach the API, with no slash at its end."""
        return self.settings.public_url.rstrip("/") or self._own_url()

    def _own_url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def request_indexing(self) -> None:
        """Have changed tools embedded, if this app has an indexer at work."""

    def resume(self, run_id: str) -> None:
        """Have a run worked, because this process's user has started, answered or awaits it."""
        self.owners.follow(run_id)
        self.backend.queue.send(Task("run", run_id))

    def follow(self, caller: Caller, run_id: str, cursor: str | None = None) -> Follower:
        """Return a run's events as they happen, with its text, until it ends or waits."""
        from toolcrib.runs.follower import Follower

        caller.require("agent")
        summary = partial(self.runs.summary, caller, run_id, or_approver=True)
        return Follower(self.journal, summary, cursor)

    def work(self, task: Task, deadline: float) -> None:
        """Do one task from the queue, and be done by the deadline."""
        match task.kind:
            case "run":
                self.driver.advance(task.id, deadline)
            case "thread":
                self.runs.expire_thread(task.id)
            case "delivery":
                self.deliveries.deliver(task.id)
            case "slack":
                self.slack_inbox.work(task.id)
            case "sync":
                self.imports.sync_on_schedule(task.id)
            case "source":
                self.source_tasks.work(task.id)
            case "connection":
                self.sign_in_waits.release(task.id)
            case "index":
                if not self.indexer.catch_up(min(deadline, self.clock() + _INDEX_SLICE_S)):
                    self.backend.queue.send(task)
            case _:
                assert_never(task.kind)

    def sweep(self, ahead_s: float = 0) -> int:
        """Send again the tasks that have lost their worker or message, and those now due."""
        sent = alarms.sweep(self.backend.store, self.backend.queue, self.clock() + ahead_s)
        self._migrating.migrate(_SWEEP_MIGRATION_S, self.overlap_s)
        return sent

    def _rejudged(self, tools: list[Tool]) -> list[Tool]:
        from toolcrib.sources.rejudge import rejudged

        return rejudged(self.backend.store, tools)

    def _check_run(self, caller: Caller, request: RunRequest) -> None:
        if request.reply_to:
            self.deliveries.check(request.reply_to, caller)
        if request.tool_search != "toolcrib":
            self.discovery.check_offer(caller)

    def _shown(self, run: Progress) -> AbstractContextManager[object]:
        if run.request.reply_to != SLACK_CALLER:
            return nullcontext()
        from toolcrib.delivery.slack_progress import SlackProgress

        slack = SlackProgress(self.backend, self.settings, self.journal, self._summary, self.clock)
        return slack.shown(run.id, run.request.metadata or {})

    def _read_run(self, run_id: str) -> Run:
        return self._summary(run_id).run

    def _summary(self, run_id: str) -> RunSummary:
        if summary := self.journal.summaries.get(run_id):
            return summary
        raise NotFound(f"There is no run {run_id!r}.")


class LocalApp(App):
    is_behind_gateway = False
    # Opening the file locks 0.1.0 out at once.
    overlap_s = 0
    owners: LocalOwners

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        from toolcrib.backends.aws.cloud import AwsCloud
        from toolcrib.backends.local.blobs import FileBlobs
        from toolcrib.backends.local.owners import LocalOwners
        from toolcrib.backends.local.queue import ThreadQueue
        from toolcrib.backends.local.secrets import EnvironmentSecrets
        from toolcrib.backends.local.store import SqliteStore

        try:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as exc:
            raise Invalid(f"TOOLCRIB_HOME must name a folder for local data: {exc}") from exc
        self._store = SqliteStore(settings.home / "toolcrib.db")
        self._queue = ThreadQueue(lambda task: self.work(task, self.clock() + 86_400), self._lane)
        self.owners = LocalOwners(settings.home / "processes", self._store, self._queue)
        backend = Backend(
            store=self._store,
            blobs=FileBlobs(settings.home / "blobs"),
            queue=self._queue,
            secrets=EnvironmentSecrets(),
            own_secrets=EnvironmentSecrets("TOOLCRIB_"),
            cloud=AwsCloud(),
        )
        super().__init__(settings, backend, clock)
        if not self._migrating.is_done():
            self._migrating.migrate(_OPEN_MIGRATION_S, self.overlap_s)

    def request_indexing(self) -> None:
        self.backend.queue.send(Task("index"))

    def sweep(self, ahead_s: float = 0) -> int:
        self._store.drop_expired(self.clock())
        return super().sweep(ahead_s)

    def close(self) -> None:
        """Finish the steps under way. Their runs go on when `serve` next runs."""
        if "driver" in vars(self):
            self.driver.stopping = True
        self._queue.close()
        self.owners.close()
        if "targets" in vars(self):
            self.targets.close()
        if "sandbox" in vars(self):
            self.sandbox.close()

    def _lane(self, task: Task) -> str:
        summary = self.journal.summaries.get(task.id) if task.kind == "run" else None
        return f"runs of {summary.run.caller}" if summary else task.kind


class AwsApp(App):
    settings: AwsSettings
    shares_drafts = True
    buffers_replies = True
    longest_reply_s = 20

    def __init__(self, settings: AwsSettings | None = None) -> None:
        from toolcrib.backends.aws.blobs import S3Blobs
        from toolcrib.backends.aws.cloud import AwsCloud
        from toolcrib.backends.aws.queue import SqsQueue
        from toolcrib.backends.aws.secrets import ManagedSecrets
        from toolcrib.backends.aws.store import DynamoStore
        from toolcrib.backends.aws.words import OpenSearchWords

        settings = settings or AwsSettings()
        if _BUNDLED_MODEL.is_dir() and "embedding_model" not in settings.model_fields_set:
            settings = settings.model_copy(update={"embedding_model": str(_BUNDLED_MODEL)})
        blobs = S3Blobs(settings.bucket)
        self.store = DynamoStore(settings.table, settings.catalog_table, blobs)
        url = settings.opensearch_url
        backend = Backend(
            store=self.store,
            blobs=blobs,
            queue=SqsQueue(settings.steps_queue_url, settings.batch_queue_url, self.store),
            secrets=ManagedSecrets(settings.secrets_prefix),
            own_secrets=ManagedSecrets(settings.own_secrets_prefix),
            cloud=AwsCloud(),
            word_index=OpenSearchWords(_with_scheme(url), settings.opensearch_index)
            if url
            else None,
        )
        super().__init__(settings, backend)

    @_part
    def sandbox(self) -> Sandbox:
        from toolcrib.backends.aws.sandbox import SandboxFunction
        from toolcrib.scripts.remote import RemoteSandbox

        return RemoteSandbox(SandboxFunction(self.settings.sandbox_function).invoke)

    @_part
    def cipher(self) -> Cipher:
        from toolcrib.backends.aws.cipher import KmsCipher

        return KmsCipher(self.settings.connections_key)

    def _own_url(self) -> str:
        return self.backend.own_secrets.get("url")

    def request_indexing(self) -> None:
        self.backend.queue.send(Task("index"))

    def claude_client(self) -> anthropic.Anthropic:
        if self.settings.claude_workspace_id or self.settings.provider != "anthropic":
            return self._client_for(None)  # The function's role signs its requests.
        return self._client_for(self.backend.own_secrets.get("anthropic_api_key"))


class StreamingApp(AwsApp):
    """In the function whose replies API Gateway passes on as they come, for up to 15 minutes."""

    buffers_replies = False
    longest_reply_s = 840


def _with_scheme(url: str) -> str:
    """CloudFormation names only the host. It speaks HTTPS on AWS, and HTTP on an emulator."""
    from toolcrib.backends.aws.clients import client

    if "://" in url:
        return url
    return f"{client('dynamodb').meta.endpoint_url.partition(':')[0]}://{url}"
