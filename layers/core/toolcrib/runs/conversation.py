"""The current segment of a thread, as Claude sees it, folded from the journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from toolcrib.catalog.tool import Json
from toolcrib.claude.media import Media
from toolcrib.runs import entries as e
from toolcrib.targets.result import OUTCOME_UNKNOWN, ToolResult

# JSON and most scripts take at least this many bytes a token, so estimates err on the high side.
BYTES_PER_TOKEN = 3
# A refusal may quote Claude's own input, which can be of any length.
_MAX_REFUSAL = 4000
# How the id starts of a search that toolcrib made for Claude.
PREFETCH_ID = "prefetch_"
# The id of a script that a caller has sent, with no model.
DIRECT_SCRIPT_ID = "script"
_LOST = (
    "No result came back, so the outcome of this call is unknown: it may or may not "
    "have taken effect. Do not repeat it without checking, and tell the user."
)
_NUDGE = "[Your reply was empty. Please continue, and answer in words.]"


@dataclass
class Call:
    id: str
    tool: str
    input: Json
    run: str
    held: e.Held | None = None
    approved_route: str | None = None
    # Whether the caller was asked to run it.
    handed_over: bool = False
    # Whether its tool only reads, once the gate has let it through or held it.
    read_only: bool = False
    starts: list[e.Started] = field(default_factory=list)
    result: e.Result | None = None
    # When it was asked for, and the script that asked, unless Claude or a caller did.
    at: float = 0
    script: "Call | None" = field(default=None, repr=False, compare=False)
    # For a script: the calls that it has waited for, each time, and how many are unanswered.
    rounds: list[list["Call"]] = field(default_factory=list)
    awaited: int = 0

    @property
    def was_begun(self) -> bool:
        return bool(self.starts) or self.handed_over

    @property
    def is_in_doubt(self) -> bool:
        """Whether the call was begun, and nobody knows if it took effect."""
        if self.result is None:
            return self.was_begun
        error = text_of(self.result.content) if self.result.is_error else ""
        return error == _LOST or OUTCOME_UNKNOWN in error

    @property
    def script_calls(self) -> list["Call"]:
        return [call for calls in self.rounds for call in calls]

    def answer(self, result: ToolResult) -> e.Result:
        return e.Result(run=self.run, call_id=self.id, **dict(result))

    def refuse(self, why: str) -> e.Result:
        return self.answer(ToolResult.error(why[:_MAX_REFUSAL]))

    def abandon(self) -> e.Result:
        """Return the result of a call that will get no real one."""
        if self.was_begun:
            return self.refuse(_LOST)
        return self.refuse("The call was not made, because its run ended first.")


@dataclass(frozen=True)
class Unseen:
    """A message that may not be summarised: a turn's calls, or what a segment carried over."""

    calls: Sequence[Call] = ()
    blocks: Sequence[Json] = ()
    pages: int = 0


