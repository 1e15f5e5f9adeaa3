"""A run as callers see it."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import check_value
from toolcrib.claude.media import MAX_FILES
from toolcrib.claude.prompt import ToolSearch
from toolcrib.claude.usage import Usage
from toolcrib.errors import Invalid
from toolcrib.runs.files import File
from toolcrib.runs.output import check_schema
from toolcrib.targets.result import ToolResult

# API Gateway gives up at 29 s.
MAX_WAIT_S = 25
MAX_METADATA_BYTES = 4096

RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
Label = Annotated[str, Field(min_length=1, max_length=256)]


class RunRequest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    message: str = Field(max_length=200_000)
    attachments: list[File] = Field([], max_length=MAX_FILES)
    """Images, PDFs and text, as `{name, media_type, data}` with base64 data."""
    thread_id: Label | None = None
    """Any text, such as a chat's id. Without one, the run starts a new thread."""
    agent: Label | None = None
    """The name of the agent that answers. Without one, the deployment's settings hold."""
    output_schema: Json | None = None
    """A JSON Schema. The run's `output` fits it, or the run fails."""
    instructions: str | None = Field(None, max_length=50_000)
    """For Claude. They hold in the thread until a later run gives others."""
    user: Label | None = None
    """The person behind the message. It is journaled and passed to targets."""
    user_name: Label | None = None
    """What Claude is told of who is speaking."""
    timezone: str = Field("UTC", max_length=64)
    """The speaker's IANA time zone, such as Europe/Berlin, in which Claude is told the time."""
    wait_seconds: float = Field(MAX_WAIT_S, ge=0, le=MAX_WAIT_S)
    on_approval: Literal["wait", "decline"] = "wait"
    tool_search: ToolSearch = "toolcrib"
    """Whose search Claude uses. Anthropic's gets the whole catalog with every request."""
    idempotency_key: Label | None = None
    reply_to: Label | None = None
    """The destination that gets the run when it ends or waits."""
    metadata: Json | None = None
    """A small object that is echoed in the run."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.message.strip() and not self.attachments:
            raise ValueError("message must not be blank")
        return self

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str) -> str:
        try:
            return ZoneInfo(timezone).key
        except (KeyError, ValueError, OSError):
            raise ValueError("must be an IANA time zone, such as Europe/Berlin") from None

    @field_validator("output_schema")
    @classmethod
    def _is_a_schema(cls, schema: Json | None) -> Json | None:
        try:
            if schema is not None:
                check_schema(schema)
        except Invalid as exc:
            raise ValueError(str(exc)) from None
        return schema

    @field_validator("metadata")
    @classmethod
    def _small(cls, metadata: Json | None) -> Json | None:
        try:
            check_value(metadata, "it", MAX_METADATA_BYTES)
        except Invalid as exc:
            raise ValueError(str(exc)) from None
        return metadata


class Pending(BaseModel):
    call_id: str
    kind: Literal["approval", "sign_in", "tool_result"]
    tool: str
    input: Json
    destructive: bool
    expires_at: float
    # Only for a sign-in: what to, and the link for the run's user.
    source: str | None = Field(None, exclude_if=lambda source: source is None)
    url: str | None = Field(None, exclude_if=lambda url: url is None)
    # If the run's agent says who must approve this call: their keys' names and Slack ids.
    approvers: list[str] | None = Field(None, exclude_if=lambda names: names is None)


class Decision(BaseModel):
    """What a person says to one or more pending calls."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    approve: bool = Field(strict=True)
    user: Label | None = None
    """The person who decided, for the journal."""
    reason: str | None = Field(None, max_length=2000)
    """For the journal. If the calls are declined, Claude is told it too."""
    allow_tool: Label | None = None
    """The tool of an approved call. The run's later calls of it then need no approval."""


class Run(BaseModel):
    id: str
    thread_id: str
    status: RunStatus
    text: str | None = None
    # The value in `text`, if the run had an output schema and has completed.
    output: Any = None
    pending: list[Pending] = []
    # While calls are pending: the text of Claude's reply that made them, if it had any.
    explanation: str | None = None
    usage: Usage = Usage()
    error: str | None = None
    # Only for a direct call.
    result: ToolResult | None = None
    caller: str
    agent: str | None = None
    user: str | None = None
    metadata: Json | None = None
    created_at: float

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")

    @property
    def settled(self) -> bool:
        """Whether nothing more happens until someone acts."""
        return self.ended or self.status == "waiting"
