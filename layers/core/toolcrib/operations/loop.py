"""For programs that call Claude themselves. The conversation stays with them."""

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import SEARCH_TOOL, Json
from toolcrib.claude.prompt import system_prompt
from toolcrib.operations import operation
from toolcrib.runs.conversation import Call, Conversation


class Opening(BaseModel):
    system: str
    tools: list[Json]


class LoopSearch(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    input: Json
    """What Claude gave the search tool."""
    loaded: list[str] = Field([], max_length=20_000)
    """The names of the tools that Claude can see already."""


class Discovered(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    content: str | list[Json]
    """The content of the `tool_result`."""
    tools: list[Json]
    """Entries to append to `tools`. Where it has the name already, keep the old entry."""
    remark: str | None
    """Text to put after the message's last `tool_result`."""


@operation("GET", "/v1/loop", "search")
def open_loop(app: App, caller: Caller) -> Opening:
    """Get the `tools` that a conversation begins with, and text for its system prompt."""
    sources, tools = app.discovery.opening(caller, "toolcrib", app.settings.segment_tokens)
    # The operator's instructions are for hosted runs alone.
    return Opening(system=system_prompt("toolcrib", sources), tools=tools)


@operation("POST", "/v1/loop/search", "search")
def loop_search(app: App, caller: Caller, body: LoopSearch) -> Discovered:
    """Answer Claude's call of `search_tools`, within the same bounds as in a run."""
    call = Call(id="", tool=SEARCH_TOOL, input=body.input, run="")
    conversation = Conversation(loaded=set(body.loaded))
    result = app.discovery.search(caller, call, conversation, app.settings.segment_tokens)
    tools = [definition | {"defer_loading": True} for definition in result.definitions]
    return Discovered(content=result.content, tools=tools, remark=result.remark)
