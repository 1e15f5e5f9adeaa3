"""Score a ranker on labelled queries."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, ValidationError

from toolcrib.errors import Invalid, explain

# The names that a search returns, best first. It raises Invalid for a query that it refuses.
Ranker = Callable[[str], Sequence[str]]

# Claude gets this many tools from a search, unless it asks for more.
DEPTH = 5
# With the runners-up, it learns the names of this many.
REACH = 25

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Labelled(BaseModel):
    query: _Text
    relevant: Annotated[
        list[_Text],
        BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
        Field(min_length=1),
    ]


class MissedQuery(Labelled):
    returned: list[str]
    error: str | None = None


class Score(BaseModel):
    """The rates are in percent."""

    hit_at_1: float
    hit_at_5: float
    hit_at_25: float
    recall_at_5: float
    misses: list[MissedQuery]


class Evaluation(BaseModel):
    queries: int
    modes: dict[str, Score]
    # Labels that name no tool that can be found.
    unknown_tools: list[str]


def read_queries(document: Any) -> list[Labelled]:
    """Take a list of rows, an object that holds one under `queries`, or a single row."""
    if isinstance(document, dict):
        document = document.get("queries", [document])
    if not isinstance(document, list) or not document:
        raise Invalid(
            'Give JSON Lines, JSON or YAML rows like {"query": "…", "relevant": ["tool"]}.'
        )
    queries = []
    for number, row in enumerate(document, 1):
        try:
            queries.append(Labelled.model_validate(row))
        except ValidationError as exc:
            raise Invalid(f"Row {number}: {explain(exc.errors())}.") from None
    return queries


def score(ranker: Ranker, queries: Sequence[Labelled]) -> Score:
    """A refused query counts as a miss, so that every ranker is scored on the same queries."""
    first, in_reach, recall, misses = 0, 0, 0.0, []
    for row in queries:
        try:
            reached, error = list(ranker(row.query))[:REACH], None
        except Invalid as exc:
            reached, error = [], str(exc)
        relevant, returned = set(row.relevant), reached[:DEPTH]
        in_reach += bool(relevant.intersection(reached))
        first += bool(relevant.intersection(returned[:1]))
        recall += len(relevant.intersection(returned)) / len(relevant)
        if relevant.isdisjoint(returned):
            misses.append(MissedQuery(**row.model_dump(), returned=returned, error=error))
    return Score(
        hit_at_1=round(100 * first / len(queries), 1),
        hit_at_5=round(100 * (len(queries) - len(misses)) / len(queries), 1),
        hit_at_25=round(100 * in_reach / len(queries), 1),
        recall_at_5=round(100 * recall / len(queries), 1),
        misses=misses,
    )
