"""Reading the audit trail. No operation changes it."""

from datetime import UTC, datetime

from pydantic import BaseModel, TypeAdapter, ValidationError

from toolcrib.access.caller import Caller
from toolcrib.audit.trail import Filter, Kind, Record
from toolcrib.bootstrap import App
from toolcrib.errors import Invalid
from toolcrib.operations import operation, page

_RECORDS_A_PAGE = 100
_DATETIME = TypeAdapter(datetime)


class AuditPage(BaseModel):
    records: list[Record]
    # A page may be short or empty and still have a next one.
    next_cursor: str | None


@operation("GET", "/v1/audit", "admin")
def list_audit(
    app: App,
    admin: Caller,
    user: str | None = None,
    caller: str | None = None,
    tool: str | None = None,
    kind: Kind | None = None,
    writes: bool = False,
    since: str | None = None,
    until: str | None = None,
    cursor: str | None = None,
) -> AuditPage:
    """List tool calls and admins' changes, newest first."""
    times = seconds_of("since", since), seconds_of("until", until)
    check_period(*times)
    found = app.audit.find(Filter(user, caller, tool, kind, writes, *times), cursor)
    records, next_cursor = page(((record.id, record) for record in found), _RECORDS_A_PAGE)
    return AuditPage(records=records, next_cursor=next_cursor or found.cursor)


def check_period(start: float | None, end: float | None) -> None:
    """Refuse a period with no time in it, whose empty reply would say that nothing happened."""
    if start is not None and end is not None and end <= start:
        since = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S} UTC"
        raise Invalid(f"`until` is exclusive, and must be later than `since`, which is {since}.")


def seconds_of(name: str, time: str | None) -> float | None:
    """Read a date, a time or Unix seconds. Without a zone, it is UTC."""
    if time is None:
        return None
    try:
        moment = _DATETIME.validate_python(time)
    except ValidationError:
        raise Invalid(
            f"`{name}` must be a date such as 2027-01-31, an ISO 8601 time, or Unix seconds."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
