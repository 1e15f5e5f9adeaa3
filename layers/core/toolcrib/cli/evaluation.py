"""What `toolcrib eval` runs: toolcrib's search and Anthropic's as rankers, and the report."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import typer
from pydantic_core import to_json

from toolcrib.catalog.names import tool_name
from toolcrib.catalog.tool import Json
from toolcrib.claude.client import new_client
from toolcrib.claude.stream import Answer, Failure, ask, check_model
from toolcrib.cli.common import note, print_table, say
from toolcrib.client.connection import Connection
from toolcrib.errors import Invalid, Unavailable
from toolcrib.operations.search import SearchRequest, search_all
from toolcrib.operations.tools import list_tools
from toolcrib.runs.conversation import BYTES_PER_TOKEN, found_by_server
from toolcrib.runs.discovery import MAX_DEFERRED_TOOLS
from toolcrib.search.evaluation import DEPTH, REACH, Evaluation, Labelled, Ranker, score
from toolcrib.settings import read_settings

# Only Claude can use the search. With BM25 it is told to pass the query on as it is, so that the
# two searches are compared and not Claude's wording.
_HOW = {
    "builtin-bm25": "with the user's message, word for word, as the query",
    "builtin-regex": "with the pattern that best finds a tool for the user's message",
}
_MAX_TOKENS = 2000
# A guess at what the API adds to a request that has a search tool.
_PREAMBLE_TOKENS = 1000
_ATTEMPTS = 6
_MISSES_SHOWN = 20


def ranker(connection: Connection, mode: str, queries: Sequence[Labelled]) -> Ranker:
    """Return the search of one mode. It shows each of the search's notes once."""
    if mode.startswith("builtin"):
        return _builtin_ranker(connection, mode, queries)
    request, noted = SearchRequest(query="", mode=mode, limit=REACH), set()

    def rank(query: str) -> list[str]:
        reply = search_all(connection.send, request.model_copy(update={"query": query}))
        if reply.tools and reply.note and reply.note not in noted:
            noted.add(reply.note)
            note(reply.note)
        return [hit.name for hit in reply.tools]

    return rank


def run_evaluation(
    connection: Connection, rankers: dict[str, Ranker], queries: Sequence[Labelled]
) -> Evaluation:
    tools = connection.read_all(list_tools).tools
    known = {tool.name for tool in tools if tool.callable}
    for row in queries:
        # A label may have the name that a tool had before its import repaired it.
        row.relevant = [n if n in known else tool_name(n) for n in row.relevant]
    return Evaluation(
        queries=len(queries),
        modes={name: score(rank, queries) for name, rank in rankers.items()},
        unknown_tools=sorted({name for row in queries for name in row.relevant} - known),
    )


def print_evaluation(result: Evaluation) -> None:
    rows = [
        (name, s.hit_at_1, s.hit_at_5, s.hit_at_25, s.recall_at_5)
        for name, s in result.modes.items()
    ]
    print_table(["MODE", "HIT@1 %", "HIT@5 %", "HIT@25 %", "RECALL@5 %"], rows)
    name, first = next(iter(result.modes.items()))
    say(f"\n{name} misses {len(first.misses):,} of {result.queries:,} queries.")
    for miss in first.misses[:_MISSES_SHOWN]:
        got = miss.error or ", ".join(miss.returned) or "nothing"
        say(f"\n{miss.query[:500]}\n  wanted: {', '.join(miss.relevant)}\n  got:    {got}")
    if len(first.misses) > _MISSES_SHOWN:
        note("\n--json lists the rest.")
    if unknown := result.unknown_tools:
        note(f"\n{len(unknown):,} labels name no tool in the catalog: {', '.join(unknown[:10])}")


def _builtin_ranker(connection: Connection, mode: str, queries: Sequence[Labelled]) -> Ranker:
    """Each query is a model call, so show the cost and ask first."""
    if mode not in _HOW:
        raise Invalid(f"Anthropic's search has the modes {' and '.join(_HOW)}.")
    settings = read_settings()
    check_model(model := settings.model)
    tools = [
        tool.definition() | {"defer_loading": True}
        for tool in connection.read_all(list_tools).tools
        if tool.callable
    ]
    if not 1 <= len(tools) <= MAX_DEFERRED_TOOLS:
        raise Invalid(
            f"Anthropic's tool search takes from 1 to {MAX_DEFERRED_TOOLS:,} tools, and this "
            f"caller has {len(tools):,}."
        )
    note(f"{mode} makes {len(queries):,} calls to {model}. {_cost(tools, queries)}")
    typer.confirm("Go on?", abort=True, err=True)

    claude, name = new_client(settings), f"tool_search_tool_{mode.partition('-')[2]}"
    request = {
        "model": model,
        "max_tokens": _MAX_TOKENS,
        "system": f"Call {name} exactly once, {_HOW[mode]}. Then say 'Done' and call nothing else.",
        "tools": [{"type": f"{name}_20251119", "name": name}, *tools],
    }

    def rank(query: str) -> list[str]:
        asking = request | {"messages": [{"role": "user", "content": query}]}
        answer = _answer(partial(ask, lambda: claude, asking, threading.Event()))
        for block in answer.content:
            if block["type"] == "tool_search_tool_result":
                if code := block["content"].get("error_code"):
                    raise Invalid(f"Anthropic's search failed: {code}.")
                return found_by_server(block)
        raise Invalid("Claude made no search.")

    return rank


def _cost(tools: list[Json], queries: Sequence[Labelled]) -> str:
    size = len(to_json(tools))
    # Claude reads the prompt before the search, and again with the definitions that it found.
    prompts = sum(2 * (_PREAMBLE_TOKENS + len(row.query) // BYTES_PER_TOKEN) for row in queries)
    found = len(queries) * DEPTH * size // len(tools) // BYTES_PER_TOKEN
    return (
        f"They cost about {prompts + found:,} input tokens and at most "
        f"{len(queries) * _MAX_TOKENS:,} output tokens, and each uploads {size / 1000:,.0f} KB."
    )


def _answer(send: Callable[[], Answer | Failure]) -> Answer:
    attempt = 0
    while not isinstance(outcome := send(), Answer):
        attempt += 1
        if outcome.kind != "passing" or attempt == _ATTEMPTS:
            raise Unavailable(outcome.cause)  # Invalid would be scored as a miss.
        time.sleep(min(outcome.retry_after_s or 2**attempt, 60))
    return outcome
