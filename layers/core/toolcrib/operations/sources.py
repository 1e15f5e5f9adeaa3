"""Import, sync and export sources."""

from typing import Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.formats.refusal import Refusal
from toolcrib.operations import operation
from toolcrib.operations.tools import MAX_TOOLS, after, page_by_name
from toolcrib.sources.about import About
from toolcrib.sources.report import Report
from toolcrib.sources.source import Kind, Source, SourceSettings, check_name
from toolcrib.sources.stored_tool import StoredTool
from toolcrib.sources.tasks import SourceTask, is_too_large

_BOUND = r"^[A-Za-z0-9_-]{0,64}$"


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    dry_run: bool = False
    """Report the changes without making them."""


class _Update(_Request):
    loosen: bool = False
    """Accept new definitions under which a tool no longer waits for approval."""


class SyncRequest(_Update):
    background: bool = False
    """Leave it to the worker. A large source's sync always is."""


class _Import(_Update):
    show: list[str] = Field([], max_length=MAX_TOOLS)
    """The names of tools to put whole in the report, if they are new or have changed."""


class ImportRequest(_Import):
    settings: SourceSettings
    shares_filters: bool = False
    """The filters are for several sources, so one that matches nothing here gets only a note."""
    document: Base64Bytes | None = Field(None, exclude_if=lambda content: content is None)
    """A file of definitions or an OpenAPI document, in base64, in place of a location."""


class _Step(_Request):
    import_id: str | None = Field(None, pattern=_BOUND, min_length=1)
    """The same in all requests of one import. They get 409 once another import has begun."""


class UploadRequest(_Import, _Step):
    first: bool = True
    """Whether this batch begins the import."""
    kind: Kind = "definitions"
    settings: SourceSettings = SourceSettings()
    about: About = About()
    """What the document says of itself."""
    tools: list[Any] = Field(max_length=MAX_TOOLS)
    refused: list[Refusal] = Field([], max_length=MAX_TOOLS)
    """Definitions that the sender could not read. Their older versions get the new settings."""


class PruneRequest(_Step):
    keep: list[str] | None = Field(min_length=1)
    """The names, as the source gives them, of the tools that it still has. Null keeps all."""
    after: str = Field("", pattern=_BOUND)
    """A large source goes in ranges. Leave the tools up to this name alone."""
    through: str | None = Field(None, pattern=_BOUND)
    """Leave the tools after this name alone."""


class RestoreRequest(_Update):
    unfinished: list[str] = Field([], max_length=MAX_TOOLS)
    """The sources that have more tools in later batches."""
    sources: list[Source] = Field([], max_length=MAX_TOOLS)
    tools: list[StoredTool] = Field([], max_length=MAX_TOOLS)


class SourcePage(BaseModel):
    sources: list[Source]
    next_cursor: str | None = None


class ExportPage(BaseModel):
    tools: list[StoredTool]
    next_cursor: str | None = None


@operation("GET", "/v1/sources", "admin")
def list_sources(app: App, caller: Caller, cursor: str | None = None) -> SourcePage:
    """List sources, with their settings and the state of their last sync."""
    items, next_cursor = page_by_name(app.sources.scan(after(cursor)))
    return SourcePage(sources=items, next_cursor=next_cursor)


@operation("GET", "/v1/sources/{name}", "admin")
def get_source(app: App, caller: Caller, name: str) -> Source:
    """Read a source."""
    return app.sources.get(name)


@operation("PUT", "/v1/sources/{name}", "admin")
def import_source(app: App, caller: Caller, name: str, body: ImportRequest) -> Report:
    """Import a source from a `document`, or the `location` or MCP `server` in its settings."""
    from toolcrib.sources.sync import Job
    from toolcrib.sources.upload import import_document

    job = Job(
        caller,
        name,
        dry_run=body.dry_run,
        loosen=body.loosen,
        shares_filters=body.shares_filters,
        show=body.show,
    )
    if body.document is not None:
        return import_document(app.imports, app.sources, job, body.settings, body.document)
    return app.imports.load(job, body.settings)


