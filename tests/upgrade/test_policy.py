"""Tools that the release stored get today's policy without a new import."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from toolcrib.access.caller import LOCAL
from toolcrib.targets import gate

PATHS = {
    "/door/open": {"get": {"operationId": "door"}},
    "/alarm/disarm": {"get": {"operationId": "vouched"}},
    "/users/{id}": {"get": {"operationId": "getUser"}, "post": {"operationId": "deleteUser"}},
}
OWN = {
    "name": "own",
    "input_schema": {"type": "object"},
    "target": {"type": "http", "method": "DELETE", "url": "https://shop.example/{id}"},
    "read_only": True,
}
ROUTE = """
from toolcrib import Client
from toolcrib.agent.calls import _route
with Client() as client:
    print(_route(client.get("s__deleteUser")))
"""


def test_stored_tools_are_judged_again_and_approvals_stay(words_only, home, make_app, tmp_path):
    with tarfile.open(Path(__file__).with_name("toolcrib-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path / "release", filter="data")

    def release(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "release")}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    api = {"openapi": "3.0.3", "servers": [{"url": "https://shop.example"}], "paths": PATHS}
    (tmp_path / "api.json").write_text(json.dumps(api))
    (tmp_path / "own.json").write_text(json.dumps(OWN))
    release("-m", "toolcrib", "import", "api.json", "--source", "s")
    release("-m", "toolcrib", "import", "own.json")
    release("-m", "toolcrib", "tools", "set", "s__vouched", "--read-only")
    approved_route = release("-c", ROUTE).strip()

    catalog = make_app().catalog
    tools = {tool.name: tool for tool in catalog.scan()}

    assert tools == {name: catalog.get(name, LOCAL) for name in tools}
    waiting = {name for name, tool in tools.items() if tool.requires_approval}
    assert waiting == {"own", "s__door", "s__deleteUser"}
    assert tools["s__getUser"].allow_slashes and not tools["own"].allow_slashes
    assert tools["s__deleteUser"].destructive
    decision = gate.decide(tools["s__deleteUser"], {"id": "7"}, approved_route=approved_route)
    assert isinstance(decision, gate.Allow)
