"""What callers do to runs and threads. Each is one conditional write to the journal."""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress

from toolcrib import tracing
from toolcrib.access.caller import LOCAL, QUEUE_CALLER, SLACK_CALLER, Caller
from toolcrib.catalog.tool import Json
from toolcrib.claude.stream import check_model
from toolcrib.errors import Conflict, Forbidden, Invalid, NotFound, RateLimited
from toolcrib.ports import Blobs
from toolcrib.runs import entries as e
from toolcrib.runs.agents import Agents, narrowed
from toolcrib.runs.budgets import Budgets
from toolcrib.runs.conversation import Call
from toolcrib.runs.files import RunFiles
from toolcrib.runs.journal import Journal
from toolcrib.runs.models import Decision, Run, RunRequest
from toolcrib.runs.results import result_entry
from toolcrib.runs.run_settings import RunSettings
from toolcrib.runs.summaries import RunSummary
from toolcrib.runs.thread import Progress, Thread
from toolcrib.targets.result import ToolResult

MAX_QUEUED_RUNS = 100


class Runs:
    def __init__(
        self,
        journal: Journal,
        blobs: Blobs,
        budgets: Budgets,
        settings: RunSettings,
        agents: Agents,
        check: Callable[[Caller, RunRequest], None],
    ) -> None:
        self._journal = journal
        self._blobs = blobs
        self._budgets = budgets
        self._settings = settings
        self._agents = agents
        self._check = check

    def start(self, caller: Caller, request: RunRequest, call: Json | None = None) -> Run:
        """Accept a message, or a direct call. From here on the run's alarm sees it to its end."""
        key = request.idempotency_key
        run_id = _run_id(caller, key)
        request = request.model_copy(update={"user": caller.acting_for(request.user)})
        stored = e.Request.model_validate(request)
        accepted = e.Accepted(
            run=run_id,
            caller=caller,
            request=stored,
            settings=self._settings,
            call=call,
            process=self._journal.owners.own(),
            traceparent=tracing.new_root(),
        )
        if key and (earlier := self._repeated(accepted)):
            return earlier
        if call is None:
            settings = self._settings
            if request.agent:
                settings = settings.with_agent(self._agents.for_caller(request.agent, caller))
                accepted = accepted.model_copy(update={"settings": settings})
            check_model(settings.model)
            for file in request.attachments:
                file.check()
            self._check(narrowed(caller, settings.agent), request)
            self._budgets.check_tokens(caller, settings.agent, request.user)
        self._budgets.count_start(caller)

        thread_id = request.thread_id or f"thread_{secrets.token_hex(12)}"
        while True:
            found = self._journal.find(caller.id, thread_id) if request.thread_id else None
            thread = found or self._journal.new(caller.id, thread_id)
            if len(thread.queue) >= MAX_QUEUED_RUNS:
                raise RateLimited(f"This thread has {MAX_QUEUED_RUNS} runs that have not ended.", 5)
            for file in request.attachments:
                RunFiles(self._blobs, thread.id, run_id).put(file)
            _decline_superseded(thread, accepted)
            thread.add(accepted)
            try:
                self._journal.save(thread)
                return self._done(thread, thread.runs[run_id])
            except Conflict:
                if request.attachments:
                    self._journal.reload(thread.id)  # If there is no such thread, its files go.
                if earlier := self._repeated(accepted):
                    return earlier

    def has_started(self, caller: Caller, idempotency_key: str) -> bool:
        return self._journal.summaries.get(_run_id(caller, idempotency_key)) is not None

    def summary(self, caller: Caller, run_id: str, *, or_approver: bool = False) -> RunSummary:
        """Return it to its owner or an admin, and if asked, to an approver that it has needed."""
        if summary := self._journal.summaries.get(run_id):
            is_approver = or_approver and caller.name in (summary.approvers or ())
            if summary.owner == caller.id or caller.role == "admin" or is_approver:
                return summary
        raise NotFound(f"There is no run {run_id!r}.")

    def decide(self, caller: Caller, run_id: str, call_ids: list[str], decision: Decision) -> Run:
        """Decide all of these calls, or none if any of them is not waiting for approval."""

        def change(thread: Thread, run: Progress) -> None:
            calls = [_pending(thread, run, id, "approval") for id in dict.fromkeys(call_ids)]
            for call in calls:
                _check_decider(run, call, caller, decision)
            _decide(thread, calls, caller, decision)

        return self._change(caller, run_id, change, or_approver=True)

    def give_result(self, caller: Caller, run_id: str, call_id: str, result: ToolResult) -> Run:
        def change(thread: Thread, run: Progress) -> None:
            call = _pending(thread, run, call_id, "tool_result")
            thread.add(result_entry(self._blobs, thread, run, call, result))

        return self._change(caller, run_id, change)

    def signed_in(self, run_id: str, source: str) -> None:
        """Send the calls that wait for a sign-in to the source back to the gate."""

        def change(thread: Thread, run: Progress) -> None:
            for call in thread.pending(run):
                if call.source == source and call.expires_at > thread.clock():
                    thread.add(e.SignedIn(run=run.id, call_id=call.call_id))

        self._change(LOCAL, run_id, change)

    def cancel(self, caller: Caller, run_id: str) -> Run:
        def change(thread: Thread, run: Progress) -> None:
            error = f"Cancelled by {caller.name}."
            if tools := sorted({call.tool for call in thread.under_way(run)}):
                error += f" Still under way at the time, and not stopped: {', '.join(tools)}."
            thread.add(e.Ended(run=run.id, status="cancelled", error=error))

        try:
            return self._change(caller, run_id, change)
        except Conflict:
            return self.summary(caller, run_id).run  # It has ended already.

    def delete_thread(self, thread: Thread) -> None:
        if thread.queue or thread.head.leased_until > thread.clock():
            raise Conflict("A run of this thread is still at work. Cancel it, or let it end.")
        thread.head.deleted = True
        self._journal.save(thread)
        self._journal.erase(thread)

    def expire_thread(self, id: str) -> None:
        """Delete a thread whose time is up, or finish erasing one that was deleted."""
        thread = self._journal.load(id, even_deleted=True)
        if thread and thread.head.deleted:
            self._journal.erase(thread)
        elif thread and thread.head.alarm and thread.head.alarm[1] <= thread.clock():
            with suppress(Conflict):  # A new message came just in time.
                self.delete_thread(thread)

    def _repeated(self, accepted: e.Accepted) -> Run | None:
        """Return the run that an earlier request with the same idempotency key began."""
        if summary := self._journal.summaries.get(accepted.run):
            page = summary.first_page
            for _, earlier in self._journal.messages(summary.thread, page, page + 1):
                if not earlier.asks_the_same(accepted):
                    raise Invalid("This idempotency key has been used with another body.")
                return summary.run
        return None

    def _change(
        self,
        caller: Caller,
        run_id: str,
        change: Callable[[Thread, Progress], None],
        *,
        or_approver: bool = False,
    ) -> Run:
        summary = self.summary(caller, run_id, or_approver=or_approver)
        while True:
            thread = self._journal.reload(summary.thread)
            run = thread.runs.get(run_id) if thread else None
            if thread is None or run is None or run.ended:
                ended = self.summary(caller, run_id, or_approver=or_approver).run
                why = f" {ended.error}" if ended.error else ""
                raise Conflict(f"The run {run_id} has ended as {ended.status}.{why}")
            change(thread, run)
            with suppress(Conflict):
                self._journal.save(thread)
                break
        if run.ended:
            self._journal.wake(thread)
        return self._done(thread, run)

    def _done(self, thread: Thread, run: Progress) -> Run:
        view = thread.view(run)
        self._journal.keep(thread)
        return view


