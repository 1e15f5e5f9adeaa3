"""Have Claude write hints."""

import json
import sys
import threading
from typing import Annotated

import typer

from toolcrib.cli.common import AsJson, connection, note, say, wait_for_index

# Few enough for the lowest tier of Anthropic's rate limits.
_REQUESTS_AT_ONCE = 4


def enrich(
    source: Annotated[str | None, typer.Option(help="Only this source's tools.")] = None,
    model: Annotated[str | None, typer.Option(help="Instead of TOOLCRIB_MODEL.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have Claude write search hints for tools that have none.

    It uses the ANTHROPIC_API_KEY of this shell, and shows the estimated cost first.
    """
    from concurrent.futures import ThreadPoolExecutor

    import anthropic

    from toolcrib.claude.stream import Answer, Failure, ask
    from toolcrib.errors import Invalid, NotFound, Unavailable
    from toolcrib.operations.search import index_status
    from toolcrib.operations.tools import list_tools, set_tool
    from toolcrib.search import hints
    from toolcrib.settings import read_settings
    from toolcrib.sources.stored_tool import ToolSettings

    model = model or read_settings().model
    stop, done, failure = threading.Event(), 0, None
    with connection() as c:
        c.send(index_status)  # A key that could not store the hints is refused before any cost.
        listed = c.read_all(list_tools, source=source).tools
        tools = [tool for tool in listed if tool.callable and not tool.hints]
        step = hints.TOOLS_PER_REQUEST
        batches = [tools[start : start + step] for start in range(0, len(tools), step)]
        if tools:
            tokens, dollars = hints.estimate(model, batches)
            cost = "at a price not known here" if dollars is None else f"${max(dollars, 0.01):,.2f}"
            note(f"Hints for {len(tools):,} tools by {model}: about {tokens:,} tokens, {cost}.")
            if not yes:
                typer.confirm("Go on?", abort=True, err=True)
        claude = anthropic.Anthropic(max_retries=5)

        def write(place: int) -> Answer | Failure | None:
            if stop.is_set():
                return None
            # Never abandoned: an answer that is paid for is stored.
            answer = ask(lambda: claude, hints.request(model, batches[place]), threading.Event())
            if isinstance(answer, Failure):
                stop.set()
            return answer

        with claude, ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            try:
                for batch, answer in zip(
                    batches, pool.map(write, range(len(batches))), strict=True
                ):
                    if isinstance(answer, Failure):
                        failure = answer.cause
                    elif answer:
                        text = "".join(block.get("text", "") for block in answer.content)
                        for name, written in hints.read_hints(text, batch).items():
                            try:
                                c.send(set_tool, name, ToolSettings(hints=written))
                                done += 1
                            except (Invalid, NotFound) as exc:
                                note(f"{name}: {exc}")
                        if sys.stderr.isatty():
                            note(f"{done:,} of {len(tools):,}")
            finally:
                stop.set()
        wait_for_index(c)
    left = len(tools) - done
    say(json.dumps({"enriched": done, "left": left}) if as_json else f"Enriched {done:,} tools.")
    if left:
        cause = failure or "Claude's replies had no hints for them."
        raise Unavailable(f"{left:,} tools are left, which the next run takes up. {cause}")