@dataclass
class Conversation:
    segment: e.Segment | None = None
    # Every entry of `tools` by name, and the names of those that Claude can see.
    tools: dict[str, Json] = field(default_factory=dict)
    loaded: set[str] = field(default_factory=set)
    messages: list[Json] = field(default_factory=list)
    # The calls of the latest reply, and all calls by id, with those that its scripts have made.
    turn: list[Call] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    tokens: int = 0
    media: Media = field(default_factory=Media)
    # The calls of all its scripts. They add nothing to `tokens`, but every load reads them.
    script_calls: int = 0
    # The tool behind each stored result, by id.
    stored: dict[str, str] = field(default_factory=dict)
    # The messages with results that Claude has not replied to yet, by their place in `messages`.
    unseen: dict[int, Unseen] = field(default_factory=dict)
    answered: bool = False
    offered: bool = False
    spoiled: bool = False
    # Whether a run began and did not complete, and Claude has not been told.
    unfinished: bool = False
    # Once a call has been made as a user, all that follows may derive from its result. So the
    # whole conversation is then that user's, and anyone else's run begins without it.
    private_to: str | None = None
    # Where the latest run's messages start, and whether Claude has replied to any of them.
    _run_from: int = 0
    _run_answered: bool = True
    _open: dict[str, Call] = field(default_factory=dict)

    @property
    def open_calls(self) -> list[Call]:
        """The calls that have no result. A script is among them only when it awaits no call."""
        return list(self._open.values())

    @property
    def is_waiting(self) -> bool:
        return bool(self._open) and all(call.held for call in reversed(self._open.values()))

    def is_closed_to(self, user: str | None) -> bool:
        return self.private_to not in (None, user)

    @property
    def has_scripts(self) -> bool:
        """Whether Claude has toolcrib's `run_script`, and not a tool that took the name first."""
        return bool(self.segment and self.segment.scripts)

    @property
    def turn_media(self) -> Media:
        """The files that the latest reply's results show so far."""
        results = (call.result for call in self.turn if call.result)
        return sum((Media.of(result.content, result.pages) for result in results), Media())

    @property
    def unseen_media(self) -> Media:
        """The files that Claude has not seen yet, which a new segment would have to take along."""
        media = Media()
        for unseen in self.unseen.values():
            media += Media.of(unseen.blocks, unseen.pages)
            for result in filter(None, (call.result for call in unseen.calls)):
                media += Media.of(result.content, result.pages)
        return media

    @property
    def awaits_server_tool(self) -> bool:
        """Whether one of Anthropic's own calls has no result yet. No text may follow one."""
        blocks = [block for message in self.messages for block in message["content"]]
        called = {block["id"] for block in blocks if block["type"] == "server_tool_use"}
        return bool(called - {block.get("tool_use_id") for block in blocks})

    def apply(self, entry: e.Entry) -> None:
        call = self.calls.get(getattr(entry, "call_id", ""))
        match entry:
            case e.Segment():
                self.segment, self.private_to = entry, entry.private_to
                self.tools = {tool["name"]: tool for tool in entry.tools}
                self.loaded = {t["name"] for t in entry.tools if not t.get("defer_loading")}
                self._say(entry.recap)
                self.unfinished, self._run_from = entry.mid_run, len(self.messages)
                self.stored = dict(entry.stored)
                if entry.unseen:
                    self._show(entry.unseen, entry.pages)
            case e.BrokeOff():
                self.unfinished = False
                self._say(entry.note)
            case e.Began():
                self.offered, self.unfinished = False, True
                self._run_from, self._run_answered = len(self.messages), False
                self._say(entry.context)
                self._send(entry.message)
            case e.Attached():
                self.stored |= entry.stored
                self._show(entry.content, entry.pages)
            case e.Offered():
                self.offered = True
                self._define(entry.definitions)
            case e.Replied():
                self._reply(entry)
            case e.ScriptCalled() if call:
                self._await(call, entry)
            case e.Held() if call:
                call.held = entry
                call.handed_over = entry.kind == "tool_result"
                call.read_only = entry.read_only
            case e.SignedIn() if call and call.held and call.held.kind == "sign_in":
                call.held = None
            case e.Decided() if call and call.held:
                call.approved_route = call.held.route if entry.approve else None
                call.held = None
            case e.Started() if call:
                call.starts.append(entry)
                self.private_to = entry.as_user or self.private_to
                call.read_only = entry.read_only
            case e.Result() if call:
                self._answer(call, entry)
            case e.Retry(remedy="nudge"):
                self._say(_NUDGE)
            case e.Retry(remedy="output"):
                self._say(f"[{entry.cause} Answer again, with the JSON value and nothing else.]")
            case e.Retry(remedy="segment"):
                self.spoiled = True
            case e.Ended(status="completed"):
                self.unfinished = False
            case e.Ended(spoiled=True):
                self._spoil(entry.refused)

    def _spoil(self, refused: bool) -> None:
        """What Claude would not take must not come back in the recap."""
        self.spoiled = True
        self.unseen = {}
        latest = slice(self._run_from, None)
        if not self._run_answered:
            del self.messages[latest]
            self.unfinished = False
        elif refused:
            self.messages[latest] = map(_only_actions, self.messages[latest])

    def _say(self, text: str | None) -> None:
        if text:
            self._send([{"type": "text", "text": text}])

    def _show(self, blocks: list[Json], pages: int) -> None:
        """Send what no summary may replace until Claude has seen it."""
        self.unseen[len(self.messages)] = Unseen(blocks=blocks, pages=pages)
        self._send(blocks, pages)

    def _send(self, blocks: list[Json], pages: int = 0) -> None:
        if blocks:
            self.messages.append({"role": "user", "content": blocks})
            self._count(blocks, pages)

    def _count(self, content: str | list[Json], pages: int) -> None:
        self.tokens += estimate_tokens(content, pages)
        self.media += Media.of(content, pages)

    def _define(self, definitions: list[Json]) -> None:
        self.tools |= {tool["name"]: tool | {"defer_loading": True} for tool in definitions}

    def _reply(self, reply: e.Replied) -> None:
        self.messages.append({"role": "assistant", "content": reply.content})
        self.turn = [
            Call(block["id"], block["name"], block["input"], reply.run, at=reply.at)
            for block in reply.content
            if block["type"] == "tool_use"
        ]
        self.calls = {call.id: call for call in self.turn}
        self._open = dict(self.calls)
        for block in reply.content:
            self.loaded.update(found_by_server(block))
        if reply.tokens is not None:
            self.tokens, self.answered, self._run_answered = reply.tokens, True, True
            self.unseen = {}

    def _await(self, script: Call, entry: e.ScriptCalled) -> None:
        calls = {
            use["id"]: Call(use["id"], use["name"], use["input"], entry.run, script=script)
            for use in entry.calls
        }
        script.rounds.append(list(calls.values()))
        script.awaited = len(calls)
        self.script_calls += len(calls)
        self._open.pop(script.id, None)
        self._open |= calls
        self.calls |= calls

    def _answer(self, call: Call, result: e.Result) -> None:
        call.result, call.held = result, None
        self._open.pop(call.id, None)
        if script := call.script:
            script.awaited -= 1
            if not script.awaited:
                self._open[script.id] = script
            return
        self._define(result.definitions)
        self.loaded.update(result.found or ())
        self.stored |= dict.fromkeys(result.stored, call.tool)
        self.tokens += estimate_tokens(result.definitions)
        self._count(result.content, result.pages)
        results = [call.result for call in self.turn if call.result]
        if len(results) == len(self.turn):
            content = [_result_block(result) for result in results]
            content += [{"type": "text", "text": r.remark} for r in results if r.remark]
            if any(result.found is None for result in results):
                self.unseen[len(self.messages)] = Unseen(calls=self.turn)
            self.messages.append({"role": "user", "content": content})


