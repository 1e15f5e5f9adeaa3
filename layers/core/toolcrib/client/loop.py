"""toolcrib's part in a conversation that the user's own code has with Claude."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL, Json
from toolcrib.claude.prompt import READ_RESULT
from toolcrib.client.following import Approver
from toolcrib.client.functions import Function, by_name, run_function
from toolcrib.client.loop_state import State
from toolcrib.client.threads import call_back, in_parallel
from toolcrib.errors import Forbidden, Invalid, NotFound, TooLarge
from toolcrib.operations.loop import LoopSearch, loop_search
from toolcrib.runs.conversation import found_by_server
from toolcrib.runs.models import Pending
from toolcrib.runs.results import MAX_RESULT_BYTES, LongResults
from toolcrib.targets.result import ToolResult

if TYPE_CHECKING:
    import anthropic

    from toolcrib.client.client import Client

_log = logging.getLogger(__name__)

# What Claude can act on. Any other error is the service's, and goes to the user.
_REFUSALS = (Invalid, NotFound, Forbidden, TooLarge)


class _Undecided(Exception):
    """Holds the `Pending` of a call that the user has yet to approve or decline."""


class Loop:
    """One conversation. `Client.loop` makes it."""

    def __init__(
        self,
        client: "Client",
        state: State,
        tools: Iterable[Function | Json],
        approve: Approver | None,
        user: str | None,
    ) -> None:
        self._client = client
        self._state = state
        self._functions = by_name(tool for tool in tools if not isinstance(tool, dict))
        self._approve = approve
        self._user = user
        self._long_results = LongResults(state, "", MAX_RESULT_BYTES)  # type: ignore[arg-type]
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
        state, ids = self._state, [call["id"] for call in calls]
        with self._answering:
            state.results = {id: state.results[id] for id in ids if id in state.results}
            state.results |= answered
            loaded = self._loaded(messages)
            # In turn, so that two searches do not both load one tool.
            for call in self._open(calls):
                if call["name"] == SEARCH_TOOL:
                    self._answer(call, partial(self._search, call, loaded))
            decisions: dict[str, bool] = {}
            while left := self._open(calls):
                self._questions.clear()
                in_parallel(
                    partial(self._answer, call, partial(self._run, call, decisions.get(call["id"])))
                    for call in left
                )
                # One at a time and in the user's own thread, where Ctrl-C reaches a prompt.
                for call in left:
                    if self._approve and (pending := self._questions.get(call["id"])):
                        decisions[call["id"]] = bool(call_back(self._approve, pending))
            state.remarks = {id: state.remarks[id] for id in ids if id in state.remarks}
            remarks = [{"type": "text", "text": text} for text in state.remarks.values()]
            return [*(state.results[id] for id in ids), *remarks]

    def tool_runner(self, claude: "anthropic.Anthropic", **params: Any) -> Any:
        """Return the SDK's tool runner for this conversation. `params` are its own."""
        from toolcrib.client.runner import tool_runner

        return tool_runner(self, claude, params)

    def save(self) -> str:
        """Return JSON to store with the messages, for `Client.loop(saved=...)`."""
        with self._storing:  # Not `_answering`: a function or `approve` may be what saves.
            return self._state.model_dump_json()

    def _loaded(self, messages: Sequence[Any]) -> set[str]:
        """Read from the messages, since the user may have dropped or summarised some."""
        found: set[str] = set()
        for block in _blocks(messages, "tool_result", "tool_search_tool_result", "compaction"):
            if block["type"] == "compaction":
                found.clear()
            found.update(found_by_server(block), _references(block.get("content")))
        return found | {name for name, t in self._state.tools.items() if not t.get("defer_loading")}

    def _open(self, calls: list[Json]) -> list[Json]:
        return [call for call in calls if call["id"] not in self._state.results]

    def _answer(self, call: Json, work: Callable[[], ToolResult]) -> None:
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

    def _run(self, call: Json, decision: bool | None) -> ToolResult:
        name, input = call["name"], call["input"]
        # A toolset's member may share its name with any other tool.
        if call.get("toolset_name") or (name in self._state.own and name not in self._functions):
            _log.warning("No result for a call of %s was passed as `given`.", name)
            raise NotFound(f"This program does not run {name}.")
        if name == READ_RESULT_TOOL:
            with self._storing:
                return self._long_results.read(checked_arguments(READ_RESULT, input))
        if name in self._state.own:
            return self._fit(run_function(self._functions[name], input))

        def decide(pending: Pending) -> bool:
            if decision is None:
                raise _Undecided(pending)
            return decision

        approve = decide if self._approve else None
        return self._fit(
            self._client.call(
                name, input, user=self._user, idempotency_key=call["id"], approve=approve
            )
        )

    def _search(self, call: Json, loaded: set[str]) -> ToolResult:
        request = LoopSearch(input=call["input"], loaded=list(loaded))
        found = self._client.connection.send(loop_search, request)
        for tool in found.tools:
            self._state.tools.setdefault(tool["name"], tool)
        loaded.update(_references(found.content))
        if found.remark:
            self._state.remarks[call["id"]] = found.remark
        return ToolResult(content=found.content)

    def _fit(self, result: ToolResult) -> ToolResult:
        with self._storing:
            return self._long_results.fit(result)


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
