"""The client's side of importing MCP servers, from a client's file or by their address."""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolcrib.access.caller import LOCAL
from toolcrib.catalog.target import SECRET_REFERENCE, McpServer, StdioServer
from toolcrib.client.connection import Connection, Local
from toolcrib.client.files import replace_file
from toolcrib.errors import Invalid, NotFound, ToolcribError
from toolcrib.formats import mcp_config
from toolcrib.formats.mcp_config import ConfiguredServer
from toolcrib.formats.mcp_entries import unused_keys
from toolcrib.formats.refusal import Refusal
from toolcrib.operations import sources as ops
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source, SourceSettings, name_from
from toolcrib.sources.sync import Job

_MAX_KEYS_NAMED = 20


def find_source(connection: Connection, name: str) -> Source | None:
    try:
        return connection.send(ops.get_source, name)
    except NotFound:
        return None


def claim(connection: Connection, name: str, is_same: Callable[[Source], bool]) -> None:
    """A name that nobody chose must not replace another source's tools."""
    if (other := find_source(connection, name)) and not is_same(other):
        raise Invalid(
            f"The source {name!r} came from elsewhere. Give --source {name} to replace it, or "
            "another name to keep both."
        )


@dataclass(frozen=True)
class ServerImport:
    """`stated` holds the settings that the command line gave. The outcome goes to `report`."""

    connection: Connection
    stated: dict[str, Any]
    loosen: bool
    report: Report
    show: Sequence[str] = ()

    def from_file(self, document: Any, path: Path | None, source: str | None) -> None:
        """`path` is None for a pipe."""
        path = path and path.parent.resolve() / path.name
        servers = mcp_config.read_client_config(document, path.parent if path else Path(), source)
        if len(servers) > 1 and self.stated.keys() & {"auth", "base_url"}:
            raise Invalid("Credentials are for one server. Give them with `toolcrib sources set`.")
        self._note_unused("the file", unused_keys(document))
        taken: set[str] = set()
        for each in servers:
            name = source if each.name == source else name_from(each.name)
            try:
                if each.disabled:
                    self._disable(name, path)
                    continue
                if name in taken:
                    raise Invalid(f"Another server in the file also gets the name {name!r}.")
                taken.add(name)
                if name != source and each.server:
                    self._claim(name, each, path)
                self._note_unused(name, each.unused)
                self._load(name, self._kept(each, document, path), path, len(servers) > 1)
            except ToolcribError as exc:
                self.report.refused.append(Refusal(name=name, reason=str(exc)))

    def at(self, name: str, url: str) -> None:
        self._load(name, mcp_config.server_at(name, url), None)

    def _claim(self, name: str, configured: ConfiguredServer, path: Path | None) -> None:
        def is_same(other: Source) -> bool:
            if other.uploaded_from and path:
                return other.kind == "mcp" and other.uploaded_from == str(path)
            return _may_be_same(other.server, configured)

        claim(self.connection, name, is_same)

    def _disable(self, name: str, path: Path | None) -> None:
        stored = find_source(self.connection, name)
        if stored is None or stored.kind != "mcp":
            note = "and was left out"
        elif path and stored.uploaded_from == str(path):
            if not self.report.dry_run:
                self.connection.send(ops.set_source, name, SourceSettings(enabled=False))
            note = f"and so is its source, until `toolcrib sources set {name} --enabled`"
        else:
            note = "but the source of that name stays as it is, since it may be another server"
        self.report.notes.append(f"{name} is disabled in the file, {note}.")

    def _kept(self, each: ConfiguredServer, document: Any, path: Path | None) -> ConfiguredServer:
        """Point the server to the file that holds its values, if its calls will run here."""
        if not isinstance(self.connection, Local):
            return each
        if path:
            return each.kept_in(path, path.parent)
        if not isinstance(each.server, StdioServer) or not each.given.values:
            return each
        # A pipe cannot be read again, so a command's text is kept where only its owner can read.
        data = json.dumps(document, default=str).encode()
        name = hashlib.sha256(f"{Path.cwd()}\n{each.name}".encode()).hexdigest()[:16]
        copy = self.connection.app.settings.home.absolute() / "servers" / f"{name}.json"
        if not self.report.dry_run:
            copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(copy, data, mode=0o600)
            self.report.notes.append(f"The settings of {each.name} are kept in {copy}.")
        return each.kept_in(copy, Path.cwd())

    def _load(
        self,
        name: str,
        configured: ConfiguredServer,
        path: Path | None,
        shares_filters: bool = False,
    ) -> None:
        server, connection, report = configured.server, self.connection, self.report
        if server is None:
            raise Invalid(str(configured.refusal))
        place = {"location": None, "uploaded_from": path and str(path), "server": server}
        settings = SourceSettings(**(configured.settings | self.stated | place))
        stored = find_source(connection, name)
        if stored and stored.server and stored.server != server:
            report.notes.append(f"The command, address or settings of {name} have changed.")
        print(f"Asking {name} for its tools.", file=sys.stderr)
        if not isinstance(connection, Local):
            if isinstance(server, McpServer):
                report.notes += [
                    f"The secret {secret} stands for {place} of {name}. The server needs it set."
                    for secret, place in configured.secrets.items()
                ]
            body = ops.ImportRequest(
                settings=settings,
                dry_run=report.dry_run,
                loosen=self.loosen,
                shares_filters=shares_filters,
                show=list(self.show),
            )
            report.add(connection.send(ops.import_source, name, body))
            return
        if isinstance(server, StdioServer):
            also = ", as even a dry run must" if report.dry_run else ""
            report.notes.append(f"To list the tools of {name}, this starts {server.command}{also}.")
        job = Job(
            LOCAL,
            name,
            dry_run=report.dry_run,
            loosen=self.loosen,
            shares_filters=shares_filters,
            show=self.show,
        )
        report.add(connection.app.imports.load(job, settings, configured.given))
        for secret, where in configured.secrets.items():
            try:
                if not server.file or secret not in server.file.secrets:
                    connection.app.backend.secrets.get(secret)
            except NotFound as exc:
                report.notes.append(f"{exc} It stands for {where} of the server {name!r}.")

    def _note_unused(self, owner: str, keys: Sequence[str]) -> None:
        if keys:
            more = len(keys) - _MAX_KEYS_NAMED
            named = ", ".join(keys[:_MAX_KEYS_NAMED]) + (f" and {more:,} more" if more > 0 else "")
            self.report.notes.append(f"These keys of {owner} have no effect in toolcrib: {named}.")


def _may_be_same(stored: McpServer | StdioServer | None, configured: ConfiguredServer) -> bool:
    """Compare with a server whose file is not known, because of a pipe or an earlier release."""
    new = configured.server
    if isinstance(stored, McpServer) and isinstance(new, McpServer):
        return stored.url.partition("?")[0] == new.url.partition("?")[0]
    if not (isinstance(stored, StdioServer) and isinstance(new, StdioServer)):
        return False
    if (stored.command, stored.cwd) != (new.command, new.cwd):
        return False
    if stored.file:
        again = configured.kept_in(Path(stored.file.path), Path(stored.file.folder)).server
        return again == stored
    args = [
        SECRET_REFERENCE.sub(lambda r: configured.given.values.get(r[1], r[0]), a) for a in new.args
    ]
    return all(arg in args or SECRET_REFERENCE.search(arg) for arg in stored.args)
