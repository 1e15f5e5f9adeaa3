"""Connections on the deployed stack, where IAM is enforced."""

import httpx2
import pytest

from tests.aws.stack import aws
from tests.aws.test_stack import put_tool, service  # noqa: F401
from tests.people.helpers import code_on


@pytest.mark.on_ministack
def test_a_token_goes_from_the_api_through_kms_to_the_worker(stack, service):  # noqa: F811
    put_tool(stack, "own_mail", service.target, auth={"type": "user_token"})
    run_id = stack.api("POST", "v1/tools/own_mail/call", {"user": "ann"})["run_id"]
    (pending,) = stack.finished(run_id)["pending"]
    assert pending["url"].startswith(f"{stack.outputs['Url']}connect/")

    link = pending["url"].replace(stack.outputs["Url"], stack.url)
    code = code_on(httpx2.post(link, data={"token": "anns-own-token"}, timeout=60))
    stack.api("POST", "v1/connections", {"code": code, "user": "ann"})

    assert stack.finished(run_id)["status"] == "completed"
    assert [headers["authorization"] for headers, _ in service.requests] == [
        "Bearer anns-own-token"
    ]
    scan = aws("dynamodb").get_paginator("scan")
    rows = scan.paginate(TableName=stack.environment["TOOLCRIB_TABLE"]).build_full_result()["Items"]
    assert "sealed_grant" in str(rows)
    assert "anns-own-token" not in str(rows) + stack.logs()
    stack.api("DELETE", "v1/connections/own_mail?user=ann")
    stack.api("DELETE", "v1/tools/own_mail")
