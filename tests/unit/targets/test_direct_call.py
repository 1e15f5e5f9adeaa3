import time

import pytest

from toolcrib import Client
from toolcrib.operations import direct_call


@pytest.mark.parametrize("deployed", [False, True])
def test_a_read_may_outlast_a_requests_wait(stub, tmp_path, monkeypatch, deployed):
    monkeypatch.setattr(direct_call, "MAX_WAIT_S", 0.2)
    stub.answer = lambda seen: time.sleep(0.5) or (200, {}, "report")
    target = {"type": "http", "method": "GET", "url": stub.url}
    with Client(home=tmp_path) as client:
        client.connection.app.is_behind_gateway = deployed
        client.add({"name": "slow", "input_schema": {}, "read_only": True, "target": target})

        assert client.call("slow").content == "report"
    assert len(stub.seen) == (2 if deployed else 1)
