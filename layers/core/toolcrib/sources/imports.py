"""Import and sync a source: list its tools, `store` them, then `prune` those that it dropped.

`load` takes all three steps. A client that reads the document itself asks for the last two.
"""

from __future__ import annotations

import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.target import StdioServer
from toolcrib.errors import Invalid, ToolcribError
from toolcrib.formats import documents
from toolcrib.formats.mcp import list_tools
from toolcrib.ports import Backend, Task
from toolcrib.sources import fence, guards
from toolcrib.sources.batch import Batch
from toolcrib.sources.listing import Listing, kind_of, list_document, select
from toolcrib.sources.plan import retrying
from toolcrib.sources.report import Report
from toolcrib.sources.source import Kind, Source, SourceSettings, origin_of
from toolcrib.sources.sources import Sources
from toolcrib.sources.stored_tool import listed_records

if TYPE_CHECKING:
    from toolcrib.targets.targets import Targets


class Imports:
    def __init__(self, sources: Sources, backend: Backend, targets: Targets) -> None:
        self._sources = sources
        self._registry = sources.registry
        self._backend = backend
        self._targets = targets

    def load(
        self,
        caller: Caller,
        name: str,
        settings: SourceSettings,
        *,
        dry_run: bool = False,
        loosen: bool = False,
        sync: bool = False,
        inline: Mapping[str, str] | None = None,
    ) -> Report:
        """Read a source's document or ask its server, and bring its tools in line."""
        # A sync repeats the latest import, so it gives way to a new one and ends none.
        import_id = fence.latest(self._sources.store, name) if sync else None
        source = self._sources.updated(caller, name, self._registry.find(name), settings)
        kind, listing = self._list(caller, source, inline)
        if not sync and not dry_run:
            import_id = self.begin(caller, name, settings)
        options = {"dry_run": dry_run, "loosen": loosen, "sync": sync}
        report = self.store(caller, name, kind, settings, listing, import_id, **options)
        if report.stored:
            keep = listing.names_to_keep(report)
            report.add(self.prune(name, keep, import_id, dry_run=dry_run))
        return report

    def begin(
        self, caller: Caller, name: str, settings: SourceSettings, import_id: str | None = None
    ) -> str:
        """End any other import or sync of the source, and return this one's id."""
        # The settings go first, so that a sync under the new id cannot read the old location.
        if self._registry.find(name):
            self._sources.save(caller, name, settings, None)
        fence.begin(self._sources.store, name, import_id := import_id or secrets.token_hex(8))
        return import_id

    def store(
        self,
        caller: Caller,
        name: str,
        kind: Kind,
        settings: SourceSettings,
        listing: Listing,
        import_id: str | None,
        *,
        dry_run: bool = False,
        loosen: bool = False,
        sync: bool = False,
    ) -> Report:
        """Add or update tools of a source, and save its settings. Nothing is removed."""

        def attempt() -> Report:
            stored = self._registry.find(name)
            if sync and stored is None:
                raise Invalid(f"The source {name!r} was removed during the sync.")
            source = sources.updated(caller, name, stored, settings)
            source = source.model_copy(update={"kind": kind})
            # A local file of definitions is an admin's own word. Anything else is another's.
            place = source.location or source.uploaded_from or ""
            hold = not loosen and (sync or kind != "definitions" or documents.is_url(place))
            batch = Batch(sources.store, sources.catalog, caller, source, hold=hold, sync=sync)
            plan = batch.plan(listing)
            source = batch.source or source
            plan.report.dry_run = dry_run
            plan.report.notes += listing.notes + self._notes_on_credentials(source)
            if not dry_run and (stored or plan.report.stored):
                sources.save(caller, name, settings, source.origin, kind=kind)
                plan.apply(sources.catalog)
                sources.registry.count(name, len(plan.report.added))
                sources.follow(source)
            return plan.report

        with fence.fenced(self._sources, name, import_id) as sources:
            return retrying(attempt)

    def prune(
        self,
        name: str,
        keep: Collection[str] | None,
        import_id: str | None,
        *,
        after: str = "",
        through: str | None = None,
        dry_run: bool = False,
    ) -> Report:
        """Remove the tools in a range of names whose own names are not in `keep`. None keeps all.

        The last range ends the import.
        """
        kept = set(keep or ())

        def attempt() -> Report:
            listed = list(listed_records(sources.store, name, after, through))
            gone = {r.name: r.but(state="dropped").put() for r in listed if r.own_name not in kept}
            if not dry_run:
                sources.catalog.write(dict.fromkeys(gone), gone)
                if after or through:
                    sources.registry.count(name, -len(gone))
                else:
                    sources.registry.note(name, tool_count=len(listed) - len(gone))
            return Report(removed=list(gone), dry_run=dry_run)

        with fence.fenced(self._sources, name, import_id) as sources:
            report = Report(dry_run=dry_run) if keep is None else retrying(attempt)
            if keep is None and not dry_run:
                sources.refresh(name)  # The tools that stay get the import's settings.
            if through is None and not dry_run:
                sources.registry.note(name, synced_at=sources.clock(), sync_error=None)
        return report

    def sync(
        self, caller: Caller, name: str, *, dry_run: bool = False, loosen: bool = False
    ) -> Report:
        self._check_syncable(caller, name)
        try:
            report = self.load(
                caller, name, SourceSettings(), dry_run=dry_run, loosen=loosen, sync=True
            )
        except ToolcribError as exc:
            if not dry_run:
                self._registry.note(name, sync_error=str(exc)[:2000])
            raise
        if not dry_run and (report.refused or report.held):
            left = f"{len(report.refused)} refused, {len(report.held)} held for approval"
            self._registry.note(name, sync_error=f"{left}. A sync with --dry-run shows which.")
        return report

    def sync_later(self, caller: Caller, name: str) -> None:
        self._check_syncable(caller, name)
        self._registry.note(name, next_sync_at=self._sources.clock())
        self._backend.queue.send(Task("sync", name))

    def sync_on_schedule(self, name: str) -> None:
        """Sync if it is due. A failure is noted on the source, and the next round tries again."""
        due, now = False, self._sources.clock()

        def claim(source: Source | None) -> Source | None:
            nonlocal due
            due = bool(source and source.next_sync_at and int(source.next_sync_at) <= now)
            return source.scheduled(now) if source and due else source

        self._registry.change(name, claim)
        if due:
            with suppress(ToolcribError):
                self.sync(LOCAL, name)

    def _check_syncable(self, caller: Caller, name: str) -> None:
        source = self._registry.get(name)
        if isinstance(source.server, StdioServer):
            guards.check_commands(caller)
        if not source.location and not source.server:
            raise Invalid(f"{name!r} was uploaded, so it cannot be synced. Import it again.")

    def _list(
        self, caller: Caller, source: Source, inline: Mapping[str, str] | None
    ) -> tuple[Kind, Listing]:
        if source.location:
            document = documents.read(source.location)
            return kind_of(document), list_document(document, source.location, source)
        if source.server is None:
            raise Invalid("A source needs a `location` or a `server`.")
        if isinstance(source.server, StdioServer):
            guards.check_commands(caller)
        elif source.auth and source.origin not in (None, origin_of(source.server.url)):
            raise Invalid(
                f"The credentials of {source.name!r} go only to {source.origin}. To send them to "
                f"{origin_of(source.server.url)}, give that as --base-url."
            )
        raws = list_tools(self._targets, source.server, source.auth, inline)
        # The source lends its credentials, so that changing them there changes them everywhere.
        return "mcp", select([{k: v for k, v in r.items() if k != "auth"} for r in raws], source)

    def _notes_on_credentials(self, source: Source) -> list[str]:
        if source.auth is None:
            return []
        if source.origin is None:
            return ["No tool has a URL, so none gets the credentials."]
        gap = self.missing_secret(source)
        return [f"The credentials go only to {source.origin}.", *([gap] if gap else [])]

    def missing_secret(self, source: Source) -> str | None:
        """Say where to put the source's secret, unless it is there."""
        try:
            if secret := getattr(source.auth, "secret", None):
                self._backend.secrets.get(secret)
        except ToolcribError as exc:
            return str(exc)
        return None
