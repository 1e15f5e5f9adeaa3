import pytest

from toolcrib.backends.local.secrets import EnvironmentSecrets
from toolcrib.catalog.tool import Tool
from toolcrib.targets.result import CallContext
from toolcrib.targets.targets import Targets

from .stub import Stub


class Clock:
    now = 1_000_000.0

    def __call__(self):
        return self.now


class Signer:
    """Stands in for the cloud, and keeps what it was asked to sign."""

    def sign(self, method, url, headers, body, **role):
        self.signed, self.headers = (method, url, body, role), headers
        return {"Authorization": "AWS4-HMAC-SHA256 x", "X-Amz-Security-Token": "session/token+1"}


@pytest.fixture
def stub():
    server = Stub()
    yield server
    server.close()


@pytest.fixture
def other():
    """A second origin."""
    server = Stub()
    yield server
    server.close()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def signer():
    return Signer()


@pytest.fixture
def targets(signer, clock):
    targets = Targets(EnvironmentSecrets(), signer, clock)
    yield targets
    targets.close()


@pytest.fixture
def call(targets, stub):
    """Call a plain HTTP tool on the stub. Keywords are the tool's fields."""

    def call(request="POST /", arguments=None, user=None, headers=None, **fields):
        method, path = request.split(" ")
        target = {
            "type": "http",
            "method": method,
            "url": stub.url + path,
            "headers": headers or {},
        }
        tool = Tool(name="tool", target=target, **{"input_schema": {"type": "object"}} | fields)
        return targets.call(tool, arguments or {}, CallContext("call-1", user))

    return call
