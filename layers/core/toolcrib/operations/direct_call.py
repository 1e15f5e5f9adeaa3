"""Calling one tool, or running one script, with no model."""

import secrets
import time
from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.audit.trail import MAX_TOOL_CHARS
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json, Tool
from toolcrib.catalog.values import check_value
from toolcrib.errors import NotFound
from toolcrib.operations import MAX_BODY_BYTES, operation
from toolcrib.operations.arrival import left_of
from toolcrib.operations.runs import settle
from toolcrib.runs.conversation import DIRECT_SCRIPT_ID
from toolcrib.runs.models import MAX_WAIT_S, Label, Run, RunRequest
from toolcrib.runs.results import for_caller
from toolcrib.scripts.script import MAX_CODE_CHARS, RUN_SCRIPT
from toolcrib.targets.connections.models import Holder
from toolcrib.targets.result import CallContext, ToolResult

# A read-only tool with a longer timeout than the default needs a worker.
_QUICK_S = Tool.model_fields["timeout_seconds"].default


class CallRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    input: Json = {}
    user: Label | None = None


class ScriptRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str = Field(max_length=MAX_CODE_CHARS)
    user: Label | None = None


class CallReply(ToolResult):
    # Only a call that went through the journal has a run.
    run_id: str | None = None


@operation("POST", "/v1/tools/{name}/call", "agent")
def call_tool(
    app: App, caller: Caller, name: str, body: CallRequest, idempotency_key: str | None = None
) -> CallReply:
    """Call a tool. One that must wait for approval gives an error result that names its run."""
    from toolcrib.targets import gate

    record = partial(app.audit.add, caller, user=body.user, tool=name[:MAX_TOOL_CHARS])

    def record_refusal() -> None:
        app.budgets.count_start(caller)  # Or refused calls could fill the audit trail.
        record(outcome="refused")

    try:
        tool = gate.find(app.catalog, name, caller)
    except NotFound:
        record_refusal()
        raise
    if tool.target is None:
        record_refusal()
        return CallReply(content=f"{name} has no target: its caller runs it.", is_error=True)
    wait_s = MAX_WAIT_S
    if tool.read_only and tool.timeout_seconds <= _QUICK_S:
        # A quick read that needs nobody's approval is safe to repeat, so it needs no journal.
        holder = Holder(caller=caller.id, user=body.user)
        is_connected = partial(app.connections.is_connected, holder)
        match gate.decide(tool, body.input, user=body.user, is_connected=is_connected):
            case gate.Allow(arguments=arguments, rule=rule):
                app.budgets.count_start(caller)
                context = CallContext(secrets.token_hex(16), body.user, caller.id)
                reply = _read(app, tool, arguments, context)
                # If this fails the caller gets no result, so nothing is read without a record.
                outcome = "succeeded" if reply and not reply.is_error else "failed"
                record(write=False, rule=rule, outcome=outcome)
                if reply:
                    return reply
                wait_s = 0  # The request's time is used up, so a worker makes the call again.
            case gate.Refuse(reason):
                record_refusal()
                return CallReply(content=reason, is_error=True)
    check_value(body.input, "The input", MAX_BODY_BYTES)  # It is journaled before it is judged.
    request = RunRequest(message=name, user=body.user, idempotency_key=idempotency_key or None)
    call = {"type": "tool_use", "id": "call", "name": name, "input": body.input}
    return reply_of(settle(app, caller, app.runs.start(caller, request, call), wait_s))


@operation("POST", "/v1/scripts", "agent")
def run_script(
    app: App, caller: Caller, body: ScriptRequest, idempotency_key: str | None = None
) -> CallReply:
    """Run a script as Claude would. It answers like a call of one tool."""
    name = RUN_SCRIPT.name
    request = RunRequest(message=name, user=body.user, idempotency_key=idempotency_key or None)
    call = {"type": "tool_use", "id": DIRECT_SCRIPT_ID, "name": name, "input": {"code": body.code}}
    return reply_of(settle(app, caller, app.runs.start(caller, request, call), MAX_WAIT_S))


def reply_of(run: Run) -> CallReply:
    """Say what has become of a direct call's run. Every way in uses these words."""
    if run.result:
        return CallReply(**dict(run.result), run_id=run.id)
    if run.ended:
        why = f"The run {run.id} ended without a result. {run.error or ''}".strip()
    elif sign_in := next((call for call in run.pending if call.kind == "sign_in"), None):
        why = (
            f"The call waits for its user to sign in to {sign_in.source} at {sign_in.url} and hand "
            f"in the code from there. It then goes on as run {run.id}. Do not send it again."
        )
    elif run.pending and run.pending[0].call_id.startswith(DIRECT_SCRIPT_ID):
        why = (
            f"The script waits for a person to answer {len(run.pending):,} of its calls, as run "
            f"{run.id}. It then goes on by itself. Do not send it again."
        )
    elif run.pending:
        why = (
            f"The call has not been made: it waits for a person's approval as run {run.id}, with "
            f'call_id "{run.pending[0].call_id}". Do not send it again.'
        )
    else:
        why = f"The call is still under way as run {run.id}. Do not send it again."
    return CallReply(content=why, is_error=True, run_id=run.id)


def _read(app: App, tool: Tool, arguments: Json, context: CallContext) -> CallReply | None:
    """Make the call, or return None if it needs more time than the request has."""
    # Only a deployed request has a time limit, which is the gateway's.
    left_s = max(left_of(MAX_WAIT_S), 0.1)
    is_cut = app.is_behind_gateway and tool.timeout_seconds > left_s
    if is_cut:
        tool = tool.model_copy(update={"timeout_seconds": left_s})
    deadline = time.monotonic() + tool.timeout_seconds
    result = app.targets.call(tool, arguments, context)
    if is_cut and result.is_error and time.monotonic() >= deadline:
        return None
    return CallReply(**dict(for_caller(result)))
