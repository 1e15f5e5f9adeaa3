"""The file in which a desktop client or an editor keeps its MCP servers."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from toolcrib.catalog.target import SECRET_REFERENCE, McpServer, StdioServer
from toolcrib.errors import Invalid, NotFound, explain
from toolcrib.formats.mcp_tokens import Tokens, holds_a_token
from toolcrib.ports import Secrets

# Each server is started at import. No client is usable with a tenth as many.
MAX_SERVERS = 1000
# Linux's limit for one argument or variable.
MAX_VALUE_CHARS = 131_072

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]{1,100})(?::-([^}]{0,1000}))?\}")


@dataclass(frozen=True)
class ConfiguredServer:
    name: str
    server: McpServer | StdioServer | None = None
    # Why there is no server.
    refusal: str | None = None
    disabled: bool = False
    # Each secret that the server refers to, and where the file has it.
    secrets: dict[str, str] = field(default_factory=dict)
    # The values that the file holds. They are never stored or printed.
    inline: dict[str, str] = field(default_factory=dict, repr=False)


_Value = str | bool | int | float | None


class _Entry(BaseModel):
    type: str = Field("", validation_alias=AliasChoices("type", "transportType"))
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, _Value] | None = None
    command: str = ""
    args: list[_Value] | None = None
    env: dict[str, _Value] | None = None
    env_file: str | None = Field(None, validation_alias="envFile")
    cwd: str | None = None
    disabled: bool = False
    enabled: bool = True


def is_client_config(document: Any) -> bool:
    return _entries(document) is not None


def read_client_config(document: Any, folder: Path | None) -> list[ConfiguredServer]:
    """`folder` holds the file. A server that cannot be used is refused, and the others are kept."""
    entries = _entries(document)
    if not entries:
        raise Invalid("The file names no MCP server.")
    if len(entries) > MAX_SERVERS:
        raise Invalid(f"The file names over {MAX_SERVERS:,} MCP servers.")
    workspace = folder.resolve() if folder else None
    if workspace and workspace.name in (".vscode", ".cursor"):
        workspace = workspace.parent
    taken: set[str] = set()
    return [_read(str(name), entry, workspace, taken) for name, entry in entries.items()]


def server_at(name: str, url: str) -> ConfiguredServer:
    return _read(name, {"url": url}, None, set())


def missing_secrets(configured: ConfiguredServer, secrets: Secrets) -> list[str]:
    notes = []
    for name, place in configured.secrets.items():
        try:
            secrets.get(name)
        except NotFound as exc:
            notes.append(f"{exc} It stands for {place} of the server {configured.name!r}.")
    return notes


def _entries(document: Any) -> dict[Any, Any] | None:
    match document:
        case {"mcpServers": dict(found)} | {"servers": dict(found)}:
            return found
        case {"mcp": {"servers": dict(found)}}:  # VS Code's settings.json
            return found
    return None


def _read(name: str, raw: Any, workspace: Path | None, taken: set[str]) -> ConfiguredServer:
    tokens = Tokens(name, taken)
    try:
        entry = _Entry.model_validate(raw)
        if entry.disabled or not entry.enabled:
            return ConfiguredServer(name, refusal="It is disabled in the file.", disabled=True)
        values = _Values(tokens, workspace)
        server = _remote(entry, values) if entry.url else _command(entry, values)
        referred_to = SECRET_REFERENCE.findall(server.model_dump_json())
    except ValidationError as exc:
        return ConfiguredServer(name, refusal=explain(exc.errors()))
    except (Invalid, ValueError) as exc:
        return ConfiguredServer(name, refusal=str(exc))
    written = {secret: f"${{secret:{secret}}}" for secret in referred_to}
    return ConfiguredServer(name, server, secrets=written | tokens.places, inline=tokens.values)


@dataclass(frozen=True)
class _Values:
    tokens: Tokens
    workspace: Path | None

    def expand(self, value: _Value, env: dict[str, str] | None = None) -> str:
        """Fill in the client's variables. Those that it would ask for become secrets."""
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if len(text) > MAX_VALUE_CHARS:
            raise Invalid(f"One of its settings is over {MAX_VALUE_CHARS:,} characters.")
        known = {"/": "/", "pathSeparator": "/", **(env or {})}
        if self.workspace:
            folder, home = str(self.workspace), str(Path.home())
            known |= {"workspaceFolder": folder, "CLAUDE_PROJECT_DIR": folder, "HOME": home}
            known |= {"workspaceFolderBasename": self.workspace.name, "userHome": home}

        def fill(found: re.Match[str]) -> str:
            _, variable, default = found.groups()
            if variable in known:
                return known[variable]
            return self.tokens.variable(variable, found[0]) if default is None else default

        return _VARIABLE.sub(fill, text)

    def settings(self, kind: str, settings: dict[str, _Value] | None) -> dict[str, str]:
        return {
            name: self.tokens.setting(name, self.expand(value), f"the {kind} {name}")
            for name, value in (settings or {}).items()
            if value is not None
        }


def _remote(entry: _Entry, values: _Values) -> McpServer:
    if entry.type in ("sse", "ws"):
        raise Invalid(
            f"It uses the transport {entry.type!r}. Give its Streamable HTTP address, which most "
            'often ends in /mcp, with "type": "http".'
        )
    url = values.tokens.url(values.expand(entry.url.strip()), "the URL")
    # Pasted from a web page, a value may have stray or non-breaking spaces.
    headers = {
        name.strip(): " ".join(value.split()) if isinstance(value, str) else value
        for name, value in (entry.headers or {}).items()
    }
    return McpServer(type="mcp", url=url, headers=values.settings("header", headers))


def _command(entry: _Entry, values: _Values) -> StdioServer:
    if not entry.command.strip():
        raise Invalid("It has neither a command nor a url.")
    if entry.env_file:
        raise Invalid("toolcrib does not read its envFile. Name the variables under env.")
    env = values.settings("variable", entry.env)
    command, first = values.expand(entry.command), []
    # Some clients take a whole command line here. A path may hold spaces too.
    if entry.args is None and " " in command and not _is_file(command):
        command, *first = shlex.split(command)
    if holds_a_token(command) and not _is_file(command):
        raise Invalid("Its command seems to hold a token. Move that to args or env.")
    args = first + [values.expand(arg, env) for arg in entry.args or [] if arg is not None]
    cwd = values.expand(entry.cwd) if entry.cwd else "."
    if SECRET_REFERENCE.search(command + cwd):
        raise Invalid("Its command and cwd must be written out, with no variable in them.")
    # Fixed now, so that relative paths mean the same wherever toolcrib is started later.
    folder = values.workspace / Path(cwd).expanduser() if values.workspace else None
    return StdioServer(
        type="stdio",
        command=command,
        args=values.tokens.arguments(args),
        cwd=str(folder) if folder else entry.cwd,
        env=env,
    )


def _is_file(path: str) -> bool:
    return len(path) < 255 and Path(path).is_file()
