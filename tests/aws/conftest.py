"""infra/test-aws.sh runs these tests once on each emulator."""

import json
import os
import secrets

import pytest

from tests.aws.stack import EMULATOR, EMULATOR_URL, OPENSEARCH_URL, Stack, aws, reachable, zipped
from tests.standin import Standin
from toolcrib.bootstrap import AwsApp
from toolcrib.settings import AwsSettings

if not EMULATOR_URL:
    pytest.exit("Run these tests with `make test-aws`.")
os.environ.update(AWS_ENDPOINT_URL=EMULATOR_URL, POWERTOOLS_TRACE_DISABLED="1")

# What does not depend on the emulator, or takes long, runs on one of the two. A LocalStack of the
# user's own may enforce no IAM, and this machine may be unable to run its layer.
ELSEWHERE = {"localstack": "on_ministack", "ministack": "on_localstack", "own": "not_on_own"}


def pytest_configure(config):
    for marker in ELSEWHERE.values():
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not item.get_closest_marker(ELSEWHERE[EMULATOR])]


@pytest.fixture(scope="session")
def name():
    return f"crib{secrets.token_hex(3)}"


@pytest.fixture(scope="session")
def opensearch_url():
    return OPENSEARCH_URL or pytest.skip("OPENSEARCH_URL is not set")


@pytest.fixture(scope="session")
def standin():
    with Standin() as standin:
        yield standin


@pytest.fixture
def claude(standin):
    yield standin
    rejected, standin.rejected, standin.policy = standin.rejected, [], None
    assert rejected == []


@pytest.fixture(scope="session")
def role(name):
    """A role of the team's own: its functions run as it, and tools sign as it."""
    trust = [
        {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}
        for principal in ({"Service": "lambda.amazonaws.com"}, {"AWS": "000000000000"})
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": trust})
    return aws("iam").create_role(RoleName=name, AssumeRolePolicyDocument=policy)["Role"]["Arn"]


@pytest.fixture(scope="session")
def make_function(name, role):
    def make(suffix):
        created = aws("lambda").create_function(
            FunctionName=f"{name}-{suffix}",
            Runtime="python3.13",
            Handler="tool.handle",
            Role=role,
            Timeout=20,
            Code={"ZipFile": zipped("tool.py")},
        )
        ready = aws("lambda").get_waiter("function_active_v2")
        ready.wait(FunctionName=created["FunctionName"])
        return created["FunctionArn"]

    return make


@pytest.fixture(scope="session")
def stack(name, standin, role):
    place = "us-east-1:000000000000"
    aws("events").create_event_bus(Name=name)
    stack = Stack(
        name,
        ClaudeBaseUrl=reachable(standin.url),
        SearchIndex="domain" if OPENSEARCH_URL else "none",
        SearchIndexPrefix=name,
        ToolFunctionArns=f"arn:aws:lambda:{place}:function:{name}-tool-*,"
        f"arn:aws:lambda:{place}:function:{name}-w*",
        ToolRoleArns=role,
        ReplyQueueArns=f"arn:aws:sqs:{place}:{name}-replies*",
        EventBusName=name,
    )
    stack.put_secret("own/anthropic_api_key", standin.api_key)
    yield stack
    aws("cloudformation").delete_stack(StackName=name)


@pytest.fixture(scope="session")
def deployed_app(stack):
    """The functions' own wiring, in this process, on the stack's resources."""
    settings = {
        variable.removeprefix("TOOLCRIB_").lower(): value
        for variable, value in stack.environment.items()
        if variable.startswith("TOOLCRIB_")
    }
    return AwsApp(AwsSettings(**settings))


@pytest.fixture
def backend(deployed_app):
    return deployed_app.backend


@pytest.fixture
def set_secret(stack):
    return lambda name, value, own=False: stack.put_secret(
        f"{'own' if own else 'tools'}/{name}", value
    )
