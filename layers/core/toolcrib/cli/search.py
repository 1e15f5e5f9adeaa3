"""Commands for search."""

import json
from typing import Annotated

import typer

from toolcrib.cli.common import (
    AsJson,
    connection,
    note,
    print_json,
    print_reply,
    print_table,
    say,
    send,
    wait_for_index,
)
from toolcrib.search.limits import Mode

commands = typer.Typer()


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
    from toolcrib.cli.evaluation import print_evaluation, ranker, run_evaluation
    from toolcrib.formats.documents import read
    from toolcrib.search.evaluation import read_queries

    labelled = read_queries(read(queries))
    with connection() as c:
        rankers = {name: ranker(c, name, labelled) for name in mode or ("hybrid", "bm25", "regex")}
        result = run_evaluation(c, rankers, labelled)
    if as_json:
        print_json(result)
    else:
        print_evaluation(result)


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
    reply = send(operations.forget, caller)
    print_reply(reply, f"Histories cleared: {reply.callers:,}.", as_json)
