"""The function in which scripts run."""

import base64
import json
import random

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.aws.stack import aws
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
