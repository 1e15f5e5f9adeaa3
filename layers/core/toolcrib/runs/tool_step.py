"""The steps of a run that answer Claude's calls. A call that is not safe to repeat never is."""

from collections.abc import Callable
from functools import cache, partial

from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.target import is_personal
from toolcrib.catalog.tool import READ_RESULT_TOOL, RUN_SCRIPT_TOOL, SEARCH_TOOL, Tool
from toolcrib.claude.prompt import READ_RESULT
from toolcrib.errors import Invalid, NotFound, RateLimited
from toolcrib.ports import Blobs
from toolcrib.runs import entries as e
from toolcrib.runs.budgets import Budgets
from toolcrib.runs.conversation import DIRECT_SCRIPT_ID, Call
from toolcrib.runs.discovery import Discovery
from toolcrib.runs.lease import Lease, Next
from toolcrib.runs.results import Fitted, LongResults, result_entry, room_in
from toolcrib.runs.script_step import ScriptStep
from toolcrib.runs.sign_in_waits import SignInWaits
from toolcrib.runs.thread import Progress
from toolcrib.targets import gate
from toolcrib.targets.connections.models import Service
from toolcrib.targets.result import CallContext
from toolcrib.targets.targets import Targets

MAX_PARALLEL_CALLS = 16
MAX_STARTS = 3
# Time to record a call's outcome after its own timeout.
_MARGIN_S = 5


class ToolStep:
    def __init__(
        self,
        catalog: Catalog,
        discovery: Discovery,
        targets: Targets,
        blobs: Blobs,
        scripts: ScriptStep,
        budgets: Budgets,
        sign_in_waits: SignInWaits,
    ) -> None:
        self._sign_in_waits = sign_in_waits
        self._catalog = catalog
        self._discovery = discovery
        self._targets = targets
        self._blobs = blobs
        self._scripts = scripts
        self._budgets = budgets

    def take(self, lease: Lease, run: Progress) -> Next:
        """Answer those of the open calls that can be answered now."""
        calls, now = lease.thread.conversation.open_calls, lease.thread.clock()
        if expired := [call for call in calls if call.held and call.held.expires_at <= now]:
            lease.add(*map(_expire, expired))
            lease.save()  # Before anything builds on it, because a caller's answer may yet win.
            return Next.CONTINUE
        if script := next((call for call in calls if _is_script(lease, run, call)), None):
            return self._scripts.take(lease, run, script)
        allowed: list[tuple[Call, gate.Allow]] = []
        held, sign_ins = [], []
        is_connected = cache(partial(self._sign_in_waits.is_connected, run))
        unheld = (call for call in calls if not call.held)
        for call in sorted(unheld, key=lambda call: call.id in lease.put_off):
            if len(allowed) == MAX_PARALLEL_CALLS:
                break
            match self._judge(lease, run, call, is_connected):
                case gate.Allow() as allow:
                    allowed.append((call, allow))
                case gate.Hold(kind="sign_in") as hold:
                    sign_ins.append((_held(run, call, hold, now), hold.tool))
                case gate.Hold() as hold:
                    held.append(_held(run, call, hold, now))
                case gate.Refuse(reason):
                    lease.add(call.abandon() if call.starts else call.refuse(reason))
                case result:
                    lease.add(result)
        if allowed:
            lease.put_off.update(entry.call_id for entry in held)
            lease.put_off.update(entry.call_id for entry, _ in sign_ins)
            return self._make(lease, run, allowed)
        # Calls are held last, so that a wait begins when nothing else is left to do.
        lease.add(*held)
        if sign_ins:
            self._sign_in_waits.hold(lease, run, sign_ins)
        return Next.CONTINUE

    def _judge(
        self, lease: Lease, run: Progress, call: Call, is_connected: Callable[[Service], bool]
    ) -> gate.Allow | gate.Hold | gate.Refuse | e.Result:
        """Answer a call of one of toolcrib's own tools, and take any other to the gate."""
        try:
            if call.tool == SEARCH_TOOL and not call.script:
                conversation, tokens = lease.thread.conversation, run.settings.segment_tokens
                return self._discovery.search(run.caller, call, conversation, tokens)
            if call.tool == READ_RESULT_TOOL:
                return self._read(lease, run, call)
            tool = gate.find(self._catalog, call.tool, run.caller)
        except (Invalid, NotFound) as exc:
            return gate.Refuse(str(exc))
        attended = run.request.on_approval == "wait"
        verdict = gate.decide(
            tool,
            call.input,
            approved_route=call.approved_route,
            allowed_route=run.allowed_routes.get(call.tool),
            rules=run.agent.rules if run.agent else (),
            rules_route=run.agent.routes.get(call.tool) if run.agent else None,
            attended=attended,
            user=run.request.user,
            is_connected=is_connected,
        )
        if call.starts and not (isinstance(verdict, gate.Allow) and _may_start_again(call, tool)):
            return call.abandon()
        return verdict

    def _read(self, lease: Lease, run: Progress, call: Call) -> e.Result:
        arguments = checked_arguments(READ_RESULT, call.input)
        long_results = LongResults(self._blobs, lease.thread.results_folder)
        if not call.script:
            room = room_in(lease.thread.conversation, run.settings.segment_tokens)
            return long_results.read(arguments, room).entry(call)
        if long_results.whole(arguments["id"]) is None:
            raise NotFound("No stored result has that id.")
        return Fitted("(a stored result)", stored=[arguments["id"]]).entry(call)

    def _make(self, lease: Lease, run: Progress, batch: list[tuple[Call, gate.Allow]]) -> Next:
        if not _has_time(lease, [allow.tool for _, allow in batch]):
            return Next.HAND_OVER
        if run.accepted.call and run.script_calls:
            batch = batch[: self._count_starts(lease, run, len(batch))]
            if not batch:
                return Next.CONTINUE
        for call, allow in batch:
            flags = {"repeatable": _repeatable(allow.tool), "read_only": allow.tool.read_only}
            as_user = run.request.user if is_personal(allow.tool.auth) else None
            lease.add(
                e.Started(run=run.id, call_id=call.id, as_user=as_user, rule=allow.rule, **flags)
            )
        lease.save()
        if lease.is_over(run.id):
            return Next.CONTINUE
        under_way = {}
        for call, allow in batch:
            context = CallContext(f"{run.id}-{call.id}", run.request.user, run.caller.id, call.id)
            work = partial(self._targets.call, allow.tool, allow.arguments, context)
            under_way[lease.spawn(work)] = call
        # This goes on after a cancel, because the calls' outcomes belong in the journal.
        for future in lease.completed(list(under_way)):
            call = under_way.pop(future)
            lease.add(result_entry(self._blobs, lease.thread, run, call, future.result()))
        return Next.HAND_OVER if under_way else Next.CONTINUE

    def _count_starts(self, lease: Lease, run: Progress, wanted: int) -> int:
        """Count the calls of a script with no model as direct calls, and say how many may start.

        If none may, the run is paused. Refusing them would leave a bulk change half made.
        """
        for counted in range(wanted):
            try:
                self._budgets.count_start(run.caller)
            except RateLimited as exc:
                if not counted:
                    cause = f"{exc} (The script waits.)"
                    lease.add(e.Retry(run=run.id, cause=cause, remedy="pause"))
                    lease.pause(exc.retry_after_s)
                return counted
        return wanted


