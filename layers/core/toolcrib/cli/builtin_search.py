"""Anthropic's built-in tool search as a ranker for `toolcrib eval`. Each query is a model call."""

import threading
import time
from collections.abc import Sequence

import anthropic
import typer
from pydantic_core import to_json

from toolcrib.catalog.tool import Json
from toolcrib.claude.client import new_client
from toolcrib.claude.stream import Answer, ask, check_model
from toolcrib.cli.common import note
from toolcrib.client.connection import Connection
from toolcrib.errors import Invalid, Unavailable
from toolcrib.operations.tools import list_tools
from toolcrib.runs.conversation import BYTES_PER_TOKEN, found_by_server
from toolcrib.runs.discovery import MAX_DEFERRED_TOOLS
from toolcrib.search.evaluation import DEPTH, Labelled, Ranker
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


def builtin_ranker(connection: Connection, mode: str, queries: Sequence[Labelled]) -> Ranker:
    """Show the cost and ask first. Nothing is sent to Claude until the ranker is used."""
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
        answer = _answer(claude, request | {"messages": [{"role": "user", "content": query}]})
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


def _answer(claude: anthropic.Anthropic, request: Json) -> Answer:
    attempt = 0
    while not isinstance(outcome := ask(lambda: claude, request, threading.Event()), Answer):
        attempt += 1
        if outcome.kind != "passing" or attempt == _ATTEMPTS:
            raise Unavailable(outcome.cause)  # Invalid would be scored as a miss.
        time.sleep(min(outcome.retry_after_s or 2**attempt, 60))
    return outcome
