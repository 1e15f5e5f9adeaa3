"""So that a call which the caller runs is run once, however many processes follow its run."""

from contextlib import suppress

from pydantic import BaseModel, ConfigDict

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.errors import Conflict
from toolcrib.operations import operation
from toolcrib.ports import ABSENT, Put
from toolcrib.runs.models import Label


class ClaimRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    call_id: Label


class Claim(BaseModel):
    granted: bool


@operation("POST", "/v1/runs/{id}/claims", "agent")
def claim_call(app: App, caller: Caller, id: str, body: ClaimRequest) -> Claim:
    """Ask before running a call that waits for its `tool_result`. Only the first is granted."""
    for call in app.runs.summary(caller, id).run.pending:
        if (call.call_id, call.kind) == (body.call_id, "tool_result"):
            # Kept a day longer than the call, in case two clocks differ.
            claim = Put(f"claims/{id}", call.call_id, b"", ABSENT, call.expires_at + 86_400)
            with suppress(Conflict):
                app.backend.store.write([claim])
                return Claim(granted=call.expires_at > app.clock())
    return Claim(granted=False)
