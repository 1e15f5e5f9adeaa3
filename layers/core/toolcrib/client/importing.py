"""An import, from the client's side. Documents are read here, and only definitions are sent on."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel

from toolcrib.access.caller import LOCAL
from toolcrib.client.connection import Connection, Local
from toolcrib.errors import Invalid, NotFound, ToolcribError, Unavailable
from toolcrib.operations import MAX_BODY_BYTES
from toolcrib.operations import sources as ops
from toolcrib.operations.tools import Definitions, put_tools
from toolcrib.sources import documents, mcp_config
from toolcrib.sources.definitions import definitions_in
from toolcrib.sources.exports import is_export
from toolcrib.sources.listing import Listing, kind_of, list_document
from toolcrib.sources.records import Record
from toolcrib.sources.report import Refusal, Report
from toolcrib.sources.source import Source, SourceSettings, name_from, needs_approval

T = TypeVar("T")

# About ten of DynamoDB's transactions, which leaves most of API Gateway's 29 s to spare.
BATCH_TOOLS = 500
BATCH_BYTES = MAX_BODY_BYTES // 4

_WITHOUT_SOURCE = {"approval", "base_url", "include", "exclude", "tags", "read_only"}
_FILLER = {"api", "apis", "rest", "http", "web", "the", "openapi", "swagger", "www", "mcp"}


class _Export(BaseModel):
    sources: list[Source]
    tools: list[Record]


class Import:
    """`stated` holds the settings that the command line gave."""

    def __init__(
        self,
        connection: Connection,
        name: str | None,
        stated: dict[str, Any],
        dry_run: bool,
        loosen: bool,
    ) -> None:
        self._connection = connection
        self._name = name
        self._stated = stated
        self._options: dict[str, Any] = {"dry_run": dry_run, "loosen": loosen}
        self._dry_run = dry_run
        self.report = Report(dry_run=dry_run)

    def run(self, location: str) -> Report:
        SourceSettings(**self._stated)
        if documents.is_url(location):
            self._url(location)
            return self.report
        # Not resolved: a link that is moved to a new version should be followed at the next sync.
        path = Path("/dev/stdin" if location == "-" else location).expanduser().absolute()
        document = documents.read(str(path))
        if is_export(document):
            self._restore(_Export.model_validate(document))
        elif kind_of(document) != "openapi" and mcp_config.is_client_config(document):
            self._servers(mcp_config.read_client_config(document, path.parent))
        else:
            lasts = isinstance(self._connection, Local) and path.is_file() and location != "-"
            self._document(document, str(path), "location" if lasts else "uploaded_from")
        return self.report

    def _url(self, url: str) -> None:
        try:
            document = documents.read(url)
            is_private = is_export(document) or mcp_config.is_client_config(document)
            if not is_private and kind_of(document) != "openapi":
                definitions_in(document)
        except (Invalid, Unavailable) as not_a_document:
            self._server_at(url, not_a_document)
            return
        if is_private and kind_of(document) != "openapi":
            raise Invalid(
                "This file can name commands and secrets. Download and read it, then import it."
            )
        self._document(document, url, "uploaded_from" if documents.holds_login(url) else "location")

    def _document(self, document: Any, location: str, field: str) -> None:
        kind, name = kind_of(document), self._name
        kept = documents.without_login(location) if field == "uploaded_from" else location
        if name is None and kind != "openapi":
            self._plain(document, location)
            return
        if name is None:
            title = document["info"].get("title") if isinstance(document.get("info"), dict) else ""
            name = (
                _name_from(str(title or "").partition(" - ")[0])
                or _name_from(Path(kept).stem)
                or "api"
            )
            self._claim(name, lambda other: kept in (other.location, other.uploaded_from))
        if documents.is_url(location) and field == "uploaded_from":
            self.report.notes.append("The URL holds a token, so it is not kept for syncs.")
        settings = self._settings(**{field: kept})
        stored = self._find(name)
        listing = list_document(document, kept, (stored or Source(name=name)).updated(settings))
        # With no tools there is still one batch, for the refusals.
        refused, report = listing.refused, self.report
        for batch in _batches(listing.tools, json.dumps):
            body = ops.UploadRequest(
                kind=kind,
                settings=settings,
                tools=batch,
                refused=refused[:BATCH_TOOLS],
                **self._options,
            )
            report.add(self._connection.send(ops.upload_tools, name, body))
            refused = refused[BATCH_TOOLS:]
        report.refused += refused
        if (keep := listing.names_to_keep(report)) and (stored or not self._dry_run):
            prune = ops.PruneRequest(keep=keep, dry_run=self._dry_run)
            report.add(self._connection.send(ops.prune_source, name, prune))

    def _plain(self, document: Any, location: str) -> None:
        if extra := sorted(self._stated.keys() - _WITHOUT_SOURCE):
            raise Invalid(f"{', '.join(extra)}: this is a setting of a source. Add --source NAME.")
        settings = SourceSettings(**self._stated)
        listing: Listing = list_document(document, location, settings)
        self.report.refused += listing.refused
        if settings.approval != "writes":
            _set_approval(listing, settings)
        for batch in _batches(listing.tools, json.dumps):
            body = Definitions(tools=batch, dry_run=self._dry_run)
            self.report.add(self._connection.send(put_tools, body))

    def _server_at(self, url: str, not_a_document: ToolcribError) -> None:
        try:
            parts = urlsplit(url)
            labels = (parts.hostname or "").split(".")
            is_named = len(labels) > 1 and not labels[-1].isdigit()
            name = self._name or (_name_from(" ".join(labels[:-1])) if is_named else "")
            name = name or f"mcp_{parts.port or 'server'}"
        except ValueError:
            raise not_a_document from None
        configured = mcp_config.server_at(name, url)
        if self._name is None:
            self._claim(name, lambda other: other.server == configured.server)
        try:
            self._server(name, configured)
        except ToolcribError as exc:
            raise Invalid(f"As a document: {not_a_document}\nAs an MCP server: {exc}") from None

    def _servers(self, servers: list[mcp_config.ConfiguredServer]) -> None:
        if len(servers) > 1 and self._stated.keys() & {"auth", "base_url"}:
            raise Invalid("Credentials are for one server. Give them with `toolcrib sources set`.")
        taken: set[str] = set()
        for each in servers:
            name = name_from(f"{self._name}_{each.name}" if self._name else each.name)
            name = self._name if self._name and len(servers) == 1 else name
            try:
                if each.refusal and "is disabled" in each.refusal:
                    self.report.notes.append(f"{name} is disabled in the file, and was left out.")
                    continue
                if name in taken:
                    raise Invalid(f"Another server in the file also gets the name {name!r}.")
                taken.add(name)
                if name != self._name:
                    self._claim(name, lambda other: other.kind == "mcp")
                print(f"Asking {name} for its tools.", file=sys.stderr)
                self._server(name, each)
            except ToolcribError as exc:
                self.report.refused.append(Refusal(name=name, reason=str(exc)))

    def _server(self, name: str, configured: mcp_config.ConfiguredServer) -> None:
        if configured.server is None:
            raise Invalid(str(configured.refusal))
        settings, connection = self._settings(server=configured.server), self._connection
        if isinstance(connection, Local):
            # The file's own tokens serve for this one listing. They never leave this process.
            app = connection.app
            report = app.sources.load(
                LOCAL, name, settings, inline=configured.inline, **self._options
            )
            report.notes += mcp_config.missing_secrets(configured, app.backend.secrets)
        else:
            body = ops.ImportRequest(settings=settings, **self._options)
            report = connection.send(ops.import_source, name, body)
        self.report.add(report)

    def _restore(self, export: _Export) -> None:
        if self._name or self._stated:
            raise Invalid("An export holds its own sources and settings, so it takes no options.")
        sources = {source.name: source for source in export.sources}
        used = {str(record.source) for record in export.tools}
        for batch in _batches(export.tools, Record.model_dump_json):
            wanted = {str(record.source) for record in batch} | (sources.keys() - used)
            used |= wanted
            body = ops.RestoreRequest(
                sources=[sources[name] for name in sorted(wanted & sources.keys())],
                tools=batch,
                dry_run=self._dry_run,
            )
            self.report.add(self._connection.send(ops.restore_tools, body))
        self.report.refused = list(dict.fromkeys(self.report.refused))
        for name in sources:
            if not self._dry_run and self._find(name):
                # This counts its tools, and applies its settings to any that the export lacks.
                self._connection.send(ops.set_source, name, SourceSettings())

    def _settings(self, **place: Any) -> SourceSettings:
        nowhere = dict.fromkeys(("location", "uploaded_from", "server"))
        return SourceSettings(**self._stated, **(nowhere | place))

    def _find(self, name: str) -> Source | None:
        try:
            return self._connection.send(ops.get_source, name)
        except NotFound:
            return None

    def _claim(self, name: str, is_same: Callable[[Source], bool]) -> None:
        """A name that nobody chose must not replace another source's tools."""
        if (other := self._find(name)) and not is_same(other):
            raise Invalid(
                f"The source {name!r} came from elsewhere. Give --source {name} to replace it, or "
                "another name to keep both."
            )


