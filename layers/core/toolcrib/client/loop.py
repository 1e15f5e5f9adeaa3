"""toolcrib's part in a conversation that the user's own code has with Claude."""

import inspect
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ValidationError

from toolcrib.catalog.anthropic_tools import entry_name
from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL, Json
from toolcrib.claude.media import Media
from toolcrib.claude.prompt import READ_RESULT
from toolcrib.client.connection import Connection
from toolcrib.client.functions import Function, by_name, definition_of, run_function
from toolcrib.client.threads import call_back, in_parallel, in_thread
from toolcrib.client.waiting import Approver, ask_approver
from toolcrib.errors import Forbidden, Invalid, NotFound, TooLarge, explain
from toolcrib.operations.loop import LoopSearch, loop_search, open_loop
from toolcrib.operations.tools import list_entries
from toolcrib.runs.conversation import found_by_server
from toolcrib.runs.models import Pending
from toolcrib.runs.results import MAX_TURN_BYTES, Fitted, LongResults, Room
from toolcrib.targets.result import ToolResult

if TYPE_CHECKING:
    import anthropic


_log = logging.getLogger(__name__)

# Claude gets these errors as results, since it can act on them. Any other is raised to the user.
_REFUSALS = (Invalid, NotFound, Forbidden, TooLarge)
# Of the results that were cut, the latest are kept up to this size, and all of the latest turn's.
_KEPT_CHARS = 4_000_000


class State(BaseModel):
    """What a `Loop` knows and saves. `put` and `get` make it the store for long results."""

    format: Literal[1] = 1
    system: str
    tools: dict[str, Json]
    # The user's own tools. A call of one never goes to the catalog, even if that has the name too.
    own: list[str]
    long_results: dict[str, str] = {}
    # These two are by call id, for Claude's latest reply, so that no call is made twice.
    results: dict[str, Json] = {}
    remarks: dict[str, str] = {}
    _this_turn: set[str] = set()

    def put(self, key: str, data: bytes) -> None:
        kept = self.long_results
        kept.pop(key, None)
        kept[key] = data.decode()
        self._this_turn.add(key)
        for oldest in [key for key in kept if key not in self._this_turn]:
            if sum(map(len, kept.values())) > _KEPT_CHARS:
                del kept[oldest]

    def begin_turn(self) -> None:
        self._this_turn.clear()

    def get(self, key: str) -> bytes | None:
        return self.long_results[key].encode() if key in self.long_results else None


def begin(connection: Connection, tools: Iterable[Function | Json], entries: bool) -> State:
    own: dict[str, Json] = {}
    for definition in map(definition_of, tools):
        if (name := entry_name(definition)) in (*own, SEARCH_TOOL, READ_RESULT_TOOL):
            raise Invalid(f"The name {name!r} is taken. Give one of your tools another.")
        own[name] = deepcopy(definition)
    if entries:
        kept = [tool.entry for tool in connection.read_all(list_entries).tools]
        own = {entry_name(entry): entry for entry in kept if entry} | own
    opening = connection.send(open_loop)
    merged = {tool["name"]: tool for tool in opening.tools} | own
    in_order = sorted(merged.items(), key=lambda item: bool(item[1].get("defer_loading")))
    return State(system=opening.system, tools=dict(in_order), own=list(own))


def resume(saved: str) -> State:
    try:
        return State.model_validate_json(saved)
    except ValidationError as exc:
        raise Invalid(f"That is not what `Loop.save` gives. {explain(exc.errors())}") from None


class _Undecided(Exception):
    """Holds the `Pending` of a call that the user has yet to approve or decline."""


