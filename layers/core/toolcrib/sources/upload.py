"""Import a whole document that came in a request, from a sender that cannot read it."""

from typing import NoReturn

from toolcrib.errors import Invalid
from toolcrib.formats import documents
from toolcrib.formats.mcp_entries import is_client_config
from toolcrib.sources.export import is_export
from toolcrib.sources.listing import kind_of, list_document
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source, SourceSettings
from toolcrib.sources.store import Sources
from toolcrib.sources.sync import Imports, Job


def import_document(
    imports: Imports, sources: Sources, job: Job, settings: SourceSettings, content: bytes
) -> Report:
    if settings.location or settings.server:
        raise Invalid("Give one of `document`, `location` and `server`.")
    # The source loses any earlier address, or a sync would undo the upload.
    settings = settings.model_copy(update={"location": None, "server": None})
    source = sources.find(job.name) or Source(name=job.name)
    source = source.changed_by(job.caller, settings, sources.clock())

    document = documents.parse(content, by_line=True)
    kind = kind_of(document)
    if kind != "openapi" and (is_export(document) or is_client_config(document)):
        raise Invalid(
            "This is an export or an MCP client's file, which holds sources of its own. "
            "Use `toolcrib import FILE`."
        )
    listing = list_document(document, None, source, _refuse_reference)
    listing.check_filters()
    job = imports.begin(job, settings)
    return imports.run(job, kind, settings, listing)


def _refuse_reference(location: str) -> NoReturn:
    raise Invalid("An uploaded document cannot refer to others. Use `toolcrib import FILE`.")