def _is_script(lease: Lease, run: Progress, call: Call) -> bool:
    if call.tool != RUN_SCRIPT_TOOL or call.script:
        return False
    return (
        call.id == DIRECT_SCRIPT_ID if run.accepted.call else lease.thread.conversation.has_scripts
    )


def _has_time(lease: Lease, tools: list[Tool]) -> bool:
    return lease.has_time(max(tool.timeout_seconds for tool in tools) + _MARGIN_S)


def _held(run: Progress, call: Call, hold: gate.Hold, now: float) -> e.Held:
    return e.Held(
        run=run.id,
        call_id=call.id,
        kind=hold.kind,
        destructive=hold.tool.destructive,
        read_only=hold.tool.read_only,
        expires_at=now + run.settings.approval_seconds,
        route=gate.route_of(hold.tool),
        rule=hold.rule,
    )


def _expire(call: Call) -> e.Result:
    if call.held and call.held.kind == "approval":
        return call.refuse("Nobody approved the call in time, so it was not made.")
    if call.held and call.held.kind == "sign_in":
        return call.refuse("The user did not sign in in time, so the call was not made.")
    return call.abandon()


def _may_start_again(call: Call, tool: Tool) -> bool:
    """Judge a call that an earlier worker started, and of which it left no result."""
    is_safe = _repeatable(tool) and all(start.repeatable for start in call.starts)
    return is_safe and len(call.starts) < MAX_STARTS


def _repeatable(tool: Tool) -> bool:
    return tool.read_only or tool.idempotent
