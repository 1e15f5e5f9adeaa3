"""An import, from the client's side. Documents are read here, and only definitions are sent on."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from toolcrib.access.caller import LOCAL
from toolcrib.catalog.admit import admit
from toolcrib.client.batches import prune_requests, with_progress
from toolcrib.client.connection import Connection, Local
from toolcrib.errors import Invalid, NotFound, ToolcribError, Unavailable
from toolcrib.formats import documents, mcp_config
from toolcrib.formats.definitions import definitions_in
from toolcrib.formats.refusal import Refusal
from toolcrib.operations import sources as ops
from toolcrib.operations.tools import Definitions, put_tools
from toolcrib.sources.exports import Export, is_export, read_export
from toolcrib.sources.listing import kind_of, list_document
from toolcrib.sources.report import Report
from toolcrib.sources.source import (
    Source,
    SourceSettings,
    name_from,
    name_from_title,
    needs_approval,
)

# About ten of DynamoDB's transactions, which leaves most of API Gateway's 29 s to spare.
BATCH_TOOLS = 500

_WITHOUT_SOURCE = {"approval", "base_url", "include", "exclude", "tags", "read_only"}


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
        self._dry_run = dry_run
        self._options: dict[str, Any] = {"dry_run": dry_run, "loosen": loosen}
        self._report = Report(dry_run=dry_run)

    def run(self, location: str) -> Report:
        SourceSettings(**self._stated)
        self._url(location) if documents.is_url(location) else self._file(location)
        return self._report

    def _file(self, location: str) -> None:
        # Not resolved: a link that is moved to a new version should be followed at the next sync.
        path = Path("/dev/stdin" if location == "-" else location).expanduser().absolute()
        document = documents.read(str(path))
        # A pipe cannot be read again, and has no folder for references or commands.
        is_file = path.is_file() and path.parent not in (Path("/dev"), Path("/dev/fd"))
        if is_export(document):
            self._restore(read_export(document))
        elif _is_client_config(document):
            self._servers(
                mcp_config.read_client_config(document, path.parent if is_file else Path())
            )
        else:
            lasts = is_file and isinstance(self._connection, Local)
            self._document(document, str(path), lasts=lasts, has_folder=is_file)

    def _url(self, url: str) -> None:
        try:
            document = documents.read(url)
            is_private = is_export(document) or _is_client_config(document)
            if not is_private and kind_of(document) != "openapi":
                definitions_in(document)
        except (Invalid, Unavailable) as not_a_document:
            self._server_at(url, not_a_document)
            return
        if is_private:
            raise Invalid(
                "This file can name commands and secrets. Download and read it, then import it."
            )
        lasts = not documents.holds_login(url)
        self._document(document, url if lasts else documents.without_login(url), lasts=lasts)
        if not lasts:
            self._report.notes.append("The URL holds a token, so it is not kept for syncs.")

    def _document(self, document: Any, place: str, *, lasts: bool, has_folder: bool = True) -> None:
        """If the place `lasts`, a sync can read it again."""
        kind, name, report = kind_of(document), self._name, self._report
        if name is None and kind != "openapi":
            self._plain(document, place)
            return
        if name is None:
            title = document["info"].get("title") if isinstance(document.get("info"), dict) else ""
            name = name_from_title(str(title or "")) or name_from_title(Path(place).stem) or "api"
            self._claim(name, lambda other: place in (other.location, other.uploaded_from))
        settings = self._settings(**{"location" if lasts else "uploaded_from": place})
        stored = self._find(name)
        if stored is None:
            others = self._connection.read_all(ops.list_sources).sources
            twins = [other.name for other in others if other.location == place]
            report.notes += [f"The source {twin} came from here too, and stays." for twin in twins]
        source = (stored or Source(name=name)).updated(settings)
        listing = list_document(document, place if has_folder else None, source)
        # With no tools there is still one batch, for the refusals.
        refused = listing.refused
        options = self._options | {"import_id": None if self._dry_run else secrets.token_hex(8)}
        for number, batch in enumerate(with_progress(listing.tools, BATCH_TOOLS)):
            some, refused = refused[:BATCH_TOOLS], refused[BATCH_TOOLS:]
            body = ops.UploadRequest(
                kind=kind, settings=settings, tools=batch, refused=some, first=not number, **options
            )
            report.add(self._connection.send(ops.upload_tools, name, body))
        report.refused += refused
        report.notes += listing.notes
        if report.stored and (stored or not self._dry_run):
            del options["loosen"]
            for prune in prune_requests(name, listing.names_to_keep(report), **options):
                report.add(self._connection.send(ops.prune_source, name, prune))

    def _plain(self, document: Any, place: str) -> None:
        if extra := sorted(self._stated.keys() - _WITHOUT_SOURCE):
            raise Invalid(f"{', '.join(extra)}: this is a setting of a source. Add --source NAME.")
        settings = SourceSettings(**self._stated)
        listing = list_document(document, place, settings)
        self._report.refused += listing.refused
        # With no source to hold the rule, it is written into each tool.
        for raw in listing.tools if settings.approval != "writes" else ():
            with suppress(Invalid):  # It is refused when it is sent.
                tool = admit(raw)
                if "requires_approval" not in tool.model_fields_set and not tool.entry:
                    raw["requires_approval"] = needs_approval(settings.approval, dict(tool))
        for batch in with_progress(listing.tools, BATCH_TOOLS):
            body = Definitions(tools=batch, dry_run=self._dry_run)
            self._report.add(self._connection.send(put_tools, body))

    def _server_at(self, url: str, not_a_document: ToolcribError) -> None:
        try:
            parts = urlsplit(url)
            labels = (parts.hostname or "").split(".")
            is_named = len(labels) > 1 and not labels[-1].isdigit()
            name = self._name or (name_from_title(" ".join(labels[:-1])) if is_named else "")
            name = name or f"mcp_{parts.port or 'server'}"
        except ValueError:
            raise not_a_document from None
        configured = mcp_config.server_at(name, url)
        if self._name is None:
            self._claim(name, lambda other: other.server == configured.server)
        try:
            self._server(name, configured)
        except ToolcribError as exc:
            raise Invalid(
                f"As a document: {not_a_document}\nAs an MCP server: {exc}\n"
                "Such an address most often ends in /openapi.json, or in /mcp."
            ) from None

    def _servers(self, servers: list[mcp_config.ConfiguredServer]) -> None:
        if len(servers) > 1 and self._stated.keys() & {"auth", "base_url"}:
            raise Invalid("Credentials are for one server. Give them with `toolcrib sources set`.")
        taken: set[str] = set()
        for each in servers:
            name = name_from(f"{self._name}_{each.name}" if self._name else each.name)
            name = self._name if self._name and len(servers) == 1 else name
            try:
                if each.disabled:
                    self._report.notes.append(f"{name} is disabled in the file, and was left out.")
                    continue
                if name in taken:
                    raise Invalid(f"Another server in the file also gets the name {name!r}.")
                taken.add(name)
                if name != self._name:
                    self._claim(name, lambda other: other.kind == "mcp")
                print(f"Asking {name} for its tools.", file=sys.stderr)
                self._server(name, each)
            except ToolcribError as exc:
                self._report.refused.append(Refusal(name=name, reason=str(exc)))

    def _server(self, name: str, configured: mcp_config.ConfiguredServer) -> None:
        if configured.server is None:
            raise Invalid(str(configured.refusal))
        settings, connection = self._settings(server=configured.server), self._connection
        if isinstance(connection, Local):
            # The file's own tokens serve for this one listing. They never leave this process.
            app = connection.app
            report = app.imports.load(
                LOCAL, name, settings, inline=configured.inline, **self._options
            )
            report.notes += mcp_config.missing_secrets(configured, app.backend.secrets)
        else:
            body = ops.ImportRequest(settings=settings, **self._options)
            report = connection.send(ops.import_source, name, body)
        self._report.add(report)

    def _restore(self, export: Export) -> None:
        if self._name or self._stated:
            raise Invalid("An export holds its own sources and settings, so it takes no options.")
        sources = {source.name: source for source in export.sources}
        used = {str(record.source) for record in export.tools}
        for batch in with_progress(export.tools, BATCH_TOOLS):
            wanted = {str(record.source) for record in batch} | (sources.keys() - used)
            used |= wanted
            body = ops.RestoreRequest(
                sources=[sources[name] for name in sorted(wanted & sources.keys())],
                tools=batch,
                dry_run=self._dry_run,
            )
            self._report.add(self._connection.send(ops.restore_tools, body))
        self._report.refused = list(dict.fromkeys(self._report.refused))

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


def _is_client_config(document: Any) -> bool:
    return kind_of(document) != "openapi" and mcp_config.is_client_config(document)