@operation("PATCH", "/v1/sources/{name}", "admin")
def set_source(app: App, caller: Caller, name: str, body: SourceSettings) -> Source:
    """Change some settings. Filters and addresses show in the tools at the next sync."""
    app.sources.begin_change(caller, name, body)
    if is_too_large(app.sources.get(name), caller):
        app.source_tasks.start(caller, SourceTask(source=name, kind="change"))
    else:
        app.sources.finish_change(name)
    return app.sources.get(name)


@operation("DELETE", "/v1/sources/{name}", "admin")
def delete_source(app: App, caller: Caller, name: str) -> Report:
    """Remove a source with its tools and their overrides. The worker removes a large one."""
    if not is_too_large(app.sources.get(name), caller):
        return app.sources.remove(name)
    app.sources.note(name, unfinished="removal")
    return app.source_tasks.start(caller, SourceTask(source=name, kind="removal"))


@operation("POST", "/v1/sources/{name}/sync", "admin")
def sync_source(app: App, caller: Caller, name: str, body: SyncRequest = SyncRequest()) -> Report:  # noqa: B008
    """Read a source again. This never loosens approval, or sends calls anywhere new, by itself."""
    if not body.background and not is_too_large(app.sources.get(name), caller):
        return app.imports.sync(caller, name, dry_run=body.dry_run, loosen=body.loosen)
    app.imports.check_syncable(caller, name)
    task = SourceTask(source=name, kind="sync", dry_run=body.dry_run, loosen=body.loosen)
    return app.source_tasks.start(caller, task)


@operation("GET", "/v1/source-tasks/{task_id}", "admin")
def get_source_task(app: App, caller: Caller, task_id: str) -> SourceTask:
    """Read a sync or removal that was left to the worker. It is kept for a day after it ends."""
    return app.source_tasks.get(task_id)


@operation("POST", "/v1/sources/{name}/tools", "admin")
def upload_tools(app: App, caller: Caller, name: str, body: UploadRequest) -> Report:
    """Add or update one batch of a source's tools, as filtered by the sender. None is removed."""
    from toolcrib.sources.listing import listing_of
    from toolcrib.sources.sync import Job

    job = Job(caller, name, body.import_id, body.dry_run, body.loosen, show=body.show)
    if body.first:
        job = app.imports.begin(job, body.settings)
    listing = listing_of(body.tools, body.kind)
    listing.refused += body.refused
    listing.about = body.about
    return app.imports.store(job, body.kind, body.settings, listing)


@operation("POST", "/v1/sources/{name}/prune", "admin")
def prune_source(app: App, caller: Caller, name: str, body: PruneRequest) -> Report:
    """After the last batch, remove the tools that the source has dropped."""
    from toolcrib.sources.sync import Job

    app.sources.get(name)
    job = Job(caller, name, body.import_id, body.dry_run)
    return app.imports.prune(job, body.keep, body.after, body.through)


@operation("GET", "/v1/export", "admin")
def export_tools(
    app: App, caller: Caller, cursor: str | None = None, source: str | None = None
) -> ExportPage:
    """List each tool's definition and overrides, in the form that a restore takes."""
    from toolcrib.sources.export import export

    records = export(app.catalog, app.sources, after(cursor), source and check_name(source))
    items, next_cursor = page_by_name(r for r in records if caller.may_use(r.name))
    return ExportPage(tools=items, next_cursor=next_cursor)


@operation("POST", "/v1/restore", "admin")
def restore_tools(app: App, caller: Caller, body: RestoreRequest) -> Report:
    """Restore one batch of exported tools, with the sources that they belong to."""
    from toolcrib.sources.export import Export, restore

    part = Export(sources=body.sources, tools=body.tools)
    return restore(
        app.sources,
        caller,
        part,
        dry_run=body.dry_run,
        loosen=body.loosen,
        unfinished=body.unfinished,
    )
