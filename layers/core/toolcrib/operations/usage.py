"""What runs have cost."""

import re
from datetime import date

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.errors import Invalid
from toolcrib.operations import operation
from toolcrib.operations.audit import check_period, seconds_of
from toolcrib.runs.ledger import LABELS, Total, day_of, grouped

# With the longest labels, this many are still under Lambda's limit for a reply.
_ROWS_A_PAGE = 2000
_DEFAULT_DAYS = 30


class UsagePage(BaseModel):
    totals: list[Total]
    # A group may go on in the next page, so add the pages up.
    next_cursor: str | None


@operation("GET", "/v1/usage", "admin")
def get_usage(
    app: App,
    caller: Caller,
    by: str = "day",
    since: str | None = None,
    until: str | None = None,
    cursor: str | None = None,
) -> UsagePage:
    """Add up runs and tokens by any of day, agent, caller, user and model."""
    labels = by.split(",")
    if not set(labels) <= set(LABELS):
        raise Invalid(f"`by` takes one or more of {', '.join(LABELS)}, joined by commas.")
    if cursor and not re.fullmatch(r"[0-9-]{10}/[0-9a-f/]{32,36}", cursor):
        raise Invalid("The cursor is not one that this route gave out.")
    before = _day("until", until) if until else None
    first = _day("since", since) if since else day_of(app.clock() - (_DEFAULT_DAYS - 1) * 86_400)
    check_period(seconds_of("since", first), seconds_of("until", before))
    rows = app.ledger.scan(max(first, cursor or ""), before, _ROWS_A_PAGE)
    next_cursor = rows[-1].key if len(rows) == _ROWS_A_PAGE else None
    return UsagePage(totals=grouped((row.value for row in rows), labels), next_cursor=next_cursor)


def _day(name: str, text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise Invalid(f"`{name}` must be a date such as 2027-01-31.") from None
