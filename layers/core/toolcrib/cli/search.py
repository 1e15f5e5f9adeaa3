"""Commands for search."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.cli.common import (
    AsJson,
    connection,
    note,
    print_json,
    print_table,
    say,
    wait_for_index,
)
from toolcrib.search.limits import Mode

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.search.evaluation import Evaluation, Labelled, Ranker

commands = typer.Typer()

_MISSES_SHOWN = 20


@commands.command()
def search(
    query: str,
    mode: Annotated[Mode, typer.Option(help="Words and meaning, words, or a pattern.")] = "hybrid",
    limit: Annotated[int, typer.Option(help="The most tools to show, up to 10,000.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Find tools."""
    from toolcrib.operations.search import SearchRequest, search_all

    with connection() as c:
        reply = search_all(c.send, SearchRequest(query=query, mode=mode, limit=limit))
    if as_json:
        print_json(reply)
        return
    if reply.tools:
        rows = [(hit.name, f"{hit.score:.2f}", hit.description[:200]) for hit in reply.tools]
        print_table(["TOOL", "SCORE", "DESCRIPTION"], rows)
    if reply.note:
        note(reply.note)


@commands.command("eval")
def evaluate(
    queries: Annotated[str, typer.Argument(help='A file of {"query": …, "relevant": [names]}.')],
    mode: Annotated[
        list[str] | None,
        typer.Option(
            help="Repeatable; by default hybrid, bm25 and regex. builtin-bm25 and builtin-regex "
            "are Anthropic's search, and cost tokens."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score search on your own labelled queries."""
    from toolcrib.formats.documents import read
    from toolcrib.search.evaluation import read_queries

    labelled = read_queries(read(queries))
    with connection() as c:
        rankers = {name: ranker(c, name, labelled) for name in mode or ("hybrid", "bm25", "regex")}
        result = run_evaluation(c, rankers, labelled)
    if as_json:
        print_json(result)
        return
    rows = [(name, s.hit_at_1, s.hit_at_5, s.recall_at_5) for name, s in result.modes.items()]
    print_table(["MODE", "HIT@1 %", "HIT@5 %", "RECALL@5 %"], rows)
    name, first = next(iter(result.modes.items()))
    say(f"\n{name} misses {len(first.misses):,} of {result.queries:,} queries.")
    for miss in first.misses[:_MISSES_SHOWN]:
        got = miss.error or ", ".join(miss.returned) or "nothing"
        say(f"\n{miss.query[:500]}\n  wanted: {', '.join(miss.relevant)}\n  got:    {got}")
    if len(first.misses) > _MISSES_SHOWN:
        note("\n--json lists the rest.")
    if unknown := result.unknown_tools:
        note(f"\n{len(unknown):,} labels name no tool in the catalog: {', '.join(unknown[:10])}")


def ranker(connection: Connection, mode: str, queries: Sequence[Labelled]) -> Ranker:
    """Return the search of one mode. It shows each of the search's notes once."""
    from toolcrib.operations.search import SearchRequest, search_all
    from toolcrib.search.evaluation import DEPTH

    if mode.startswith("builtin"):
        from toolcrib.cli.builtin_search import builtin_ranker

        return builtin_ranker(connection, mode, queries)
    request, noted = SearchRequest(query="", mode=mode, limit=DEPTH), set()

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
    from toolcrib.catalog.names import tool_name
    from toolcrib.operations.tools import list_tools
    from toolcrib.search.evaluation import Evaluation, score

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


@commands.command()
def enrich(
    source: Annotated[str | None, typer.Option(help="Only this source's tools.")] = None,
    model: Annotated[str | None, typer.Option(help="Instead of TOOLCRIB_MODEL.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have Claude write search hints for tools that have none.

    It uses the ANTHROPIC_API_KEY of this shell, and shows the estimated cost first.
    """
    from toolcrib.cli.enrich import write_hints
    from toolcrib.errors import Unavailable
    from toolcrib.operations.search import index_status
    from toolcrib.operations.tools import list_tools

    with connection() as c:
        c.send(index_status)  # A key that could not store the hints is refused before any cost.
        listed = c.read_all(list_tools, source=source).tools
        tools = [tool for tool in listed if tool.callable and not tool.hints]
        done, cause = write_hints(c, tools, model, confirm=not yes)
        wait_for_index(c)
    left = len(tools) - done
    say(json.dumps({"enriched": done, "left": left}) if as_json else f"Enriched {done:,} tools.")
    if left:
        raise Unavailable(f"{left:,} tools are left, which the next run takes up. {cause}")


@commands.command()
def reindex(as_json: AsJson = False) -> None:
    """Rebuild the search index from the catalog. Searches go on meanwhile."""
    from toolcrib.operations import search as operations

    with connection() as c:
        c.send(operations.reindex)
        status = wait_for_index(c)
    if as_json:
        print_json(status)
    elif not status.rebuilding:
        say("The index is rebuilt.")
    raise typer.Exit(1 if status.rebuilding else 0)


@commands.command()
def forget(
    caller: Annotated[str | None, typer.Argument(help="A key's name, or @local.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every caller.")] = False,
    as_json: AsJson = False,
) -> None:
    """Clear what search has learned from a caller's use."""
    from toolcrib.operations import search as operations

    if bool(caller) == everyone:
        raise typer.BadParameter("Name a caller, or give --all.")
    with connection() as c:
        reply = c.send(operations.forget, caller)
    if as_json:
        print_json(reply)
    else:
        say(f"Histories cleared: {reply.callers:,}.")