class Loop:
    """One conversation. `Client.loop` makes it."""

    def __init__(
        self,
        connection: Connection,
        call_tool: Callable[..., ToolResult],
        state: State,
        tools: Sequence[Function | Json],
        approve: Approver | None,
    ) -> None:
        self._connection = connection
        self._call_tool = call_tool
        self._state = state
        self._functions = by_name(tool for tool in tools if not isinstance(tool, dict))
        names = (entry_name(definition_of(tool)) for tool in tools)
        if late := [name for name in names if name not in state.own]:
            _log.warning("A resumed conversation keeps its tools, so it lacks %s.", ", ".join(late))
        self._approve = approve
        self._long_results = LongResults(state, "")  # type: ignore[arg-type]
        self._room = Room(MAX_TURN_BYTES)
        self._questions: dict[str, Pending] = {}
        self._answering, self._storing = threading.Lock(), threading.Lock()

    @property
    def system(self) -> str:
        """Text for the system prompt, which tells Claude what there is to find."""
        return self._state.system

    @property
    def tools(self) -> list[Any]:
        """The `tools` of the next request. Searches add to them, and no entry ever changes."""
        return deepcopy(list(self._state.tools.values()))

    def results(self, messages: Sequence[Any], given: Iterable[Any] = ()) -> list[Any]:
        """Answer the calls in the last message, and return the content of the next.

        `given` are the `tool_result` blocks for the calls that you have answered yourself.
        """
        try:
            calls = list(_blocks(messages[-1:], "tool_use"))
            answered = {block["tool_use_id"]: block for block in given}
        except (TypeError, AttributeError, KeyError):
            raise Invalid(
                "`results` takes the list of messages, with Claude's reply last, and as `given` "
                "a list of `tool_result` blocks."
            ) from None
        if not calls:
            raise Invalid("The last message calls no tool. Append Claude's reply first.")
        last = messages[-1]
        stop = (
            last.get("stop_reason")
            if isinstance(last, dict)
            else getattr(last, "stop_reason", None)
        )
        if stop not in (None, "tool_use"):
            raise Invalid(f"The reply stopped with {stop}, so its calls may be incomplete.")
        state, ids = self._state, [call["id"] for call in calls]
        if stray := [id for id in answered if id not in ids]:
            _log.warning("`given` has results for no call of this reply: %s.", ", ".join(stray))
        with self._answering:
            state.results = {id: state.results[id] for id in ids if id in state.results}
            state.results |= answered
            state.begin_turn()
            self._room = Room(MAX_TURN_BYTES, len(calls))
            loaded = self._loaded(messages)
            # In turn, so that two searches do not both load one tool.
            for call in self._unanswered(calls):
                if call["name"] == SEARCH_TOOL:
                    self._answer(call, partial(self._search, call, loaded))
            self._run_all(calls)
            state.remarks = {id: state.remarks[id] for id in ids if id in state.remarks}
            remarks = [{"type": "text", "text": text} for text in state.remarks.values()]
            return [*(state.results[id] for id in ids), *remarks]

    def tool_runner(self, claude: "anthropic.Anthropic", **params: Any) -> Any:
        """Return the SDK's tool runner for this conversation. `params` are its own."""
        if "tools" in params:
            raise Invalid(
                "Give your tools to `Client.loop`, so that no search can reuse their names."
            )
        if params.get("thread"):
            raise Invalid("Leave `thread` out: a thread on Anthropic's side cannot gain tools.")
        params = {"system": self.system} | params | {"tools": self.tools, "thread": False}
        runner = claude.beta.messages.tool_runner(**params)
        wrapper = _AsyncRunner if inspect.iscoroutinefunction(runner.until_done) else _Runner
        return wrapper(runner, self)

    def save(self) -> str:
        """Return JSON to store with the messages, for `Client.loop(saved=...)`."""
        with self._storing:  # Not `_answering`: a function or `approve` may be what saves.
            return self._state.model_dump_json()

    def _loaded(self, messages: Sequence[Any]) -> set[str]:
        """Name the tools that Claude can see. The user may have dropped or summarised messages."""
        found: set[str] = set()
        for block in _blocks(messages, "tool_result", "tool_search_tool_result", "compaction"):
            if block["type"] == "compaction":
                found.clear()
            found.update(found_by_server(block), _references(block.get("content")))
        return found | {name for name, t in self._state.tools.items() if not t.get("defer_loading")}

    def _unanswered(self, calls: list[Json]) -> list[Json]:
        return [call for call in calls if call["id"] not in self._state.results]

    def _run_all(self, calls: list[Json]) -> None:
        """Run the calls in parallel. Those that need approval run again once it is decided."""
        decisions: dict[str, bool] = {}
        while left := self._unanswered(calls):
            self._questions.clear()
            in_parallel(
                partial(self._answer, call, partial(self._run, call, decisions.get(call["id"])))
                for call in left
            )
            # The user is asked in their own thread, where Ctrl-C reaches a prompt.
            for call in left:
                if self._approve and (pending := self._questions.get(call["id"])):
                    decisions[call["id"]] = ask_approver(self._approve, pending)

    def _answer(self, call: Json, work: Callable[[], Fitted]) -> None:
        try:
            result = work()
        except _REFUSALS as exc:
            result = self._fit(ToolResult.error(str(exc)))
        except _Undecided as exc:
            self._questions[call["id"]] = exc.args[0]
            return
        block: Json = {"type": "tool_result", "tool_use_id": call["id"], "content": result.content}
        extras = {"is_error": result.is_error, "toolset_name": call.get("toolset_name")}
        self._state.results[call["id"]] = block | {k: v for k, v in extras.items() if v}

    def _run(self, call: Json, decision: bool | None) -> Fitted:
        name, input = call["name"], call["input"]
        # A toolset's member may share its name with any other tool.
        if call.get("toolset_name") or (name in self._state.own and name not in self._functions):
            _log.warning("No result for a call of %s was passed as `given`.", name)
            raise NotFound(f"This program does not run {name}.")
        if name == READ_RESULT_TOOL:
            with self._storing:
                arguments = checked_arguments(READ_RESULT, input)
                return self._counted(self._long_results.read(arguments, self._room))
        if name in self._state.own:
            return self._fit(run_function(self._functions[name], input))

        def decide(pending: Pending) -> bool:
            if decision is None:
                raise _Undecided(pending)
            return decision

        approve = decide if self._approve else None
        return self._fit(self._call_tool(name, input, idempotency_key=call["id"], approve=approve))

    def _search(self, call: Json, loaded: set[str]) -> Fitted:
        request = LoopSearch(input=call["input"], loaded=list(loaded))
        found = self._connection.send(loop_search, request)
        for tool in found.tools:
            self._state.tools.setdefault(tool["name"], tool)
        loaded.update(_references(found.content))
        if found.remark:
            self._state.remarks[call["id"]] = found.remark
        return Fitted(found.content)

    def _fit(self, result: ToolResult) -> Fitted:
        with self._storing:
            return self._counted(self._long_results.fit(result, self._room))

    def _counted(self, fitted: Fitted) -> Fitted:
        """Take the result's files off the room that is left in this turn."""
        media = self._room.media + Media.of(fitted.content, fitted.pages)
        self._room = replace(self._room, media=media)
        return fitted