def request_for(conversation: Conversation, max_tokens: int) -> Json:
    """Return the next request, with cache breakpoints after the tools, the prompt and the end."""
    assert conversation.segment
    marker = {"cache_control": {"type": "ephemeral"}}
    tools = list(conversation.tools.values())
    last = max(
        i for i, tool in enumerate(conversation.segment.tools) if "defer_loading" not in tool
    )
    tools[last] = tools[last] | marker
    return {
        "model": conversation.segment.model,
        "max_tokens": max_tokens,
        "tools": tools,
        "system": [{"type": "text", "text": conversation.segment.system} | marker],
        "messages": list(conversation.messages),
    } | marker


def text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n\n".join(block["text"] for block in content if block["type"] == "text")


def found_by_server(block: Json) -> list[str]:
    if block["type"] != "tool_search_tool_result":
        return []
    return [reference["tool_name"] for reference in block["content"].get("tool_references", ())]


def estimate_tokens(content: str | list[Json], pages: int = 0) -> int:
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    text_bytes = sum(len(to_json(part)) for part in parts if "source" not in part)
    return text_bytes // BYTES_PER_TOKEN + Media.of(content, pages).tokens


def _only_actions(message: Json) -> Json:
    """Keep which calls were made and whether they failed, so that none is repeated."""
    blocks = []
    for block in message["content"]:
        if block["type"] == "tool_use" and not block["id"].startswith(PREFETCH_ID):
            blocks.append(block)
        elif block["type"] == "tool_result":
            blocks.append(block if block.get("is_error") else block | {"content": "(left out)"})
    return message | {"content": blocks}


def _result_block(result: e.Result) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.content}
    return block | {"is_error": True} if result.is_error else block