def _run_id(caller: Caller, key: str | None) -> str:
    seed = f"{caller.id}/{key}".encode() if key else secrets.token_bytes(16)
    prefix = "job" if caller.name == QUEUE_CALLER else "run"
    return f"{prefix}_{hashlib.sha256(seed).hexdigest()[:32]}"


def _pending(thread: Thread, run: Progress, call_id: str, kind: str) -> Call:
    call = thread.conversation.calls.get(call_id)
    if call is None or call.run != run.id:
        raise NotFound(f"The run has no pending call {call_id!r}.")
    if call.held is None:
        raise Conflict(f"The call {call_id} is not waiting. It has been answered already.")
    if call.held.kind != kind:
        raise Conflict(f"The call {call_id} waits for {call.held.kind!r}, not {kind!r}.")
    if call.held.expires_at <= thread.clock():
        raise Conflict(f"The call {call_id} has expired.")
    return call


def _check_decider(run: Progress, call: Call, by: Caller, decision: Decision) -> None:
    """An agent's approvers alone approve its destructive calls, and they decide on no others."""
    approvers = run.approvers_of(call.held) if call.held else None
    # Slack has signed for its user. Any other caller could name whom it likes.
    who = decision.user if by.name == SLACK_CALLER else by.name
    if approvers is not None and who in approvers:
        return
    if approvers is not None and decision.approve:
        raise Forbidden(
            f"The call {call.id} is destructive, so one of the agent's approvers, other than "
            f"whoever asked, must approve it: {', '.join(approvers) or 'there is none'}."
        )
    if by.id != run.caller.id and by.role != "admin":
        raise Forbidden(f"The call {call.id} is for {run.caller.name} to decide.")


def _decide(thread: Thread, calls: list[Call], by: Caller, decision: Decision) -> None:
    # This is built first, because a call that has been decided no longer has its route.
    allowed = [_allowed(calls, by, decision)] if decision.allow_tool else []
    fields = decision.model_dump(include={"approve", "user", "reason"})
    why = f" The reason given: {decision.reason}" if decision.reason else ""
    for call in calls:
        thread.add(e.Decided(run=call.run, call_id=call.id, by=by.name, **fields))
        if not decision.approve:
            thread.add(call.refuse(f"The call was declined, so it was not made.{why}"))
    thread.add(*allowed)


def _allowed(calls: list[Call], by: Caller, decision: Decision) -> e.Allowed:
    for call in calls:
        if decision.approve and call.held and call.tool == decision.allow_tool:
            route, user = call.held.route, decision.user
            return e.Allowed(run=call.run, tool=call.tool, route=route, by=by.name, user=user)
    raise Invalid("allow_tool must be the tool of a call that this decision approves.")


def _decline_superseded(thread: Thread, new: e.Accepted) -> None:
    """Cancel a waiting run whose user has sent another message in place of an answer."""
    run = thread.queue[0] if thread.queue else None
    user = new.request.user
    if run is None or not thread.pending(run) or run.request.user != user:
        return
    calls = [c for c in thread.conversation.open_calls if c.held and c.held.kind == "approval"]
    no = Decision(approve=False, user=user, reason="The user sent another message instead.")
    _decide(thread, calls, new.caller, no)
    thread.add(e.Ended(run=run.id, status="cancelled", error="Declined by a later message."))
