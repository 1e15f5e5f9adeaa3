"""The client's side of an import: tell what a file or URL holds, and send it on.

Documents are read here, and go to the server in requests that a deployed API can take in time.
"""

import secrets
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic_core import to_json

from toolcrib.catalog.admit import admit
from toolcrib.catalog.names import possible_names
from toolcrib.catalog.target import ConsentAuth, connected_in, is_personal
from toolcrib.catalog.tool import Json
from toolcrib.client.connection import Connection, Local
from toolcrib.client.progress import progress
from toolcrib.client.servers import ServerImport, claim, find_source
from toolcrib.errors import Invalid, ToolcribError, Unavailable
from toolcrib.formats import documents, mcp_config, mcp_entries
from toolcrib.formats.definitions import definitions_in
from toolcrib.operations import MAX_BODY_BYTES
from toolcrib.operations import sources as ops
from toolcrib.operations.connections import SourceLinkRequest, new_source_link
from toolcrib.operations.tools import Definitions, put_tools
from toolcrib.sources.export import Export, is_export, read_export
from toolcrib.sources.listing import Listing, kind_of, list_document
from toolcrib.sources.reading import read_for
from toolcrib.sources.report import Report
from toolcrib.sources.source import (
    ApprovalPolicy,
    Source,
    SourceSettings,
    name_from_title,
    needs_approval,
)
from toolcrib.sources.sync import run_import

T = TypeVar("T")

# About ten of DynamoDB's transactions, which leaves most of API Gateway's 29 s to spare.
BATCH_TOOLS = 500
BATCH_BYTES = MAX_BODY_BYTES // 4
# A tool may have either of two names, so such a range holds half as many tools.
PRUNE_NAMES = 10_000
_POLL_S = 0.5

_EACH_USER_SIGNS_IN = ConsentAuth(type="user_oauth")
_WITHOUT_SOURCE = {"approval", "base_url", "include", "exclude", "tags", "read_only"}


