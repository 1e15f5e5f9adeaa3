"""The entries of a thread's journal.

They are stored, so a new field needs a default, and no field may change its meaning.
"""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.catalog.tool import Json
from toolcrib.claude.prompt import ToolSearch
from toolcrib.claude.usage import Usage
from toolcrib.runs.files import FileInfo
from toolcrib.runs.run_settings import RunSettings


def _as_blocks(message: object) -> object:
    """Plain text, which is how format 1 stored every message, becomes one block."""
    if isinstance(message, str):
        return [{"type": "text", "text": message}] if message.strip() else []
    return message or []


Blocks = Annotated[list[Json], BeforeValidator(_as_blocks)]


class Request(BaseModel):
    """What a caller asked for. The API's `RunRequest` has checked it, so this checks nothing."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    message: Blocks
    attachments: list[FileInfo] = []
    thread_id: str | None = None
    agent: str | None = None
    output_schema: Json | None = None
    instructions: str | None = None
    user: str | None = None
    user_name: str | None = None
    timezone: str = "UTC"
    on_approval: Literal["wait", "decline"] = "wait"
    tool_search: ToolSearch = "toolcrib"
    reply_to: str | None = None
    metadata: Json | None = None
    # For a chat that goes on in a new thread: what has been said in it, as a transcript.
    earlier: str | None = None
    without_tools: bool = False


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True)

    run: str
    # Set when the entry is added to its thread.
    at: float = 0


class Accepted(_Entry):
    """A message joins the thread's queue."""

    type: Literal["accepted"] = "accepted"
    caller: Caller
    request: Request
    # Format 1 did not store these. Its runs go by the settings of the process that reads them.
    settings: RunSettings | None = None
    # For a direct call: its `tool_use` block.
    call: Json | None = None
    # On a local home: the process that accepted it, and whose secrets it needs.
    process: str | None = None
    # The run's span, if the process that accepted it sends traces.
    traceparent: str | None = None

    def asks_the_same(self, other: "Accepted") -> bool:
        """Whether two requests with one idempotency key agree, as they must."""
        mine, theirs = (
            json.dumps(accepted.model_dump(include={"request", "call"}), sort_keys=True)
            for accepted in (self, other)
        )
        return mine == theirs


class Segment(_Entry):
    """The conversation starts afresh. What it holds is frozen until the next segment."""

    type: Literal["segment"] = "segment"
    model: str
    tool_search: ToolSearch
    instructions: str | None
    # The operator's, which format 1 did not store apart from `system`.
    operator_instructions: str | None = None
    system: str
    tools: list[Json]
    # What came before, as Claude is told it.
    recap: str | None = None
    mid_run: bool = False
    # Whether `tools` has toolcrib's own `run_script`.
    scripts: bool = False
    # A digest of what chose its tools: globs, and an agent's settings. Format 1 had none.
    chosen_by: str | None = None
    # The results that Claude has not seen yet, whole, and the pages of their documents.
    unseen: list[Json] = []
    pages: int = 0
    # The tool behind each of the latest stored results, by id.
    stored: dict[str, str] = {}
    # The user who alone may go on from what it carries over. See `Conversation.private_to`.
    private_to: str | None = None
    # Where within the thread's folder its results are stored.
    subfolder: str | None = None


class BrokeOff(_Entry):
    """Claude is told that the last run did not complete, or it would take up its message again."""

    type: Literal["broke_off"] = "broke_off"
    note: str


class Began(_Entry):
    """The run's turn has come, and its message enters the conversation."""

    type: Literal["began"] = "began"
    message: Blocks = []
    # What toolcrib tells Claude with it, such as the date.
    context: str | None = None
    # The run's, if they replace the thread's. The message then tells Claude of them.
    instructions: str | None = None


class Attached(_Entry):
    """The message's files enter the conversation, as far as there is room to show them."""

    type: Literal["attached"] = "attached"
    content: list[Json]
    # The pages of the documents that it shows, and what each stored file is, by id.
    pages: int = 0
    stored: dict[str, str] = {}