def _blocks(messages: Iterable[Any], *types: str) -> Iterator[Json]:
    """Messages and blocks may each be dicts or the SDK's objects."""
    for message in messages:
        content = message["content"] if isinstance(message, dict) else message.content
        for block in () if isinstance(content, str) else content:
            if (block["type"] if isinstance(block, dict) else block.type) in types:
                yield block if isinstance(block, dict) else block.to_dict()


def _references(content: Any) -> list[str]:
    blocks = content if isinstance(content, list) else []
    return [b["tool_name"] for b in blocks if isinstance(b, dict) and "tool_name" in b]


class _Wrapper:
    """The SDK's tool runner, with a `Loop` to answer its calls.

    By itself the runner runs only the tools that it began with, one at a time, and does not tell
    them the call's id. So its public method that answers a reply is replaced. It has no public way
    to get the latest reply or stream, so each is noted here as it is yielded.
    """

    def __init__(self, runner: Any, loop: Loop) -> None:
        self._runner, self._loop = runner, loop
        self._latest: Any = None
        runner.generate_tool_call_response = self.generate_tool_call_response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def add_tools(self, *args: Any, **kwargs: Any) -> None:
        raise Invalid("Give your tools to `Client.loop`. It runs none from `add_tools`.")

    def _respond(self) -> Json | None:
        reply = self._latest
        if hasattr(reply, "get_final_message"):
            reply = call_back(reply.get_final_message)
        if not reply or reply.stop_reason != "tool_use":
            return None
        response: Json = {"role": "user"}

        def answer(params: Json) -> Json:
            response["content"] = self._loop.results([*params["messages"], reply])
            return params | {"tools": self._loop.tools}

        self._runner.set_messages_params(answer)
        return response


class _Runner(_Wrapper):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._latest = next(self._runner)
        return self._latest

    def until_done(self) -> Any:
        for _ in self:
            pass
        return self._runner.until_done()

    def generate_tool_call_response(self) -> Json | None:
        return self._respond()


class _AsyncRunner(_Wrapper):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._latest = await anext(self._runner)
        return self._latest

    async def until_done(self) -> Any:
        async for _ in self:
            pass
        return await self._runner.until_done()

    async def generate_tool_call_response(self) -> Json | None:
        return await in_thread(self._respond)