class Import:
    """`stated` holds the settings that the command line gave.

    `sign_in` takes a source's name and a link, and returns once the admin has signed in there.
    """

    def __init__(
        self,
        connection: Connection,
        name: str | None,
        stated: dict[str, Any],
        dry_run: bool,
        loosen: bool,
        show: Sequence[str] = (),
        sign_in: Callable[[str, str], object] | None = None,
    ) -> None:
        self._sign_in = sign_in
        self._connection = connection
        self._name = name
        self._stated = stated
        self._dry_run = dry_run
        self._loosen = loosen
        self._show = list(show)
        self._report = Report(dry_run=dry_run)
        self._servers = ServerImport(connection, stated, loosen, self._report, show)

    def run(self, location: str, *, one_source: bool = False) -> Report:
        """With `one_source`, a file that holds sources of its own is refused."""
        SourceSettings(**self._stated)  # Bad settings are refused before anything is read.
        if documents.is_url(location):
            self._url(location)
        else:
            self._file(location, one_source)
        return self._report

    def _file(self, location: str, one_source: bool) -> None:
        # Not resolved: a link that is moved to a new version should be followed at the next sync.
        path = Path("/dev/stdin" if location == "-" else location).expanduser().absolute()
        document = documents.read(str(path), by_line=True)
        # A pipe cannot be read again, and has no folder for references or commands.
        is_file = path.is_file() and path.parent not in (Path("/dev"), Path("/dev/fd"))
        if one_source and (is_export(document) or _is_client_config(document)):
            raise Invalid(
                f"{path} is an export or an MCP client's file, which holds sources of its own. "
                "Name each one by its own `location` or `server`."
            )
        if is_export(document):
            self._restore(read_export(document))
        elif _is_client_config(document):
            self._servers.from_file(document, path if is_file else None, self._name)
        else:
            can_sync = is_file and isinstance(self._connection, Local)
            self._document(document, str(path), can_sync=can_sync, has_folder=is_file)

    def _url(self, url: str) -> None:
        source = self._source_at(url)
        try:
            document = self._read(source, url, by_line=True)
            is_private = is_export(document) or _is_client_config(document)
            if not is_private and kind_of(document) != "openapi":
                definitions_in(document)
        except (Invalid, Unavailable) as not_a_document:
            self._elsewhere(url, source, not_a_document)
            return
        if is_private:
            raise Invalid(
                "This file can name commands and secrets. Download and read it, then import it."
            )
        can_sync = not documents.holds_login(url)
        place = url if can_sync else documents.without_login(url)
        self._document(document, place, can_sync=can_sync)
        if not can_sync:
            self._report.notes.append("The URL may hold a token, so it is not kept for syncs.")

    def _source_at(self, url: str) -> Source:
        """Return the source that the URL would update, for its credentials."""
        if self._name:
            stored = self._find(self._name)
        else:
            others = self._connection.read_all(ops.list_sources).sources
            stored = next((other for other in others if other.location == url), None)
        source = stored or Source(name=self._name or _name_of_host(url))
        return source.updated(SourceSettings(**self._stated))

    def _read(self, source: Source, location: str, *, by_line: bool = False) -> Any:
        connection = self._connection
        authorize = None
        if source.auth and isinstance(connection, Local):
            authorize = connection.app.targets.authorize
        return read_for(source, authorize, location, by_line=by_line)

    def _document(
        self, document: Any, place: str, *, can_sync: bool, has_folder: bool = True
    ) -> None:
        """`can_sync` says whether the server will be able to read the place again."""
        kind, name, report = kind_of(document), self._name, self._report
        if name is None and kind != "openapi":
            self._plain(document, place)
            return
        if name is None:
            title = document["info"].get("title") if isinstance(document.get("info"), dict) else ""
            name = name_from_title(str(title or "")) or name_from_title(Path(place).stem) or "api"
            self._claim(name, lambda other: place in (other.location, other.uploaded_from))
        settings = self._settings(**{"location" if can_sync else "uploaded_from": place})
        stored = self._find(name)
        if stored is None:
            others = self._connection.read_all(ops.list_sources).sources
            twins = [other.name for other in others if other.location == place]
            report.notes += [f"The source {twin} came from here too, and stays." for twin in twins]
        source = (stored or Source(name=name)).updated(settings)
        listing = list_document(
            document, place if has_folder else None, source, partial(self._read, source)
        )
        listing.check_filters()
        import_id = None if self._dry_run else secrets.token_hex(8)
        upload = ops.UploadRequest(
            kind=kind,
            settings=settings,
            tools=[],
            import_id=import_id,
            dry_run=self._dry_run,
            loosen=self._loosen,
            show=self._show,
        )
        prune = partial(self._prune, name, import_id)
        self._report.add(run_import(listing, partial(self._upload, name, upload), prune))

    def _upload(self, name: str, request: ops.UploadRequest, listing: Listing) -> Report:
        """Send the listing in batches. With no tools there is still one, for the refusals."""
        report, unsent = Report(), listing.refused
        for number, batch in enumerate(_with_progress(list(listing.tools.values()))):
            refused, unsent = unsent[:BATCH_TOOLS], unsent[BATCH_TOOLS:]
            part = {
                "tools": batch,
                "refused": refused,
                "first": number == 0,
                "about": listing.about,
            }
            body = request.model_copy(update=part)
            report.add(self._connection.send(ops.upload_tools, name, body))
        report.add(Report(refused=unsent, notes=listing.notes))
        return report

    def _prune(self, name: str, import_id: str | None, keep: list[str] | None) -> Report:
        report = Report()
        if self._dry_run and self._find(name) is None:
            return report
        for kept, after, through in _ranges(name, keep):
            body = ops.PruneRequest(
                keep=kept, after=after, through=through, import_id=import_id, dry_run=self._dry_run
            )
            report.add(self._connection.send(ops.prune_source, name, body))
        return report

    def _plain(self, document: Any, place: str) -> None:
        if extra := sorted(self._stated.keys() - _WITHOUT_SOURCE):
            raise Invalid(f"{', '.join(extra)}: this is a setting of a source. Add --source NAME.")
        settings = SourceSettings(**self._stated)
        if self._loosen:
            self._report.notes.append("--loosen has no effect: without a source, nothing is held.")
        listing = list_document(document, place, settings)
        listing.check_filters()
        self._report.refused += listing.refused
        self._report.notes += listing.notes
        # With no source to hold the rule, it is written into each tool.
        if settings.approval != "writes":
            for raw in listing.tools.values():
                _state_approval(raw, settings.approval)
        for batch in _with_progress(list(listing.tools.values())):
            body = Definitions(tools=batch, dry_run=self._dry_run)
            self._report.add(self._connection.send(put_tools, body))

    def _elsewhere(self, url: str, source: Source, not_a_document: ToolcribError) -> None:
        """The URL gave no document here. The server may get one, or it may be an MCP server."""
        needs_login = isinstance(not_a_document, documents.LoginNeeded)
        if needs_login and source.auth and not isinstance(self._connection, Local):
            # Only the server has the secret.
            settings = self._settings(location=url)
            body = ops.ImportRequest(
                settings=settings, dry_run=self._dry_run, loosen=self._loosen, show=self._show
            )
            try:
                if self._name is None:
                    self._claim(source.name, lambda other: other.location == url)
                self._report.add(self._connection.send(ops.import_source, source.name, body))
                return
            except ToolcribError as exc:
                not_a_document = exc
        name = self._name or _name_of_host(url)
        if self._name is None:
            server = mcp_config.server_at(name, url).server
            self._claim(name, lambda other: other.server == server)
        try:
            self._server(name, url, source)
        except ToolcribError as exc:
            hint = "\nSuch an address most often ends in /openapi.json, or in /mcp."
            raise Invalid(
                f"As a document: {not_a_document}\nAs an MCP server: {exc}"
                + ("" if needs_login else hint)
            ) from None

    def _server(self, name: str, url: str, source: Source) -> None:
        """Import an MCP server. If it wants a login that no secret gives, the admin signs in."""
        try:
            self._servers.at(name, url)
            return
        except ToolcribError as exc:
            refusal = exc
        stored = self._find(name)
        auth = self._stated.get("auth", source.auth or (stored and stored.auth))
        request = SourceLinkRequest(url=url, auth=auth or _EACH_USER_SIGNS_IN)
        if "HTTP 401" not in str(refusal) or not (self._sign_in and connected_in(request.auth)):
            raise refusal
        try:
            link = self._connection.send(new_source_link, name, request)
        except ToolcribError as exc:
            raise Invalid(f"{refusal} {exc}") from None
        # With `auth`, a connection has just been refused. Without, it has not been tried.
        if auth or not link.connected:
            self._sign_in(name, link.url)
        replace(self._servers, stated=self._stated | {"auth": request.auth}).at(name, url)
        if is_personal(request.auth):
            self._report.notes.append(
                f"Your sign-in only lists the tools of {name}. Each user signs in to call them."
            )

    def _restore(self, export: Export) -> None:
        if self._name or self._stated:
            raise Invalid("An export holds its own sources and settings, so it takes no options.")
        if not isinstance(self._connection, Local):
            export = _without_files(export)
        sources = {source.name: source for source in export.sources}
        # Each batch carries the sources of its tools. The first also takes those that have none.
        empty = sources.keys() - {str(record.source) for record in export.tools}
        unsent = Counter(str(record.source) for record in export.tools)
        for batch in _with_progress(export.tools):
            unsent -= Counter(str(record.source) for record in batch)
            wanted, empty = {str(record.source) for record in batch} | empty, set()
            body = ops.RestoreRequest(
                sources=[sources[name] for name in sorted(wanted & sources.keys())],
                tools=batch,
                unfinished=sorted(wanted & unsent.keys()),
                dry_run=self._dry_run,
                loosen=self._loosen,
            )
            self._report.add(self._connection.send(ops.restore_tools, body))
        self._report.refused = list(dict.fromkeys(self._report.refused))

    def _settings(self, **place: Any) -> SourceSettings:
        nowhere = dict.fromkeys(("location", "uploaded_from", "server"))
        return SourceSettings(**self._stated, **(nowhere | place))

    def _find(self, name: str) -> Source | None:
        return find_source(self._connection, name)

    def _claim(self, name: str, is_same: Callable[[Source], bool]) -> None:
        claim(self._connection, name, is_same)


