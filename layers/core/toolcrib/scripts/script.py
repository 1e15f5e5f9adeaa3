"""A script, what passes between it and its run, and its limits. This imports no sandbox."""

from collections.abc import Sequence
from typing import Protocol

from pydantic import BaseModel, ConfigDict

from toolcrib.catalog.tool import RUN_SCRIPT_TOOL, Json, Tool

MAX_CODE_CHARS = 50_000
MAX_CALLS = 1_000
# The script's own computing. Time spent waiting for calls or approvals does not count.
MAX_SECONDS = 10
MAX_SLEEP_SECONDS = 10
MAX_MEMORY_BYTES = 256_000_000
MAX_OUTPUT_CHARS = 200_000
# These three count all of a script's calls together. Deployed, the calls of a round and the
# compressed history each have to fit a Lambda payload of 6 MB, the history as base64.
MAX_ARGUMENT_BYTES = 2_000_000
MAX_HISTORY_BYTES = 20_000_000
MAX_PACKED_BYTES = 4_000_000

# The modules that Claude is told of.
MODULES = (
    *("asyncio", "json", "re", "datetime", "collections", "itertools", "functools", "math"),
    *("statistics", "decimal", "csv", "base64", "hashlib", "random"),
)


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True)


class Script(_Value):
    # It also seeds `random`.
    id: str
    code: str
    # The script's clock stands still at this time, in this IANA zone.
    now: float
    timezone: str

    def refusal(self) -> str | None:
        """Return why the code cannot even be sent to a sandbox, if it cannot."""
        if len(self.code) > MAX_CODE_CHARS:
            return f"The script is over {MAX_CODE_CHARS} characters. Shorten it."
        if self.code.encode(errors="replace").decode() != self.code:
            return "The script has half of a surrogate pair. Write the whole character."
        return None


class ScriptCall(_Value):
    tool: str
    input: Json


class Answer(_Value):
    text: str
    is_error: bool = False
    headers: dict[str, str] = {}


class Paused(_Value):
    """The script waits for all of these calls, of which there is at least one."""

    calls: list[ScriptCall]


class Finished(_Value):
    # What the script printed, and then its last expression. A failed script has output too.
    output: str
    error: str | None = None


# The calls of one `Paused`, in the same order, each with its answer.
Round = list[tuple[ScriptCall, Answer]]


class Sandbox(Protocol):
    def advance(self, script: Script, rounds: Sequence[Round]) -> Paused | Finished:
        """Run the script until it waits for calls that `rounds` does not answer, or ends.

        The outcome depends only on the arguments. A sandbox that still has the script in memory
        reads only the last round, so a round that was given once must never change. Any other
        sandbox replays all the rounds. This raises only `Unavailable`.
        """

    def close(self) -> None:
        """End any processes that the sandbox has on this machine."""


RUN_SCRIPT = Tool(
    name=RUN_SCRIPT_TOOL,
    description=f"""\
Run a Python script that calls tools. Prefer it to direct calls for many records, paging, sums \
and bulk changes: you see only what it prints and its last expression.
`await call(name, arguments)` runs any catalog tool, loaded or not, and returns its result, \
parsed if JSON, or raises RuntimeError. With `headers=True` it returns (result, dict of \
lower-case HTTP headers). `await stored(id)` returns a stored long result.
`asyncio.gather` runs calls in parallel and limits the concurrency itself. Read first, then \
gather the writes, so that they get one approval.
It is a Python subset with top-level await. Modules: {", ".join(MODULES)}. No files, network, \
yield, async with or subclasses. `datetime.now()` is the user's time. No variable outlives the \
script. Limits: {MAX_CALLS} calls, {MAX_SECONDS} s of computing, {MAX_SLEEP_SECONDS} s of sleep.""",
    input_schema={
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
    read_only=True,
    defer_loading=False,
)
