"""Import and sync a source. Each step reads what is stored, makes a plan and applies it."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.target import StdioServer, origin_of, secret_names
from toolcrib.errors import Invalid, ToolcribError
from toolcrib.formats import documents
from toolcrib.formats.mcp import list_tools
from toolcrib.ports import Backend
from toolcrib.sources.about import About
from toolcrib.sources.listing import Listing, kind_of, list_document, select
from toolcrib.sources.plan import plan_import, plan_prune
from toolcrib.sources.reading import read_for
from toolcrib.sources.report import Report
from toolcrib.sources.source import (
    Kind,
    Source,
    SourceSettings,
    check_commands,
    main_origin,
)
from toolcrib.sources.store import Sources, replanned

if TYPE_CHECKING:
    from toolcrib.targets.given import GivenValues
    from toolcrib.targets.targets import Targets


def run_import(
    listing: Listing,
    store: Callable[[Listing], Report],
    prune: Callable[[list[str] | None], Report],
) -> Report:
    """Store a source's tools and only then remove the rest, so that a break removes nothing.

    The two steps are `Imports.store` and `Imports.prune`. A server calls them, and a client that
    has read the document itself sends each as one or more requests.
    """
    report = store(listing)
    if not report.stored:
        return report
    refused = [each.name for each in listing.refused if each.name]
    if len(refused) < len(listing.refused):
        report.notes.append("No tool was removed, because a refused definition has no name.")
        report.add(prune(None))
    else:
        report.add(prune([*listing.tools, *refused]))
    return report


@dataclass(frozen=True)
class Job:
    """What all the steps of one import or sync have in common."""

    caller: Caller
    name: str
    # The job's writes fail once an import with another id has begun.
    import_id: str | None = None
    dry_run: bool = False
    loosen: bool = False
    sync: bool = False
    # Its filters are for several servers, so they need not match a tool of this one.
    shares_filters: bool = False
    # The tools to put in the report, if they are new or have changed.
    show: Collection[str] = ()
    # Its listing is not one batch of several, so one scan reads the records that it needs.
    is_whole: bool = False


class Imports:
    def __init__(self, sources: Sources, backend: Backend, targets: Targets) -> None:
        self._sources = sources
        self._backend = backend
        self._targets = targets

    def load(self, job: Job, settings: SourceSettings, given: GivenValues | None = None) -> Report:
        """Read a source's document or ask its server, and bring its tools in line."""
        source = self._sources.find(job.name) or Source(name=job.name)
        source = source.changed_by(job.caller, settings, self._sources.clock())
        kind, listing = self._read(job.caller, source, given)
        if job.sync and job.dry_run and isinstance(source.server, StdioServer):
            listing.notes.append(
                f"Even a dry run starts {source.server.command}, to list its tools."
            )
        if job.sync or job.shares_filters:
            # What a filter once matched may be gone, and that must not stop every later sync.
            listing.notes += [f"No tool of {job.name} matches {f}." for f in listing.idle_filters]
        else:
            listing.check_filters()
        if not job.sync:
            job = self.begin(job, settings)
        return self.run(job, kind, settings, listing)

    def run(self, job: Job, kind: Kind, settings: SourceSettings, listing: Listing) -> Report:
        """Bring a source's tools in line with a listing of all of them."""
        store = partial(self.store, replace(job, is_whole=True), kind, settings)
        return run_import(listing, store, partial(self.prune, job))

    def begin(self, job: Job, settings: SourceSettings) -> Job:
        """End any other import or sync of the source, and return the job with its id."""
        if job.dry_run:
            return job
        # The settings go first, so that a sync under the new id cannot read the old location.
        if self._sources.find(job.name):
            self._sources.save(job.caller, job.name, settings, None)
        import_id = job.import_id or secrets.token_hex(8)
        self._sources.begin_import(job.name, import_id)
        return replace(job, import_id=import_id)

    @replanned
    def store(self, job: Job, kind: Kind, settings: SourceSettings, listing: Listing) -> Report:
        """Add or update tools of a source, and save its settings. Nothing is removed."""
        sources = self._sources.during_import(job.name, job.import_id)
        old = sources.find(job.name)
        if job.sync and old is None:
            raise Invalid(f"The source {job.name!r} was removed during the sync.")
        source = (old or Source(name=job.name)).changed_by(job.caller, settings, sources.clock())
        source = source.but(kind=kind)
        # A sender of batches may not have applied the filters.
        chosen = {name: raw for name, raw in listing.tools.items() if source.selects_name(name)}
        listing = replace(listing, tools=chosen)
        if source.auth and not source.origin:
            source = source.but(origin=main_origin(listing.tools.values()))
        # An admin who imports a local file of definitions is trusted to have read it.
        place = source.location or source.uploaded_from or ""
        is_reviewed = not job.sync and kind == "definitions" and not documents.is_url(place)
        hold = not job.loosen and not is_reviewed

        stored = sources.read_for(listing, source, job.caller, whole=job.is_whole)
        plan = plan_import(stored, listing, source, job.caller, hold=hold, sync=job.sync)
        plan.report.notes += self._notes_on_credentials(source)
        plan.report.dry_run = job.dry_run
        plan.report.shown = {name: tool for name in job.show if (tool := plan.tools.get(name))}
        # A new source is created only if it gets a tool.
        if not job.dry_run and (old or plan.report.stored):
            # The last step clears this mark. A sync that changes nothing needs none.
            is_marked = plan.tools if job.sync else plan.report.stored
            mark = {"unfinished": "sync" if job.sync else "import"} if is_marked else {}
            sources.save(job.caller, job.name, settings, source.origin, kind=kind, **mark)
            sources.update(job.name, lambda saved: saved and saved.described(listing.about))
            sources.apply(plan)
            sources.catch_up(source)
        return plan.report

    @replanned
    def prune(
        self, job: Job, keep: Collection[str] | None, after: str = "", through: str | None = None
    ) -> Report:
        """Remove the tools in a range of names whose own names are not in `keep`. None keeps all.

        The last range ends the import.
        """
        sources = self._sources.during_import(job.name, job.import_id)
        report = Report(dry_run=job.dry_run)
        if keep is not None:
            stored = sources.read_source(job.name, after, through)
            report = sources.apply(plan_prune(stored, job.name, keep), job.dry_run)
        if job.dry_run:
            return report
        if keep is None:
            sources.refresh(job.name)  # The tools that stay get the import's settings.
        elif not after and not through:
            sources.note(job.name, tool_count=len(stored.listed(job.name)) - len(report.removed))
        if through is None:
            sources.note(
                job.name,
                synced_at=sources.clock(),
                sync_error=None,
                unfinished=None,
                sync_error_at=None,
            )
        return report

    def sync(
        self, caller: Caller, name: str, *, dry_run: bool = False, loosen: bool = False
    ) -> Report:
        self.check_syncable(caller, name)
        # A sync repeats the latest import, so it gives way to a new one and ends none.
        job = Job(caller, name, self._sources.latest_import(name), dry_run, loosen, sync=True)
        try:
            report = self.load(job, SourceSettings())
        except ToolcribError as exc:
            if not dry_run:
                self._note_error(name, str(exc)[:2000])
            raise
        if not dry_run and (report.refused or report.held):
            left = f"{len(report.refused)} refused, {len(report.held)} held for approval"
            self._note_error(name, f"{left}. A sync with --dry-run shows which.")
        return report

    def _note_error(self, name: str, error: str) -> None:
        self._sources.note(name, sync_error=error, sync_error_at=self._sources.clock())

    def sync_on_schedule(self, name: str) -> None:
        """Sync if it is due. A failure is noted on the source, and the next round tries again."""
        due, now = False, self._sources.clock()

        def claim(source: Source | None) -> Source | None:
            nonlocal due
            due = bool(source and source.next_sync_at and int(source.next_sync_at) <= now)
            return source.scheduled(now) if source and due else source

        self._sources.update(name, claim)
        if due:
            with suppress(ToolcribError):
                self.sync(LOCAL, name)

    def check_syncable(self, caller: Caller, name: str) -> None:
        source = self._sources.get(name)
        if isinstance(source.server, StdioServer):
            check_commands(caller)
        if not source.location and not source.server:
            raise Invalid(f"{name!r} was uploaded, so it cannot be synced. Import it again.")

    def _read(
        self, caller: Caller, source: Source, given: GivenValues | None
    ) -> tuple[Kind, Listing]:
        if source.location:
            read = partial(read_for, source, self._targets.authorize)
            document = read(source.location, by_line=True)
            return kind_of(document), list_document(document, source.location, source, read)
        if source.server is None:
            raise Invalid("A source needs a `location` or a `server`.")
        if isinstance(source.server, StdioServer):
            check_commands(caller)
        elif source.auth and source.origin not in (None, origin_of(source.server.url)):
            raise Invalid(
                f"The credentials of {source.name!r} go only to {source.origin}. To send them to "
                f"{origin_of(source.server.url)}, give that as --base-url."
            )
        listed = list_tools(self._targets, source.server, source.auth, given, source.name)
        # The source lends its credentials, so that changing them there changes them everywhere.
        raws = [
            {key: value for key, value in raw.items() if key != "auth"} for raw in listed["tools"]
        ]
        listing = select(raws, source)
        listing.about = About.of(listed["description"], listed["instructions"])
        if source.base_url and not source.auth:
            listing.notes.append("--base-url is not used: calls go to the MCP server itself.")
        return "mcp", listing

    def _notes_on_credentials(self, source: Source) -> list[str]:
        if source.auth is None:
            return []
        if source.origin is None:
            return ["No tool has a URL, so none gets the credentials."]
        gap = self.missing_secret(source)
        return [f"The credentials go only to {source.origin}.", *([gap] if gap else [])]

    def missing_secret(self, source: Source) -> str | None:
        """Say where to put each of the source's secrets that is not there."""
        gaps = []
        for secret in sorted(secret_names(None, source.auth)):
            try:
                self._backend.secrets.get(secret)
            except ToolcribError as exc:
                gaps.append(str(exc))
        return " ".join(gaps) or None