def _set_approval(listing: Listing, settings: SourceSettings) -> None:
    from toolcrib.catalog.admit import admit

    for raw in listing.tools:
        try:
            tool = admit(raw)
        except Invalid:
            continue  # It is refused when it is sent.
        if "requires_approval" not in tool.model_fields_set and not tool.entry:
            raw["requires_approval"] = needs_approval(settings.approval, dict(tool))


def _name_from(title: str) -> str:
    words = re.findall(r"[a-z0-9]+", title.lower())
    words = [word for word in words if word not in _FILLER and not re.fullmatch(r"v?\d+", word)]
    return name_from("_".join(words[:2])[:24])


def _batches(items: Sequence[T], encode: Callable[[T], str]) -> Iterator[list[T]]:
    """Yield at least one batch, and show progress."""
    from rich.console import Console
    from rich.progress import Progress

    shown = sys.stderr.isatty() and len(items) > BATCH_TOOLS
    with Progress(console=Console(stderr=True), transient=True, disable=not shown) as progress:
        bar = progress.add_task(f"Storing {len(items):,} tools", total=len(items))
        batch: list[T] = []
        size = 0
        for done, item in enumerate(items):
            item_size = len(encode(item).encode())
            if batch and (len(batch) == BATCH_TOOLS or size + item_size > BATCH_BYTES):
                yield batch
                progress.update(bar, completed=done)
                if not shown and done // 2000 > (done - len(batch)) // 2000:
                    print(f"Sent {done:,} of {len(items):,} tools.", file=sys.stderr)
                batch, size = [], 0
            batch.append(item)
            size += item_size
        yield batch