class Offered(_Entry):
    """Definitions for Anthropic's search, which needs all of them."""

    type: Literal["offered"] = "offered"
    definitions: list[Json]


class Asked(_Entry):
    """A model call begins."""

    type: Literal["asked"] = "asked"


class Spent(_Entry):
    """A model call used these tokens, whatever became of its reply."""

    type: Literal["spent"] = "spent"
    usage: Usage


class Replied(_Entry):
    """An assistant message, as it goes back to Claude."""

    type: Literal["replied"] = "replied"
    content: list[Json]
    # The size of the conversation with it. None if toolcrib wrote it: a prefetch or a direct call.
    tokens: int | None = None


class ScriptCalled(_Entry):
    """A script waits for these calls. They then go the way of Claude's own."""

    type: Literal["script_called"] = "script_called"
    # The script's own call.
    call_id: str
    # As `tool_use` blocks.
    calls: list[Json]


class Retry(_Entry):
    """A step failed and is taken again: later, in a new segment, or after a nudge to Claude.

    A pause is a job's wait for what is no fault of its own. It uses up neither attempts nor time.
    With `output`, Claude is told the cause, which is why its answer did not fit the schema.
    Only format 1 asked for more room.
    """

    type: Literal["retry"] = "retry"
    cause: str
    remedy: Literal["wait", "room", "segment", "nudge", "pause", "output"] = "wait"
    not_before: float = 0


class Held(_Entry):
    """A call waits for approval, for its user to sign in, or for the caller to run it."""

    type: Literal["held"] = "held"
    call_id: str
    kind: Literal["approval", "sign_in", "tool_result"]
    destructive: bool
    read_only: bool = False
    expires_at: float
    # A digest of where the call would go, so that an approval covers nothing else.
    route: str
    # If the caller is to run it: what let the call go ahead.
    rule: str | None = None
    # For a sign-in: what to, and its link.
    source: str | None = None
    url: str | None = None


class SignedIn(_Entry):
    """The user has made the connection that a call waited for. It goes to the gate again."""

    type: Literal["signed_in"] = "signed_in"
    call_id: str


class Decided(_Entry):
    type: Literal["decided"] = "decided"
    call_id: str
    approve: bool
    by: str
    user: str | None = None
    reason: str | None = None


class Allowed(_Entry):
    """A person lets the run's later calls of one tool go ahead, while the tool has this route."""

    type: Literal["allowed"] = "allowed"
    tool: str
    route: str
    by: str
    user: str | None = None


class Started(_Entry):
    """Written before a tool is called. With no result after it, the outcome is unknown."""

    type: Literal["started"] = "started"
    call_id: str
    repeatable: bool
    read_only: bool = False
    # What let the call go ahead.
    rule: str | None = None
    # The user whose personal credential the call carries.
    as_user: str | None = None


class Result(_Entry):
    type: Literal["result"] = "result"
    call_id: str
    content: str | list[Json]
    is_error: bool = False
    # The ids of its parts that were stored, and the pages of the documents that it shows.
    stored: list[str] = []
    pages: int = 0
    # The files that the tool returned, which the run's caller can fetch.
    files: list[FileInfo] = []
    # For a direct call or a script's call. Claude gets them as part of the content.
    headers: dict[str, str] = {}
    # For a search: every hit, the definitions that Claude lacked, and a remark beside them.
    found: list[str] | None = None
    definitions: list[Json] = []
    remark: str | None = None


class Ended(_Entry):
    type: Literal["ended"] = "ended"
    status: Literal["completed", "failed", "cancelled"]
    text: str | None = None
    output: Any = None
    error: str | None = None
    # Claude would not take the conversation as it is, so the next run needs a new segment.
    spoiled: bool = False
    # It was for what the run brought in, which would be refused in a recap too.
    refused: bool = False


Entry = Annotated[
    Accepted
    | Segment
    | BrokeOff
    | Began
    | Attached
    | Offered
    | Asked
    | Spent
    | Replied
    | ScriptCalled
    | Retry
    | Held
    | SignedIn
    | Decided
    | Allowed
    | Started
    | Result
    | Ended,
    Field(discriminator="type"),
]
