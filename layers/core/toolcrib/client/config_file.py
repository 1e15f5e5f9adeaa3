"""The file that `toolcrib apply` takes: its form, and reading it with each fault's line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.json_schema import SkipJsonSchema

from toolcrib.catalog.literals import check_literals, looks_like_secret_value
from toolcrib.catalog.tool import Json
from toolcrib.delivery.destinations import NAME_PATTERN, Address
from toolcrib.errors import Invalid, TooLarge, ToolcribError
from toolcrib.formats import documents
from toolcrib.runs.agents import Agent
from toolcrib.sources.source import SourceSettings, check_name

MAX_FILE_BYTES = 5_000_000
_MAX_FAULTS_SHOWN = 20
# Only the import of an MCP client's file sets these.
SET_BY_IMPORT = {"uploaded_from", "disabled_tools", "enabled_tools"}

Keys = Sequence[str | int]


class FileSource(SourceSettings):
    """A source. A setting that is left out has its default."""

    location: str | None = Field(None, min_length=1, max_length=2000)
    """A document's URL, or its path from this file's folder, or an MCP server's URL."""
    uploaded_from: SkipJsonSchema[None] = None
    disabled_tools: SkipJsonSchema[list[str]] = Field([], max_length=0)
    enabled_tools: SkipJsonSchema[None] = None

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.location is None) == (self.server is None):
            raise ValueError("a source needs either a `location` or a `server`")
        if self.server and self.server.file:
            raise ValueError("a server takes no `file` here")
        return self


class Config(BaseModel):
    """The sources, agents and destinations of one toolcrib, each by its name."""

    model_config = ConfigDict(frozen=True, extra="forbid", title="toolcrib.yaml")

    sources: dict[str, FileSource] = {}
    agents: dict[str, Agent] = {}
    destinations: dict[Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")], Address] = {}


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    data: bytes

    @classmethod
    def at(cls, path: Path) -> Self:
        data = documents.read_file(path.expanduser())
        if len(data) > MAX_FILE_BYTES:
            raise TooLarge(f"{path} is larger than {MAX_FILE_BYTES // 1_000_000} MB.")
        return cls(path, data)

    def read(self) -> Config:
        """Return the file's content, with relative paths resolved against its folder."""
        document = documents.parse(self.data)
        if not isinstance(document, dict):
            raise Invalid(f"{self.path} must be one mapping of sources, agents and destinations.")
        try:
            config = Config.model_validate(document)
        except ValidationError as exc:
            raise Invalid("\n".join(self._faults(exc, document)[:_MAX_FAULTS_SHOWN])) from None
        for name, address in config.destinations.items():
            with self.blaming("destinations", name):
                _check_no_secret(address.model_dump(mode="json"))
        for name, source in config.sources.items():
            with self.blaming("sources", name):
                check_name(name)
                _check_no_secret(source.model_dump(include={"location", "base_url", "auth"}))
                check_literals(source.server and source.server.model_dump(), is_tool=False)
        folder = self.path.expanduser().absolute().parent
        sources = {name: _resolved(source, folder) for name, source in config.sources.items()}
        return config.model_copy(update={"sources": sources})

    @contextmanager
    def blaming(self, *keys: str) -> Iterator[None]:
        """Have an error begin with the part of the file that it is about."""
        try:
            yield
        except ToolcribError as exc:
            exc.args = (f"{self._place(keys)}: {exc}",)
            raise

    def _faults(self, exc: ValidationError, document: Json) -> list[str]:
        causes: dict[tuple[str | int, ...], str] = {}
        for error in exc.errors():
            keys, cause = _keys_in(document, error["loc"]), error["msg"]
            if error["type"] == "extra_forbidden":
                cause = "this key is unknown"
            elif error["type"] == "missing":
                keys, cause = (*keys, error["loc"][-1]), "this key is missing"
            causes.setdefault(keys, cause.removeprefix("Value error, "))
        # A value that may take several forms fails as each. The deepest fault is the one meant.
        outer = {keys[:depth] for keys in causes for depth in range(len(keys))}
        found = [(keys, cause) for keys, cause in causes.items() if keys not in outer]
        return [f"{self._place(keys)}: {cause}." for keys, cause in found[:_MAX_FAULTS_SHOWN]]

    def _place(self, keys: Keys) -> str:
        line = self._line(keys)
        return f"{self.path}{f':{line}' if line else ''}: {'.'.join(map(str, keys))}"

    def _line(self, keys: Keys) -> int | None:
        """Return the line of the last of the keys that the text has."""
        line = None
        with suppress(yaml.YAMLError, LookupError):
            node = yaml.compose(self.data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
            for key in keys:
                if isinstance(node, yaml.MappingNode):
                    marked, node = {str(k.value): (k, v) for k, v in node.value}[str(key)]
                elif isinstance(node, yaml.SequenceNode) and isinstance(key, int):
                    marked = node = node.value[key]
                else:
                    break
                line = marked.start_mark.line + 1
        return line


def _keys_in(value: Any, location: Keys) -> tuple[str | int, ...]:
    """Keep the parts of pydantic's location that are the document's keys, and not types' names."""
    keys = []
    for key in location:
        is_index = isinstance(value, list) and isinstance(key, int)
        if is_index or (isinstance(value, dict) and key in value):
            keys.append(key)
            value = value[key]
    return tuple(keys)


def _check_no_secret(value: Any, key: str = "") -> None:
    """The file is meant for git, so it may only name secrets."""
    if isinstance(value, dict):
        for name, each in value.items():
            _check_no_secret(each, name)
    elif isinstance(value, list | tuple):
        for each in value:
            _check_no_secret(each, key)
    elif isinstance(value, str):
        if documents.holds_login(value):
            raise Invalid(f"`{key}` may hold a password or a token. Name a secret instead.")
        if key.endswith("secret") and looks_like_secret_value(value):
            raise Invalid(f"`{key}` takes a secret's name, not its value.")


def _resolved(source: FileSource, folder: Path) -> FileSource:
    if source.location and not documents.is_url(source.location):
        path = folder / Path(source.location).expanduser()
        return source.model_copy(update={"location": str(path)})
    if source.server and source.server.type == "stdio":
        cwd = folder / Path(source.server.cwd or "").expanduser()
        server = source.server.model_copy(update={"cwd": str(cwd)})
        return source.model_copy(update={"server": server})
    return source
