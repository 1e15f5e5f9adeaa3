import pytest

from tests.unit.targets.conftest import clock, other, signer, stub, targets  # noqa: F401
from toolcrib.catalog.arguments import checked_arguments
from toolcrib.targets.result import CallContext

from .documents import only_tool


@pytest.fixture
def send(targets, stub):  # noqa: F811
    """Call a tool, or a document's only one, as Claude would. Return what the stub saw."""

    def send(tool, arguments):
        tool = only_tool(tool, stub.url) if isinstance(tool, dict) else tool
        result = targets.call(tool, checked_arguments(tool, arguments), CallContext("call-1"))
        return result.content if result.is_error else stub.seen[-1]

    return send
