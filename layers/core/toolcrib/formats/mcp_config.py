"""The file in which a desktop client or an editor keeps its MCP servers.

The catalog gets a server's command or address. The values of its arguments, variables, headers
and query stay in the file, and `values_in` reads them again for each call.
"""

import hashlib
import json
import re
import shlex
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from toolcrib.catalog.target import SECRET_REFERENCE, ClientFile, McpServer, StdioServer
from toolcrib.errors import Invalid, ToolcribError, Unavailable, explain
from toolcrib.formats import documents
from toolcrib.formats.mcp_entries import DENY_KEYS, Keys, entries_in
from toolcrib.formats.mcp_values import Values
from toolcrib.targets.given import GivenValues

# Each server is started at import. No client is usable with a tenth as many.
MAX_SERVERS = 1000
# Linux's limit for one argument or variable.
MAX_VALUE_CHARS = 131_072

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]{1,100})(?::-([^}]{0,1000}))?\}")

_Value = str | bool | int | float | None


@dataclass(frozen=True)
class ConfiguredServer:
    name: str
    keys: Keys = ()
    server: McpServer | StdioServer | None = None
    # Why there is no server.
    refusal: str | None = None
    disabled: bool = False
    # The settings of a source that the entry states.
    settings: dict[str, Any] = field(default_factory=dict)
    # The entry's keys that have no effect in toolcrib.
    unused: tuple[str, ...] = ()
    # Each secret that the server refers to, and where the file has it.
    secrets: dict[str, str] = field(default_factory=dict)
    given: GivenValues = field(default_factory=GivenValues)
    # All that decides what is started or reached, values included.
    launch: str = field(default="", repr=False)

    def kept_in(self, path: Path, folder: Path) -> "ConfiguredServer":
        """Return the server that reads its values from this file."""
        if self.server is None or not self.given.values:
            return self
        file = ClientFile(
            path=str(path),
            folder=str(folder),
            keys=self.keys,
            secrets=tuple(self.given.values),
            digest=_digest(self.launch, str(path)),
        )
        return replace(self, server=self.server.model_copy(update={"file": file}))


