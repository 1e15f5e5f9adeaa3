"""The audit records that are saved in one transaction with a thread's new entries."""

from toolcrib.audit.trail import MAX_TOOL_CHARS, Record, Trail
from toolcrib.ports import Write
from toolcrib.runs.call_log import Logged
from toolcrib.runs.thread import Progress, Thread


def audit_writes(trail: Trail, thread: Thread, run: Progress) -> list[Write]:
    writes, new_page = [], thread.head.length
    unsaved = (entry for entry in thread.unsaved if entry.run == run.id)
    for page in sorted(run.call_log.changed(unsaved, new_page)):
        at, calls = run.call_log.rows[page]
        records = [_record(thread, run, logged, at) for logged in calls]
        # A call that 0.1.0 began has no row until its result comes.
        is_new = page == new_page or run.accepted.settings is None
        writes += trail.writes(f"{thread.id}/{run.id}/{page}", records, is_new=is_new)
    return writes


def _record(thread: Thread, run: Progress, logged: Logged, at: float) -> Record:
    call, decision = logged.call, logged.decision
    return Record(
        at=at,
        caller=run.caller.name,
        caller_id=run.caller.id,
        user=run.request.user,
        agent=run.request.agent,
        tool=call.tool[:MAX_TOOL_CHARS],
        write=logged.is_write,
        arguments=call.input if logged.is_write else None,
        outcome=logged.outcome,
        rule=logged.rule,
        decided_by=decision.by if decision else None,
        decided_by_user=decision.user if decision else None,
        reason=getattr(decision, "reason", None),
        run_id=run.id,
        thread_id=thread.head.thread_id,
        call_id=call.id,
    )
