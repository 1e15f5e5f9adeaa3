"""The steps of a run that answer Claude's calls. A call that is not safe to repeat never is."""

import hashlib
from dataclasses import dataclass
from functools import partial

from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL, Json, Tool
from toolcrib.claude.prompt import READ_RESULT
from toolcrib.errors import Invalid, NotFound
from toolcrib.ports import Blobs
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import Call
from toolcrib.runs.discovery import Discovery
from toolcrib.runs.lease import Lease
from toolcrib.runs.results import MAX_DIRECT_BYTES, LongResults, fit
from toolcrib.runs.thread import Progress
from toolcrib.settings import Settings
from toolcrib.targets.result import CallContext
from toolcrib.targets.targets import Targets

MAX_PARALLEL_CALLS = 16
MAX_STARTS = 3
# Time to record a call's outcome after its own timeout.
_MARGIN_S = 5


@dataclass(frozen=True)
class _Ready:
    call: Call
    tool: Tool
    arguments: Json


class ToolStep:
    def __init__(
        self,
        catalog: Catalog,
        discovery: Discovery,
        targets: Targets,
        blobs: Blobs,
        settings: Settings,
    ) -> None:
        self._catalog = catalog
        self._discovery = discovery
        self._targets = targets
        self._blobs = blobs
        self._settings = settings

    def step(self, lease: Lease, run: Progress) -> bool:
        """Answer the open calls that can be. False means that a worker has to."""
        calls, now = lease.thread.conversation.open_calls, lease.thread.clock()
        if expired := [call for call in calls if call.held and call.held.expires_at <= now]:
            lease.add(*map(_expire, expired))
            lease.save()  # Before anything builds on it, because a caller's answer may yet win.
            return True
        ready, held = [], []
        for call in (call for call in calls if not call.held):
            try:
                plan = self._plan(lease, run, call)
            except (Invalid, NotFound) as exc:
                plan = call.refuse(str(exc))
            if isinstance(plan, _Ready):
                ready.append(plan)
            elif isinstance(plan, e.Held):
                held.append(plan)
            else:
                lease.add(plan)
        if ready:
            return self._run(lease, run, ready[:MAX_PARALLEL_CALLS])
        # Last, so that a wait begins when nothing else is left to do.
        lease.add(*held)
        return True

    def _plan(self, lease: Lease, run: Progress, call: Call) -> e.Result | e.Held | _Ready:
        caller, now = run.accepted.caller, lease.thread.clock()
        if call.starts:
            return self._plan_again(run, call)
        if call.tool == SEARCH_TOOL:
            return self._discovery.search(caller, call, lease.thread.conversation)
        if call.tool == READ_RESULT_TOOL:
            arguments = checked_arguments(READ_RESULT, call.input)
            return call.answer(self._long_results(lease).read(arguments))

        ready = self._check(run, call)
        tool = ready.tool
        needs_approval = tool.requires_approval and not call.approved_route
        if needs_approval and run.accepted.request.on_approval == "decline":
            return call.refuse("The call was declined: it needs approval, and nobody attends.")
        if not needs_approval and tool.target:
            return ready
        return e.Held(
            run=run.id,
            call_id=call.id,
            kind="approval" if needs_approval else "tool_result",
            destructive=tool.destructive,
            expires_at=now + self._settings.approval_seconds,
            route=_route(tool),
        )

    def _plan_again(self, run: Progress, call: Call) -> e.Result | _Ready:
        """An earlier worker started this call and left no result."""
        try:
            ready = self._check(run, call)
        except (Invalid, NotFound):
            return call.abandon()
        tool = ready.tool
        allowed = tool.target and (call.approved_route or not tool.requires_approval)
        safe = _repeatable(tool) and all(start.repeatable for start in call.starts)
        return ready if allowed and safe and len(call.starts) < MAX_STARTS else call.abandon()

    def _check(self, run: Progress, call: Call) -> _Ready:
        """Check the call against today's catalog, whatever Claude was shown."""
        tool = self._catalog.get(call.tool, run.accepted.caller)
        if not tool.callable:
            raise NotFound(f"There is no tool named {call.tool!r}.")
        if call.approved_route not in (None, _route(tool)):
            raise Invalid("The tool has changed since approval was asked for. It was not called.")
        return _Ready(call, tool, checked_arguments(tool, call.input))

    def _run(self, lease: Lease, run: Progress, batch: list[_Ready]) -> bool:
        if lease.inline:
            if lease.left_s < 1 or not all(ready.tool.read_only for ready in batch):
                return False
        elif not lease.has_time(max(ready.tool.timeout_seconds for ready in batch) + _MARGIN_S):
            return False
        for ready in batch:
            start = e.Started(run=run.id, call_id=ready.call.id, repeatable=_repeatable(ready.tool))
            lease.add(start)
        lease.save()
        if lease.is_over(run.id):
            return True

        futures, user = {}, run.accepted.request.user
        for ready in batch:
            context = CallContext(f"{run.id}-{ready.call.id}", user, run.accepted.caller.name)
            work = partial(self._targets.call, ready.tool, ready.arguments, context)
            futures[lease.spawn(work)] = ready.call
        # Even after a cancel: the calls are under way, and their outcomes belong in the journal.
        for future in lease.completed(list(futures)):
            if run.accepted.call:
                result = fit(future.result(), MAX_DIRECT_BYTES)
            else:
                result = self._long_results(lease).fit(future.result())
            lease.add(futures.pop(future).answer(result))
        return not futures

    def _long_results(self, lease: Lease) -> LongResults:
        return LongResults(self._blobs, lease.thread.id, self._settings.segment_tokens)


def _expire(call: Call) -> e.Result:
    if call.held and call.held.kind == "approval":
        return call.refuse("Nobody approved the call in time, so it was not made.")
    return call.abandon()


def _repeatable(tool: Tool) -> bool:
    return tool.read_only or tool.idempotent


def _route(tool: Tool) -> str:
    route = tool.model_dump_json(include={"target", "auth", "original", "destructive"})
    return hashlib.sha256(route.encode()).hexdigest()[:32]
