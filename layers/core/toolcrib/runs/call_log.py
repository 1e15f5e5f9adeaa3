"""What the audit trail says of a run's calls, folded from the journal like all else.

A call gets its record from the first entry that starts it, hands it to the caller or ends it
unmade. The records that one page of the journal opens share a row, which is saved with that page.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from toolcrib.audit.trail import Outcome
from toolcrib.catalog.tool import READ_RESULT_TOOL, RUN_SCRIPT_TOOL, SEARCH_TOOL
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import Call
from toolcrib.targets.gate import ALLOWED_FOR_RUN

_OWN_TOOLS = (SEARCH_TOOL, READ_RESULT_TOOL, RUN_SCRIPT_TOOL)


@dataclass
class Logged:
    call: Call
    was_held: bool = False
    # The decision on this call, or the one that allowed its tool for the run.
    decision: e.Decided | e.Allowed | None = None
    rule: str | None = None
    # The page that opened its record, and the outcome if that was also its end.
    page: int | None = None
    unmade: Outcome | None = None

    @property
    def outcome(self) -> Outcome:
        if self.unmade:
            return self.unmade
        if self.call.result is None or self.call.is_in_doubt:
            return "unknown"
        return "failed" if self.call.result.is_error else "succeeded"

    @property
    def is_write(self) -> bool | None:
        return not self.call.read_only if self.was_held or self.call.was_begun else None


@dataclass
class CallLog:
    calls: dict[str, Logged] = field(default_factory=dict)
    # By page: when its first record was opened, and its calls.
    rows: dict[int, tuple[float, list[Logged]]] = field(default_factory=dict)
    allowed: dict[str, e.Allowed] = field(default_factory=dict)

    def apply(self, entry: e.Entry, call: Call | None, calls: Iterable[Call], page: int) -> None:
        """`call` is the one that the entry is about, and `calls` are all of the run's."""
        match entry:
            case e.Allowed():
                self.allowed[entry.tool] = entry
            case e.Decided() if call:
                self._logged(call).decision = entry
            case e.Started() | e.Held(kind="tool_result") if call:
                logged = self._logged(call)
                if logged.page is None:
                    logged.rule = entry.rule
                    if entry.rule == ALLOWED_FOR_RUN:
                        logged.decision = self.allowed.get(call.tool)
                    self._open(logged, entry.at, page)
            case e.Held() if call:
                self._logged(call).was_held = True
            case e.Result() if call:
                self._end_unmade(call, None, entry.at, page)
            case e.Ended():
                for each in calls:
                    self._end_unmade(each, "cancelled", entry.at, page)

    def changed(self, unsaved: Iterable[e.Entry], page: int) -> set[int]:
        """Return the rows that the page being saved opens, or gives an outcome.

        A lost result changes nothing, so that a thousand expiring calls need not all be rewritten.
        """
        results = (self.calls.get(each.call_id) for each in unsaved if isinstance(each, e.Result))
        known = (each for each in results if each and not (each.unmade or each.call.is_in_doubt))
        return {page, *(each.page for each in known if each.page is not None)} & self.rows.keys()

    def _end_unmade(self, call: Call, outcome: Outcome | None, at: float, page: int) -> None:
        if call.tool in _OWN_TOOLS and call.id not in self.calls:
            return
        logged = self._logged(call)
        if logged.page is not None:
            return
        if isinstance(logged.decision, e.Decided) and not logged.decision.approve:
            outcome = "declined"
        logged.unmade = outcome or ("expired" if call.held else "refused")
        self._open(logged, at, page)

    def _logged(self, call: Call) -> Logged:
        return self.calls.setdefault(call.id, Logged(call))

    def _open(self, logged: Logged, at: float, page: int) -> None:
        logged.page = page
        self.rows.setdefault(page, (at, []))[1].append(logged)