def followed(connection: Connection, reply: Report) -> Report:
    """If the work was left to the worker, wait for its report."""
    if reply.task_id is None:
        return reply
    while not (task := connection.send(ops.get_source_task, reply.task_id)).report:
        if task.error:
            raise Unavailable(task.error)
        time.sleep(_POLL_S)
    return task.report


def _name_of_host(url: str) -> str:
    try:
        parts = urlsplit(url)
        labels = (parts.hostname or "").split(".")
        is_named = len(labels) > 1 and not labels[-1].isdigit()
        name = name_from_title(" ".join(labels[:-1])) if is_named else ""
        return name or f"mcp_{parts.port or 'server'}"
    except ValueError:
        raise Invalid("That is not a URL: its host or port is malformed.") from None


def _without_files(export: Export) -> Export:
    """A server opens no client's file. It takes a remote MCP server's values from its secrets."""
    for record in export.tools:
        for fields in (record.definition, record.overrides):
            match fields:
                case {"target": {"type": "mcp"} as target}:
                    target.pop("file", None)
    sources = [
        source.but(server=source.server.model_copy(update={"file": None}))
        if source.server and source.server.type == "mcp"
        else source
        for source in export.sources
    ]
    return Export(sources=sources, tools=export.tools)


def _is_client_config(document: Any) -> bool:
    return kind_of(document) != "openapi" and mcp_entries.is_client_config(document)


