"""A stack of release 0.1.0, updated in place. `make test-aws-update` runs this."""

import json
import os
import subprocess

import pytest

from tests.aws.stack import ROOT, Stack, aws, reachable, receive, sam
from tests.aws.test_stack import indexed, put_tool, service, using  # noqa: F401

pytestmark = [
    pytest.mark.on_localstack,
    pytest.mark.skipif("TEST_UPDATE" not in os.environ, reason="`make test-aws-update` runs this"),
]


@pytest.fixture
def release_template(tmp_path):
    archive = subprocess.check_output(["git", "archive", "8983488"], cwd=ROOT)
    subprocess.run(["tar", "-xf", "-"], input=archive, cwd=tmp_path, check=True)
    sam("build", cwd=tmp_path)
    return tmp_path / ".aws-sam/build/template.yaml"


@pytest.mark.usefixtures("opensearch_url")
def test_runs_that_wait_through_an_update_in_place_go_on(name, release_template, claude, service):  # noqa: F811
    name = f"{name}old"
    stack = Stack(
        name,
        release_template,
        ClaudeBaseUrl=reachable(claude.url),
        SearchIndexPrefix=name,
        ReplyQueueArns=f"arn:aws:sqs:us-east-1:000000000000:{name}-replies",
    )
    stack.put_secret("own/anthropic_api_key", claude.api_key)
    replies = aws("sqs").create_queue(QueueName=f"{name}-replies")["QueueUrl"]
    stack.api("PUT", "v1/destinations/replies", {"type": "queue", "url": replies})
    refund = {"description": "Give a customer their money back.", "requires_approval": True}
    put_tool(stack, "refund_order", service.target, **refund)
    put_tool(stack, "read_ledger", None)
    indexed(stack)
    claude.policy = using("refund_order")
    stack.send_job({"message": "Pay it.", "reply_to": "replies"})
    job = json.loads(receive(replies)[0])
    claude.policy = using("read_ledger")
    chat = stack.finished(stack.api("POST", "v1/runs", {"message": "Check it."})["id"])
    assert [run["pending"][0]["kind"] for run in (job, chat)] == ["approval", "tool_result"]
    assert stack.http.get("v1/agents").status_code == 404

    stack.deploy()

    # The address and the key are the old ones, and the code is new.
    assert stack.http.get("v1/agents").status_code == 200
    waiting = stack.api("GET", "v1/runs?status=waiting")["runs"]
    assert {run["id"] for run in waiting} == {job["id"], chat["id"]}
    assert service.requests == []

    approval = {"call_id": job["pending"][0]["call_id"], "approve": True}
    stack.api("POST", f"v1/runs/{job['id']}/approvals", approval)
    answer = json.loads(receive(replies)[0])
    assert (answer["id"], answer["status"], answer["text"]) == (job["id"], "completed", "done")
    assert len(service.requests) == 1

    result = {"call_id": chat["pending"][0]["call_id"], "content": "It balances."}
    stack.api("POST", f"v1/runs/{chat['id']}/tool-results", result)
    assert stack.finished(chat["id"])["text"] == "It balances."

    indexed(stack)
    assert stack.search("reimburse a purchase")[0] == "refund_order"
    assert stack.search("ledger", "bm25") == ["read_ledger"]
    aws("cloudformation").delete_stack(StackName=name)