def _any_of(*names: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str = _any_of("type", "transportType", "transport", default="")
    url: str = _any_of("httpUrl", "url", "serverUrl", default="")
    headers: dict[str, _Value] | None = _any_of("headers", "http_headers")
    command: str | list[str] = ""
    args: list[_Value] | None = None
    env: dict[str, _Value] | None = _any_of("env", "environment")
    env_file: str | None = _any_of("envFile", "env_file")
    cwd: str | None = None
    # Codex names variables of its own environment with these three.
    bearer_token_env_var: str | None = None
    env_http_headers: dict[str, str] = {}
    env_vars: list[str] = []

    disabled: bool = False
    enabled: bool = True
    tool_timeout_sec: float | None = None


_ALLOW_KEYS = ("enabledTools", "enabled_tools", "includeTools", "allowedTools", "tools")


def read_client_config(
    document: Any, folder: Path | None, source: str | None = None
) -> list[ConfiguredServer]:
    """`folder` holds the file. A server that cannot be used is refused, and the others are kept.

    Secrets are named after their server, with `source` before its name or, for one, in its place.
    """
    entries = list(entries_in(document))
    if not entries:
        raise Invalid("The file names no MCP server.")
    if len(entries) > MAX_SERVERS:
        raise Invalid(f"The file names over {MAX_SERVERS:,} MCP servers.")
    taken: set[str] = set()
    servers = []
    for name, keys, entry in entries:
        if source:
            name = source if len(entries) == 1 else f"{source}_{name}"
        servers.append(_read(name, keys, entry, _workspace(folder, keys), taken))
    return servers


def server_at(name: str, url: str) -> ConfiguredServer:
    """Read an address from the command line. With no file to hold them, plain values stay in it."""
    return _read(name, (), {"url": url}, None, set(), keep_plain=True)


def values_in(file: ClientFile) -> GivenValues:
    """Read a server's values, unless its entry differs from the one that was imported."""
    path = Path(file.path)
    try:
        document = documents.parse(documents.read_file(path))
    except ToolcribError:
        cause = "is missing or cannot be read"
    else:
        cause = "has changed since the import"
        for name, keys, entry in entries_in(document):
            if keys == file.keys:
                found = _read(name, keys, entry, _workspace(Path(file.folder), keys), set())
                if found.server and _digest(found.launch, file.path) == file.digest:
                    values = dict(zip(file.secrets, found.given.values.values(), strict=False))
                    return replace(found.given, values=values)
    raise Unavailable(
        f"The server's entry in {path.name} {cause}, so the server was not called. An admin can "
        "check the file and import it again."
    )


@lru_cache(maxsize=MAX_SERVERS)
def _digest(launch: str, salt: str) -> str:
    """The digest is exported, so it is a password hash, which makes guessing a value slow."""
    text, salted = (each.encode(errors="replace") for each in (launch, salt))
    return hashlib.scrypt(text, salt=salted, n=2**14, r=8, p=1, dklen=16).hex()


def _workspace(folder: Path | None, keys: Keys) -> Path | None:
    if keys[:1] == ("projects",):  # Claude Code keeps each project's servers under its folder.
        return Path(str(keys[1]))
    if folder is None:
        return None
    folder = folder.resolve()
    return folder.parent if folder.name in (".vscode", ".cursor") else folder


def _read(
    name: str,
    keys: Keys,
    raw: Any,
    workspace: Path | None,
    taken: set[str],
    keep_plain: bool = False,
) -> ConfiguredServer:
    values = Values(name, taken)
    try:
        if isinstance(raw, dict) and isinstance(raw.get("command"), dict):  # Zed's older form.
            raw = raw | raw["command"] | {"command": raw["command"].get("path", "")}
            raw.pop("path", None)
        entry = _Entry.model_validate(raw)
        if entry.disabled or not entry.enabled:
            return ConfiguredServer(name, refusal="It is disabled in the file.", disabled=True)
        reader = _Reader(entry, values, workspace)
        server = reader.remote(keep_plain) if entry.url else reader.command()
        settings = _settings(entry)
    except ValidationError as exc:
        return ConfiguredServer(name, refusal=explain(exc.errors()))
    except (Invalid, ValueError) as exc:
        return ConfiguredServer(name, refusal=str(exc))
    referred_to = SECRET_REFERENCE.findall(server.model_dump_json())
    # The names of secrets depend on the source's name, so the launch is told without them.
    stated = entry.model_dump(
        exclude={"tool_timeout_sec", *(entry.model_extra or ())}, exclude_defaults=True
    )
    for_other_kind = ("command", "args", "env", "cwd") if entry.url else ("headers",)
    unused = [key for key in entry.model_extra or () if key not in DENY_KEYS + _ALLOW_KEYS]
    return ConfiguredServer(
        name,
        keys,
        server,
        settings=settings,
        unused=(*unused, *(key for key in for_other_kind if stated.get(key))),
        secrets={
            secret: values.places.get(secret, f"${{secret:{secret}}}") for secret in referred_to
        },
        given=GivenValues(values.given, values.to_redact),
        launch=json.dumps([stated, list(values.given.values())]),
    )


def _settings(entry: _Entry) -> dict[str, Any]:
    lists: dict[str, list[str]] = {}
    for key, names in (entry.model_extra or {}).items():
        if key in DENY_KEYS + _ALLOW_KEYS and names is not None:
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise Invalid(f"Its {key} must be a list of tools' names.")
            lists[key] = names
    allowed = [lists[key] for key in _ALLOW_KEYS if key in lists]
    if len(allowed) > 1:
        raise Invalid("It has two lists of the tools to allow. Keep one.")
    # Gemini CLI may put arguments after a name, as in `run(rm)`. The whole tool is then disabled.
    denied = [name.partition("(")[0] for key in DENY_KEYS for name in lists.get(key, [])]
    timeout = {"timeout_seconds": entry.tool_timeout_sec} if entry.tool_timeout_sec else {}
    return {"disabled_tools": denied, "enabled_tools": allowed[0] if allowed else None, **timeout}


@dataclass(frozen=True)
class _Reader:
    entry: _Entry
    values: Values
    workspace: Path | None

    def remote(self, keep_plain: bool) -> McpServer:
        entry = self.entry
        if entry.type in ("sse", "ws"):
            raise Invalid(
                f"It uses the transport {entry.type!r}. Give its Streamable HTTP address, which "
                'most often ends in /mcp, with "type": "http".'
            )
        url = self.values.url(self._expand(entry.url.strip()), keep_plain=keep_plain)
        given = dict(entry.headers or {})
        given |= {name: f"${{env:{each}}}" for name, each in entry.env_http_headers.items()}
        if entry.bearer_token_env_var:
            given["Authorization"] = f"Bearer ${{env:{entry.bearer_token_env_var}}}"
        # Pasted from a web page, a value may have stray or non-breaking spaces.
        headers = {
            name.strip(): " ".join(value.split()) for name, value in self._all(given).items()
        }
        return McpServer(type="mcp", url=url, headers=self._lifted("header", headers))

    def command(self) -> StdioServer:
        entry = self.entry
        if entry.env_file:
            raise Invalid("toolcrib does not read its envFile. Name the variables under env.")
        env = self._all({name: f"${{env:{name}}}" for name in entry.env_vars} | (entry.env or {}))
        cwd = self._expand(entry.cwd) if entry.cwd else "."
        # Fixed now, so that relative paths mean the same wherever toolcrib is started later.
        folder = self.workspace / Path(cwd).expanduser() if self.workspace else None
        if isinstance(entry.command, list):
            words = [self._expand(word) for word in entry.command]
        else:
            # Some clients take a whole command line here. A path may hold spaces too.
            line = self._expand(entry.command).strip()
            words = shlex.split(line) if " " in line and not _is_file(line, folder) else [line]
        if not words or not words[0]:
            raise Invalid("It has neither a command nor a url.")
        command, *args = words
        if "=" in command and not _is_file(command, folder):
            raise Invalid("Its command starts by setting a variable. Move that to env.")
        if SECRET_REFERENCE.search(command + cwd):
            raise Invalid("Its command and cwd must be written out, with no variable in them.")
        args += [self._expand(arg, env) for arg in entry.args or [] if arg is not None]
        return StdioServer(
            type="stdio",
            command=command,
            args=self.values.arguments(args),
            cwd=str(folder) if folder else entry.cwd,
            env=self._lifted("variable", env),
        )

    def _all(self, settings: dict[str, _Value]) -> dict[str, str]:
        return {name: self._expand(value) for name, value in settings.items() if value is not None}

    def _lifted(self, kind: str, settings: dict[str, str]) -> dict[str, str]:
        return {
            name: self.values.setting(name, value, f"the {kind} {name}")
            for name, value in settings.items()
        }

    def _expand(self, value: _Value, env: dict[str, str] | None = None) -> str:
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
            return self.values.variable(variable, found[0]) if default is None else default

        return _VARIABLE.sub(fill, text)


def _is_file(path: str, folder: Path | None) -> bool:
    return len(path) < 255 and Path(folder or ".", path).is_file()
