"""What to fix, worked out from the latest runs' summaries, so that no run pays for it."""

from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import READ_RESULT_TOOL
from toolcrib.operations import operation
from toolcrib.runs.summaries import RunSummary
from toolcrib.runs.thread import Searched

MAX_RUNS = 500
MAX_ROWS = 50
# A summary may hold a large result, so few are in memory at once.
_RUNS_A_READ = 50
# Well within API Gateway's 29 s.
_READ_S = 10
_FOUND_SHOWN = 5


class _Described(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Miss(_Described):
    query: str
    by_pattern: bool
    runs: int = 0
    run_id: str
    """The latest of them."""
    found: list[str]
    """Its best hits."""
    hinted: str | None = None
    """A tool that has the query as a hint, and that the query now finds."""


class Use(_Described):
    name: str
    calls: int
    hot: bool


class Insights(_Described):
    runs: int
    """The runs covered: those among the latest in which Claude has replied."""
    since: float | None
    """When the oldest of them began."""
    found_nothing: list[Miss]
    led_to_no_call: list[Miss]
    """Searches in completed runs, none of whose hits was called with success."""
    tools: list[Use]
    """The most used tools, then the hot tools that are not among them."""
    hot_count: int


@operation("GET", "/v1/insights", "admin")
def get_insights(app: App, caller: Caller) -> Insights:
    """Report Claude's fruitless searches and the most used tools, over the latest 500 runs."""
    empty: dict[tuple[str, bool], Miss] = {}
    unused: dict[tuple[str, bool], Miss] = {}
    calls: Counter[str] = Counter()
    runs, since = 0, None
    for summary in _latest(app):
        # Direct calls say nothing about what Claude needs.
        if not summary.run.usage.model_calls:
            continue
        runs, since = runs + 1, summary.run.created_at
        calls.update(filter(caller.may_use, summary.called))
        for key, search in _misses(summary).items():
            found = list(filter(caller.may_use, search.found))[:_FOUND_SHOWN]
            miss = Miss(query=search.query, by_pattern=key[1], run_id=summary.run.id, found=found)
            (unused if search.found else empty).setdefault(key, miss).runs += 1

    found_nothing, led_to_no_call = _commonest(empty), _commonest(unused)
    for miss in (*found_nothing, *led_to_no_call):
        miss.hinted = None if miss.by_pattern else _hinted(app, caller, miss.query)

    hot = app.search.overview(caller).hot
    used = [name for name, _ in calls.most_common(MAX_ROWS)]
    names = list(dict.fromkeys([*used, *hot[:MAX_ROWS]]))
    tools = app.catalog.get_many(names)
    return Insights(
        runs=runs,
        since=since,
        found_nothing=found_nothing,
        led_to_no_call=led_to_no_call,
        tools=[
            Use(name=name, calls=calls[name], hot=not tools[name].defer_loading)
            for name in names
            if name in tools and tools[name].callable
        ],
        hot_count=len(hot),
    )


def _latest(app: App) -> Iterator[RunSummary]:
    cursor, deadline = None, app.clock() + _READ_S
    for _ in range(MAX_RUNS // _RUNS_A_READ):
        page = app.journal.summaries.latest(None, cursor, _RUNS_A_READ)
        yield from (summary for _, summary in page)
        if not page or app.clock() > deadline:
            return
        cursor = page[-1][0]


def _misses(summary: RunSummary) -> dict[tuple[str, bool], Searched]:
    """A prefetch is toolcrib's guess, and a run that has not completed may have meant to call."""
    helpful = {*summary.called, READ_RESULT_TOOL}
    completed = summary.run.status == "completed"
    return {
        (s.query if s.by_pattern else _folded(s.query), s.by_pattern): s
        for s in summary.searches
        if not s.prefetch and (not s.found or (completed and helpful.isdisjoint(s.found)))
    }


def _hinted(app: App, caller: Caller, query: str) -> str | None:
    """This searches by words alone, which needs no model and is enough to find a hint."""
    for tool, _ in app.search.find(caller, query, "bm25", _FOUND_SHOWN).tools:
        if _folded(query) in map(_folded, tool.hints):
            return tool.name
    return None


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _commonest(misses: dict[tuple[str, bool], Miss]) -> list[Miss]:
    return sorted(misses.values(), key=lambda miss: -miss.runs)[:MAX_ROWS]
