"""A source: where a set of tools comes from, and the settings that they share."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from toolcrib.catalog.names import tool_name
from toolcrib.catalog.target import Auth, McpServer, StdioServer, Url
from toolcrib.catalog.tool import MAX_TIMEOUT_S, Json
from toolcrib.errors import Invalid

Approval = Literal["writes", "destructive", "never"]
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


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    port = "" if parts.port in (None, {"http": 80, "https": 443}[parts.scheme]) else parts.port
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    return f"{parts.scheme}://{host}{port and f':{port}'}"


def needs_approval(approval: Approval, tool: Json) -> bool:
    if approval == "destructive":
        return bool(tool.get("destructive"))
    return approval == "writes" and not tool.get("read_only")


_Text = Annotated[str, Field(min_length=1, max_length=2000)]


class SourceSettings(BaseModel):
    """In a request, a field that is left out keeps its stored value."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    location: _Text | None = None
    """The document's URL, which a sync reads. Only the local CLI may give a path."""
    uploaded_from: _Text | None = None
    """The path of a document that was read on another machine. It is never opened."""
    server: Annotated[McpServer | StdioServer, Field(discriminator="type")] | None = None
    """The MCP server that a sync asks."""
    base_url: Url | None = None
    """Replaces an OpenAPI document's servers, and completes targets' URLs that start with `/`."""
    auth: Auth | None = None
    """Credentials for the tools on the source's origin."""

    approval: Approval = "writes"
    """Which tools wait for approval, unless they say so themselves."""
    enabled: bool = True
    defer_loading: bool = True
    timeout_seconds: float = Field(30, gt=0, le=MAX_TIMEOUT_S)

    include: list[_Text] = Field([], max_length=1000)
    """Take only tools whose own names match one of these globs."""
    exclude: list[_Text] = Field([], max_length=1000)
    """Leave out tools whose own names match one of these globs."""
    tags: list[_Text] = Field([], max_length=1000)
    """Take only tools that have one of these tags."""
    read_only: bool = False
    """Take only read-only tools."""

    sync_minutes: int | None = Field(None, ge=1, le=525_600)
    """Sync this often."""

    def selects_name(self, name: str) -> bool:
        included = not self.include or any(fnmatchcase(name, glob) for glob in self.include)
        return included and not any(fnmatchcase(name, glob) for glob in self.exclude)

    def selects(self, raw: Json) -> bool:
        tags = raw.get("tags")
        tags = {str(tag).lower() for tag in tags} if isinstance(tags, list) else set()
        return (
            self.selects_name(str(raw.get("name")))
            and (not self.tags or any(tag.lower() in tags for tag in self.tags))
            and (not self.read_only or raw.get("read_only") is True)
        )


class Source(SourceSettings):
    name: Annotated[str, AfterValidator(check_name)]
    kind: Kind = "definitions"
    origin: str | None = None
    """The only origin that gets `auth`."""

    tool_count: int = 0
    synced_at: float | None = None
    sync_error: str | None = None
    """What went wrong in the last sync, or what it left for an admin to decide."""
    next_sync_at: float | None = None

    def updated(self, settings: SourceSettings) -> "Source":
        stated = {field: getattr(settings, field) for field in settings.model_fields_set}
        source = self.model_copy(update=stated)
        if source.auth and source.base_url:
            return source.model_copy(update={"origin": origin_of(source.base_url)})
        # The same credentials keep their origin, whatever a document says later.
        return source if source.auth == self.auth else source.model_copy(update={"origin": None})

    def scheduled(self, now: float) -> "Source":
        at = now + 60 * self.sync_minutes if self.sync_minutes else None
        return self.model_copy(update={"next_sync_at": at})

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
}
# What describes a source's last sync, and is no setting.
STATUS = {"tool_count", "synced_at", "sync_error", "next_sync_at"}