def _state_approval(raw: Json, approval: ApprovalPolicy) -> None:
    with suppress(Invalid):  # It is refused when it is sent.
        tool = admit(raw)
        if "requires_approval" not in tool.model_fields_set and not tool.entry:
            raw["requires_approval"] = needs_approval(approval, dict(tool))


def batches(items: Sequence[T], most: int) -> Iterator[list[T]]:
    """Yield at least one batch. Each fits a request, by its count and its size."""
    batch: list[T] = []
    size = 0
    for item in items:
        item_size = len(to_json(item))
        if batch and (len(batch) == most or size + item_size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    yield batch


def _with_progress(tools: Sequence[T]) -> Iterator[list[T]]:
    """Yield batches, and show how many tools have been sent."""
    as_bar, done = sys.stderr.isatty() and len(tools) > BATCH_TOOLS, 0
    with progress("Storing", "Sent", len(tools), as_bar=as_bar) as reach:
        for batch in batches(tools, BATCH_TOOLS):
            yield batch
            done += len(batch)
            reach(done)


def _ranges(
    source: str, keep: list[str] | None
) -> Iterator[tuple[list[str] | None, str, str | None]]:
    """Cut a source's names into ranges. Yield what to keep in each, and its two bounds."""
    if keep is None:
        yield None, "", None
        return
    given_by_name = defaultdict(list)
    for given in keep:
        for name in possible_names(given, source):
            given_by_name[name].append(given)
    parts = list(batches(sorted(given_by_name.items()), PRUNE_NAMES))
    after = ""
    for part in parts:
        last_name = part[-1][0]
        kept = sorted({given for _, givens in part for given in givens})
        yield kept, after, None if part is parts[-1] else last_name
        after = last_name
