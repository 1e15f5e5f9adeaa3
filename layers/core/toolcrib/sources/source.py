"""A source: where a set of tools comes from, and the settings that they share."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.literals import check_literals
from toolcrib.catalog.names import tool_name
from toolcrib.catalog.target import (
    Auth,
    McpServer,
    StdioServer,
    Url,
    check_headers,
    check_url,
    origin_of,
)
from toolcrib.catalog.tool import MAX_TIMEOUT_S, Json
from toolcrib.errors import Forbidden, Invalid
from toolcrib.formats.documents import holds_login, is_url
from toolcrib.sources.about import MAX_DESCRIPTION_CHARS, MAX_INSTRUCTIONS_CHARS, About
from toolcrib.sources.filters import matches, parts_of, tags_of
from toolcrib.sources.overrides import GlobOverride

ApprovalPolicy = Literal["writes", "destructive", "never"]
Kind = Literal["definitions", "openapi", "mcp"]

# With "__", this leaves a tool's name 12 of its 64 characters.
MAX_SOURCE_NAME = 50
# No "__" and no "_" at the end, so that a tool's name tells its source.
_NAME = re.compile(r"(?!.*__)[A-Za-z0-9](?:[A-Za-z0-9_-]*[A-Za-z0-9-])?")
_FILLER = {"api", "apis", "rest", "http", "web", "the", "openapi", "swagger", "www", "mcp"}


def check_name(name: str) -> str:
    if len(name) > MAX_SOURCE_NAME or not _NAME.fullmatch(name):
        raise Invalid(
            f"{name[:80]!r} cannot name a source. Use up to {MAX_SOURCE_NAME} letters, digits, '-' "
            "and single '_', with a letter or digit first and no '_' last."
        )
    return name


def name_from(text: str) -> str:
    """Make a source's name of any text."""
    if not text.isascii():
        text = tool_name(text).replace("tool_", "source_", 1)  # What is left of it, and a hash.
    return re.sub(r"[^A-Za-z0-9-]+", "_", text).lstrip("_-")[:MAX_SOURCE_NAME].rstrip("_")


def name_from_title(title: str) -> str:
    """Make a short name of a document's title or a host. It may come out empty."""
    words = re.findall(r"[a-z0-9]+", title.partition(" - ")[0].lower())
    words = [word for word in words if word not in _FILLER and not re.fullmatch(r"v?\d+", word)]
    return name_from("_".join(words[:2])[:24])


def origin_in(definition: Json) -> str | None:
    url = (definition.get("target") or {}).get("url")
    return origin_of(url) if url else None


def main_origin(definitions: Iterable[Json]) -> str | None:
    """Return the origin that most of the definitions call. They need not be admitted."""
    origins: Counter[str] = Counter()
    for definition in definitions:
        match definition:
            case {"target": {"url": str(url)}}:
                with suppress(ValueError):
                    origins[origin_of(check_url(url))] += 1
    return origins.most_common(1)[0][0] if origins else None


def check_commands(caller: Caller) -> None:
    if caller != LOCAL:
        raise Forbidden(
            "Commands, and servers that read a client's file, can be registered and synced only "
            "with the local CLI, never over HTTP. "
            "Run it on the server's machine, with no key and TOOLCRIB_URL unset."
        )


def needs_approval(approval: ApprovalPolicy, tool: Json) -> bool:
    if approval == "destructive":
        return bool(tool.get("destructive"))
    return approval == "writes" and not tool.get("read_only")


_Text = Annotated[str, Field(min_length=1, max_length=2000)]
_Line = Annotated[str, Field(max_length=MAX_DESCRIPTION_CHARS, pattern=r"^[^\r\n]*$")]


class SourceSettings(BaseModel):
    """In a request, a field that is left out keeps its stored value."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    location: _Text | None = None
    """The document's URL, which a sync reads. Only the local CLI may give a path."""
    uploaded_from: _Text | None = None
    """The path of a client's file, or of a document read on another machine. It is never opened."""
    server: Annotated[McpServer | StdioServer, Field(discriminator="type")] | None = None
    """The MCP server that a sync asks."""
    base_url: Url | None = None
    """Replaces an OpenAPI document's servers, and completes targets' URLs that start with `/`."""
    auth: Auth | None = None
    """Credentials for the tools on the source's origin."""
    description: _Line | None = Field(None, exclude_if=lambda text: text is None)
    """One line for Claude on what the source is. Null takes the document's or the server's."""

    approval: ApprovalPolicy = "writes"
    """Which tools wait for approval, unless they say so themselves."""
    enabled: bool = True
    defer_loading: bool = True
    timeout_seconds: float = Field(30, gt=0, le=MAX_TIMEOUT_S)
    overrides: list[GlobOverride] = Field([], max_length=200)
    """Settings for the tools whose names match a glob, also those that a later sync adds."""

    include: list[_Text] = Field([], max_length=1000)
    """Take only tools whose names match one of these globs."""
    exclude: list[_Text] = Field([], max_length=1000)
    """Leave out tools whose names match one of these globs."""
    tags: list[_Text] = Field([], max_length=1000)
    """Take only tools that have one of these tags."""
    read_only: bool = False
    """Take only read-only tools."""
    disabled_tools: list[_Text] = Field([], max_length=1000, exclude_if=lambda names: not names)
    """Take the tools with these own names, but disabled. A client's file sets this."""
    enabled_tools: list[_Text] | None = Field(
        None, max_length=1000, exclude_if=lambda names: names is None
    )
    """Disable all tools but these. A client's file sets this."""

    sync_minutes: int | None = Field(None, ge=1, le=525_600)
    """Sync this often."""

    @property
    def source_name(self) -> str | None:
        return None

    def selects_name(self, name: str) -> bool:
        def matches_any(globs: list[str]) -> bool:
            return any(matches(glob, name, self.source_name) for glob in parts_of(globs))

        return (not self.include or matches_any(self.include)) and not matches_any(self.exclude)

    def selects(self, raw: Json) -> bool:
        return (
            self.selects_name(str(raw.get("name")))
            and (not self.tags or any(tag.lower() in tags_of(raw) for tag in parts_of(self.tags)))
            and (not self.read_only or raw.get("read_only") is True)
        )


