"""The audit trail and usage under the functions' own roles, and spans from their layer."""

import json
import os
import subprocess

import pytest

from tests.audit_load import week_of_writes
from tests.aws.stack import ROOT, reachable
from tests.aws.test_handlers import SEARCH, sample
from tests.standin import call, say
from tests.unit.runs.test_tracing import Collector


def test_a_write_a_change_and_their_cost_are_recorded(stack, claude, echo, deployed_app):
    pay = echo.tool("audited_pay", properties={"n": {}}, defer_loading=False)
    pay["target"]["url"] = reachable(pay["target"]["url"])
    stack.api("PUT", "v1/tools/audited_pay", pay)
    claude.script(call("audited_pay", {"n": 1}), say("Paid."))
    message = {"message": "Hello.", "user": "auditee", "thread_id": "audited"}
    run = stack.finished(stack.api("POST", "v1/runs", message)["id"])
    decision = {"call_id": run["pending"][0]["call_id"], "approve": True, "user": "grace"}
    stack.api("POST", f"v1/runs/{run['id']}/approvals", decision)
    run = stack.finished(run["id"])
    stack.api("DELETE", "v1/threads/audited")
    stack.api("DELETE", "v1/tools/audited_pay")

    [write] = json.loads(stack.cli("audit", "--user", "auditee", "--json"))["records"]
    changes = stack.api("GET", "v1/audit?kind=change&tool=audited_pay")["records"]
    totals = {total["user"]: total for total in stack.api("GET", "v1/usage?by=user")["totals"]}

    assert (write["arguments"], write["outcome"]) == ({"n": 1}, "succeeded")
    assert write["decided_by_user"] == "grace"
    assert [change["action"] for change in changes] == ["delete_tool", "put_tool"]
    assert (totals["auditee"]["runs"], totals["auditee"]["usage"]) == (1, run["usage"])

    # An emulator writes slowly, so these 100,000 records share 2,000 rows.
    found, rows_read = week_of_writes(deployed_app, 100_000, records_a_row=50)
    print(f"Found {found} records by reading {rows_read} rows.")
    assert rows_read < 100


@pytest.mark.on_ministack
@pytest.mark.not_on_own
def test_a_functions_spans_are_sent_before_its_handler_returns(stack):
    collector = Collector()
    layer = str(ROOT / ".aws-sam/build/CoreLayer/python")
    traced = {"PYTHONPATH": layer, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    frozen = f"{SEARCH}\nimport os; os._exit(0)"  # Nothing runs at exit, as in Lambda.
    try:
        subprocess.run(
            [os.environ["PYTHON"], "-S", "-B", "-c", frozen],
            input=json.dumps(sample("api")).replace("KEY", stack.key).encode(),
            cwd=ROOT / "functions/api",
            env=os.environ | stack.environment | traced,
            check=True,
        )
    finally:
        collector.stop()

    assert [span.name for span in collector.spans()] == ["retrieval catalog"]
