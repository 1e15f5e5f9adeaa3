"""Import, sync, change and remove sources."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.target import McpServer, StdioServer
from toolcrib.errors import Forbidden, Invalid, ToolcribError
from toolcrib.ports import Backend, Task
from toolcrib.sources import documents, exports, guards
from toolcrib.sources.batch import Batch, Plan, main_origin, retrying
from toolcrib.sources.listing import Listing, kind_of, list_document, select
from toolcrib.sources.records import Record, scan_records
from toolcrib.sources.registry import Registry
from toolcrib.sources.report import Refusal, Report
from toolcrib.sources.source import STATUS, Kind, Source, SourceSettings, origin_of

if TYPE_CHECKING:
    from toolcrib.targets.targets import Targets


class Sources:
    def __init__(
        self, catalog: Catalog, backend: Backend, targets: Targets, clock: Callable[[], float]
    ) -> None:
        self._catalog = catalog
        self._backend = backend
        self._store = backend.store
        self._targets = targets
        self._clock = clock
        self.registry = Registry(backend.store)

    def store(
        self,
        caller: Caller,
        name: str,
        kind: Kind,
        settings: SourceSettings,
        listing: Listing,
        *,
        dry_run: bool = False,
        loosen: bool = False,
        reach: set[str] | None = None,
    ) -> Report:
        """Add or update tools of a source, and save its settings. Nothing is removed."""

        def attempt() -> Report:
            stored = self.registry.find(name)
            if reach is not None and stored is None:
                raise Invalid(f"The source {name!r} was removed during the sync.")
            source = self._updated(caller, name, stored, settings, kind)
            # A local file of definitions is an admin's own word. Anything else is another's.
            place = source.location or source.uploaded_from or ""
            foreign = kind != "definitions" or documents.is_url(place)
            imported = stored is not None and stored.synced_at is not None
            hold = not loosen and (reach is not None or (foreign and imported))
            batch = Batch(self._store, self._catalog, caller, source, hold=hold, reach=reach)
            plan = batch.plan(listing)
            source = batch.source or source
            plan.report.dry_run = dry_run
            plan.report.notes += self._notes_on_credentials(source)
            if not dry_run and (stored or plan.report.stored):
                self._save(caller, name, settings, kind, source.origin)
                plan.apply(self._catalog)
                self._follow(source)
            return plan.report

        return retrying(attempt)

    def prune(self, name: str, keep: Collection[str], *, dry_run: bool = False) -> Report:
        """End an import: remove the source's tools whose own names are not in `keep`."""
        kept = set(keep)

        def attempt() -> Report:
            listed = [r for r in scan_records(self._store, name) if r.state == "listed"]
            gone = [record for record in listed if record.own_name not in kept]
            if not dry_run:
                records = {record.name: record.but(state="dropped").put() for record in gone}
                self._catalog.write(dict.fromkeys(records), records)
                count = len(listed) - len(gone)
                self.registry.note(name, tool_count=count, synced_at=self._clock(), sync_error=None)
            return Report(removed=[record.name for record in gone], dry_run=dry_run)

        return retrying(attempt)

    def load(
        self,
        caller: Caller,
        name: str,
        settings: SourceSettings,
        *,
        dry_run: bool = False,
        loosen: bool = False,
        inline: Mapping[str, str] | None = None,
        reach: set[str] | None = None,
    ) -> Report:
        """Read a source's document or ask its server, and bring its tools in line."""
        source = self._updated(caller, name, self.registry.find(name), settings)
        kind, listing = self._list(caller, source, inline)
        report = self.store(
            caller, name, kind, settings, listing, dry_run=dry_run, loosen=loosen, reach=reach
        )
        if keep := listing.names_to_keep(report):
            report.add(self.prune(name, keep, dry_run=dry_run))
        return report

    def sync(
        self, caller: Caller, name: str, *, dry_run: bool = False, loosen: bool = False
    ) -> Report:
        source = self._syncable(caller, name)
        reach = {
            guards.reach_of(r.definition)
            for r in scan_records(self._store, name)
            if r.state == "listed"
        }
        reach.add("the caller")
        if source.base_url:
            reach.add(origin_of(source.base_url))
        if source.server:
            reach.add(
                guards.reach_of(
                    {"target": source.server.model_dump(mode="json", exclude_defaults=True)}
                )
            )
        try:
            report = self.load(
                caller, name, SourceSettings(), dry_run=dry_run, loosen=loosen, reach=reach
            )
        except ToolcribError as exc:
            if not dry_run:
                self.registry.note(name, sync_error=str(exc)[:2000])
            raise
        if not dry_run and (report.refused or report.held):
            left = f"{len(report.refused)} refused, {len(report.held)} held for approval"
            self.registry.note(name, sync_error=f"{left}. A sync with --dry-run shows which.")
        return report

    def sync_later(self, caller: Caller, name: str) -> None:
        self._syncable(caller, name)
        self.registry.note(name, next_sync_at=self._clock())
        self._backend.queue.send(Task("sync", name))

    def sync_on_schedule(self, name: str) -> None:
        """Sync if it is due. A failure is noted on the source, and the next round tries again."""
        due = False

        def claim(source: Source | None) -> Source | None:
            nonlocal due
            due = bool(source and source.next_sync_at and int(source.next_sync_at) <= self._clock())
            return self._scheduled(source) if source and due else source

        self.registry.change(name, claim)
        if due:
            with suppress(ToolcribError):
                self.sync(LOCAL, name)

    def change(self, caller: Caller, name: str, settings: SourceSettings) -> Source:
        """Change settings. Filters and addresses show in the tools at the next sync."""
        source = self._updated(caller, name, self.registry.get(name), settings)
        listed = (r.definition for r in scan_records(self._store, name) if r.state == "listed")
        origin = main_origin(listed) if source.auth and not source.origin else None
        self._save(caller, name, settings, None, origin)
        self.refresh(name)
        return self.registry.get(name)

    def restore(
        self, caller: Caller, sources: list[Source], records: list[Record], *, dry_run: bool = False
    ) -> Report:
        """Restore part of an export: some tools, and the sources that they belong to."""
        refused, restored = [], {}
        for given in sources:
            stored = self.registry.find(given.name)
            status = (stored or Source(name=given.name)).model_dump(include=STATUS)
            source = given.model_copy(update=status | {"synced_at": self._clock()})
            if caller != LOCAL and source.location and not documents.is_url(source.location):
                # The path is one of another machine.
                moved = {"location": None, "uploaded_from": source.location, "sync_minutes": None}
                source = source.model_copy(update=moved)
            try:
                guards.check_source(caller, source, stored)
            except (Invalid, Forbidden) as exc:
                refused.append(Refusal(name=source.name, reason=str(exc)))
                continue
            restored[source.name] = source = self._scheduled(source)
            if not dry_run:
                self.registry.change(source.name, lambda _, source=source: source)  # type: ignore[misc]

        def attempt() -> Report:
            plan = exports.restore(self._catalog, self._store, caller, restored, records)
            if not dry_run:
                plan.apply(self._catalog)
            return plan.report

        report = Report(refused=refused, dry_run=dry_run)
        report.add(retrying(attempt))
        return report

    def refresh(self, name: str) -> None:
        """Apply the source's settings to its tools, or remove them if it is gone."""

        def attempt() -> None:
            source = self.registry.find(name)
            if source is None:
                self._remove_tools(name)
                return
            listed = [r for r in scan_records(self._store, name) if r.state == "listed"]
            plan = Plan(self._catalog.get_many([record.name for record in listed]))
            for record in listed:
                plan.set(record.tool(source))
            plan.records = {r.name: r.put() for r in listed if r.name in plan.tools}
            plan.apply(self._catalog)
            self.registry.note(name, tool_count=len(listed))
            self._follow(source)

        retrying(attempt)

    def remove(self, name: str) -> Report:
        self.registry.get(name)
        # The tools go first, so that a removal that breaks off can be repeated.
        removed = retrying(lambda: self._remove_tools(name))
        self.registry.change(name, lambda source: None)
        return Report(removed=removed + retrying(lambda: self._remove_tools(name)))

    def _remove_tools(self, name: str) -> list[str]:
        records = list(scan_records(self._store, name))
        names = [record.name for record in records if record.state == "listed"]
        self._catalog.write(dict.fromkeys(names), {r.name: r.delete() for r in records})
        return names

    def _follow(self, used: Source) -> None:
        """Catch up if the source's settings changed while its tools were being written."""
        now = self.registry.find(used.name)
        if now is None or now.model_dump(exclude=STATUS) != used.model_dump(exclude=STATUS):
            self.refresh(used.name)

    def _syncable(self, caller: Caller, name: str) -> Source:
        source = self.registry.get(name)
        if isinstance(source.server, StdioServer):
            guards.check_commands(caller)
        if not source.location and not source.server:
            raise Invalid(f"{name!r} was uploaded, so it cannot be synced. Import it again.")
        return source

    def _updated(
        self,
        caller: Caller,
        name: str,
        stored: Source | None,
        settings: SourceSettings,
        kind: Kind | None = None,
    ) -> Source:
        source = (stored or Source(name=name)).updated(settings)
        source = source.model_copy(update={"kind": kind}) if kind else source
        guards.check_source(caller, source, stored)
        unchanged = source.sync_minutes == (stored.sync_minutes if stored else None)
        return source if unchanged else self._scheduled(source)

    def _save(
        self,
        caller: Caller,
        name: str,
        settings: SourceSettings,
        kind: Kind | None,
        origin: str | None,
    ) -> None:
        def edit(stored: Source | None) -> Source:
            source = self._updated(caller, name, stored, settings, kind)
            return source.model_copy(update={"origin": source.origin or origin})

        self.registry.change(name, edit)

    def _scheduled(self, source: Source) -> Source:
        at = self._clock() + 60 * source.sync_minutes if source.sync_minutes else None
        return source.model_copy(update={"next_sync_at": at})

    def _list(
        self, caller: Caller, source: Source, inline: Mapping[str, str] | None
    ) -> tuple[Kind, Listing]:
        if source.location:
            document = documents.read(source.location)
            return kind_of(document), list_document(document, source.location, source)
        if source.server is None:
            raise Invalid("A source needs a `location` or a `server`.")
        if not isinstance(source.server, McpServer):
            guards.check_commands(caller)
        elif source.auth and source.origin not in (None, origin_of(source.server.url)):
            raise Invalid(
                f"The credentials of {source.name!r} go only to {source.origin}. To send them to "
                f"{origin_of(source.server.url)}, give that as --base-url."
            )
        from toolcrib.sources.mcp import list_tools

        raws = list_tools(self._targets, source.server, source.auth, inline)
        # The source lends its credentials, so that changing them there changes them everywhere.
        return "mcp", select([{k: v for k, v in r.items() if k != "auth"} for r in raws], source)

    def _notes_on_credentials(self, source: Source) -> list[str]:
        if source.auth is None:
            return []
        if source.origin is None:
            return ["No tool has a URL, so none gets the credentials."]
        notes = [f"The credentials go only to {source.origin}."]
        try:
            if secret := getattr(source.auth, "secret", None):
                self._backend.secrets.get(secret)
        except ToolcribError as exc:
            notes.append(str(exc))
        return notes