class Source(SourceSettings):
    name: Annotated[str, AfterValidator(check_name)]
    kind: Kind = "definitions"
    # Left out when empty, so that the digests of tools from before this field still fit.
    overrides: list[GlobOverride] = Field([], max_length=200, exclude_if=lambda rules: not rules)
    origin: str | None = None
    """The only origin that gets `auth`."""
    own_description: _Line | None = Field(None, exclude_if=lambda text: text is None)
    """What its document or server says. `description` follows it, unless an admin gave another."""
    instructions: str = Field(
        "", max_length=MAX_INSTRUCTIONS_CHARS, exclude_if=lambda text: not text
    )
    """An MCP server's advice on using its tools."""

    tool_count: int = 0
    synced_at: float | None = None
    sync_error: str | None = None
    """What went wrong in the last sync, or what it left for an admin to decide."""
    sync_error_at: float | None = Field(None, exclude_if=lambda at: at is None)
    next_sync_at: float | None = None
    unfinished: Literal["import", "sync", "change", "removal"] | None = Field(
        None, exclude_if=lambda work: work is None
    )
    """The work that has begun to write its tools, and is under way or has broken off."""

    @property
    def source_name(self) -> str:
        return self.name

    def but(self, **changes: object) -> "Source":
        return self.model_copy(update=changes)

    def described(self, about: About) -> "Source":
        """Return the source with what its document or server now says of itself."""
        own = " ".join(about.description.split()) or None
        is_admins = self.description != self.own_description
        description = self.description if is_admins else own
        return self.but(
            description=description, own_description=own, instructions=about.instructions
        )

    def updated(self, settings: SourceSettings) -> "Source":
        source = self.but(**{name: getattr(settings, name) for name in settings.model_fields_set})
        source = source.but(description=source.description or source.own_description)
        if source.auth and source.base_url:
            return source.but(origin=origin_of(source.base_url))
        # The same credentials keep their origin, whatever a document says later.
        return source if source.auth == self.auth else source.but(origin=None)

    def changed_by(self, caller: Caller, settings: SourceSettings, now: float) -> "Source":
        """Return the source with these settings, if the caller may give it them."""
        source = self.updated(settings)
        source.check(caller, self)
        # Only what is new is judged, so that a source which is stored or restored keeps working.
        if source.location != self.location and holds_login(source.location or ""):
            raise Invalid("A location is stored, so it cannot hold a password or a token.")
        if source.server != self.server and isinstance(source.server, McpServer):
            check_literals(source.server.model_dump(), is_tool=False)
        return source if source.sync_minutes == self.sync_minutes else source.scheduled(now)

    def scheduled(self, now: float) -> "Source":
        return self.but(next_sync_at=now + 60 * self.sync_minutes if self.sync_minutes else None)

    def check(self, caller: Caller, old: "Source") -> None:
        """Raise unless the settings fit together, and the caller may put them in place of `old`."""
        is_command = isinstance(self.server, StdioServer)
        # A schedule runs the command, and registers what it lists.
        has_new_schedule = self.sync_minutes not in (None, old.sync_minutes)
        if self.server and self.server.is_local and self.server != old.server:
            check_commands(caller)
        if is_command and has_new_schedule:
            check_commands(caller)
        is_new_path = self.location not in (None, old.location) and not is_url(self.location or "")
        if is_new_path and caller != LOCAL:
            raise Forbidden("Over HTTP, a source's location must be a URL.")
        check_headers(self.server)
        if self.location and self.server:
            raise Invalid("A source has a location or a server, not both.")
        if self.sync_minutes and not (self.location or self.server):
            raise Invalid(
                "Only a source with a URL, an MCP server or a local file can have a schedule."
            )
        if self.auth and is_command:
            raise Invalid("A command takes no `auth`. Refer to a secret in its `env` instead.")

    def differs_from(self, other: "Source") -> bool:
        """Whether any setting differs."""
        return self.model_dump(exclude=STATUS) != other.model_dump(exclude=STATUS)


# What a source's stored tools depend on.
SHAPING = {
    "name",
    "kind",
    "auth",
    "origin",
    "approval",
    "enabled",
    "defer_loading",
    "timeout_seconds",
    "overrides",
}
# What describes a source's last sync, and is no setting.
STATUS = {"tool_count", "synced_at", "sync_error", "sync_error_at", "next_sync_at", "unfinished"}
