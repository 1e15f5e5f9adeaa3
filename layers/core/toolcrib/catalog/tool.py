"""A tool: its definition, where it runs and its policy."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.catalog.lean import lean
from toolcrib.catalog.prose import without_markup
from toolcrib.catalog.target import Auth, Target

Json = dict[str, Any]

# The tools that toolcrib itself gives Claude.
SEARCH_TOOL = "search_tools"
READ_RESULT_TOOL = "read_result"
RUN_SCRIPT_TOOL = "run_script"

# A call has to end within one invocation of the worker.
MAX_TIMEOUT_S = 300


class Original(BaseModel):
    """What a repaired tool looked like when it came in."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    input_schema: Json
    # From the argument names that Claude sees to the original ones, where they differ.
    arguments: dict[str, str] = {}


class Tool(BaseModel):
    """`name` and `input_schema` are what Claude sees."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    description: str = ""
    input_schema: Json
    input_examples: list[Json] | None = None
    hints: list[str] = []
    # The shape of a result, in short, such as `[{id, title, user: {login, …}}]`.
    returns: str = Field("", max_length=2000, exclude_if=lambda shape: not shape)
    # The headers of an HTTP reply to show, besides those that page, count or locate.
    result_headers: list[str] = Field([], exclude_if=lambda names: not names)

    target: Target | None = None
    auth: Auth | None = None
    timeout_seconds: float = Field(30, gt=0, le=MAX_TIMEOUT_S)
    # Whether a value in the URL's path may hold a slash, which is sent as `%2F`.
    allow_slashes: bool = Field(False, exclude_if=lambda allowed: not allowed)

    read_only: bool = False
    idempotent: bool = False
    destructive: bool = False
    requires_approval: bool = Field(default_factory=lambda tool: not tool.get("read_only"))
    defer_loading: bool = True
    enabled: bool = True

    source: str | None = None
    original: Original | None = None
    # One of Anthropic's own entries for `tools`, kept whole for users' own loops.
    entry: Json | None = None

    @property
    def callable(self) -> bool:
        """Whether toolcrib may find this tool and run it, or have the caller run it."""
        return self.enabled and self.entry is None

    @property
    def own_name(self) -> str:
        """The name in its file or source."""
        if self.original:
            return self.original.name
        return self.name.removeprefix(f"{self.source}__") if self.source else self.name

    def definition(self) -> Json:
        """Return the tool as the Messages API takes it, less what tells Claude nothing."""
        definition: Json = {"name": self.name}
        returns = f"Returns {self.returns}" if self.returns else ""
        if description := f"{without_markup(self.description)}\n{returns}".strip():
            definition["description"] = description
        definition["input_schema"] = lean(self.input_schema)
        return definition | self.model_dump(include={"input_examples"}, exclude_defaults=True)
