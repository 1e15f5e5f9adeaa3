"""The function in which scripts run."""

import base64
import json
import random

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.aws.stack import aws
from tests.aws.test_stack import put_tool, service  # noqa: F401
from tests.standin import call, say
from tests.unit.scripts.conftest import drive, script
from toolcrib.scripts.script import Answer, Finished


def acting_as(stack, function):
    role = stack.configuration(function)["Role"]
    keys = aws("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
    return boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])


def test_the_sandbox_runs_a_script_and_replays_a_long_history(deployed_app):
    text = base64.b64encode(random.Random(0).randbytes(1_200_000)).decode()
    code = "import datetime\nprint(datetime.datetime.now())\n"
    code += "sum([len(await call('page', {'n': n})) for n in range(3)])"
    sandbox = deployed_app.sandbox

    end, rounds = drive(sandbox, script(code, timezone="Asia/Tokyo"), lambda _: Answer(text=text))

    assert end == Finished(output="2027-01-05 01:00:00\n4800000")
    assert sandbox.advance(script(code, "unseen", "Asia/Tokyo"), rounds) == end
    assert "printed more" in sandbox.advance(script("while True: print(1)"), []).error


def test_the_sandbox_has_no_variables_and_a_layer_of_its_own(stack):
    configuration = stack.configuration("sandbox")

    assert not configuration.get("Environment", {}).get("Variables")
    (layer,) = configuration["Layers"]
    assert f":{stack.name}-sandbox:" in layer["Arn"]


@pytest.mark.on_ministack
@pytest.mark.not_on_own
def test_the_sandbox_reaches_no_data_and_only_the_worker_reaches_it(stack):
    variables, inside = stack.environment, acting_as(stack, "sandbox")
    request = {"script": script("1 + 1").model_dump(), "count": 0, "rounds": []}

    def invoke(session, function="sandbox"):
        name = f"{stack.name}-{function}"
        return session.client("lambda").invoke(FunctionName=name, Payload=json.dumps(request))

    refused = [
        lambda: inside.client("dynamodb").get_item(
            TableName=variables["TOOLCRIB_TABLE"], Key={"pk": {"S": "a"}, "sk": {"S": "a"}}
        ),
        lambda: inside.client("s3").list_objects_v2(Bucket=variables["TOOLCRIB_BUCKET"]),
        lambda: inside.client("secretsmanager").get_secret_value(
            SecretId=f"{stack.name}/own/anthropic_api_key"
        ),
        lambda: invoke(inside, "worker"),
        lambda: invoke(acting_as(stack, "api")),
        lambda: invoke(acting_as(stack, "indexer")),
    ]
    for attempt in refused:
        with pytest.raises(ClientError, match="AccessDenied"):
            attempt()
    assert json.load(invoke(acting_as(stack, "worker"))["Payload"])["outcome"]["output"] == "2"


def test_a_script_waits_for_approval_and_goes_on_in_other_instances(stack, claude, service):  # noqa: F811
    code = """
print(await call("count_crates"))
await asyncio.gather(*[call("ship_crate", {"n": n}) for n in range(3)])
"""
    put_tool(stack, "count_crates", service.target, read_only=True)
    put_tool(stack, "ship_crate", service.target, requires_approval=True)

    def policy(request):
        if request.results and not request.references:
            return say(request.result_text)
        return call("run_script", {"code": code})

    claude.policy = policy
    run = stack.finished(stack.api("POST", "v1/runs", {"message": "Ship the crates."})["id"])
    assert len(run["pending"]) == 3, run
    assert len(service.requests) == 1

    # A change of configuration ends a function's instances, and their memory with them.
    for function in ("worker", "sandbox"):
        named = {"FunctionName": f"{stack.name}-{function}"}
        aws("lambda").update_function_configuration(**named, Description="Restarted.")
        aws("lambda").get_waiter("function_updated_v2").wait(**named)
    approval = {"call_ids": [pending["call_id"] for pending in run["pending"]], "approve": True}
    stack.api("POST", f"v1/runs/{run['id']}/approvals", approval)
    run = stack.finished(run["id"])

    assert "done\n['done', 'done', 'done']" in run["text"], run
    assert len(service.requests) == 4
