"""A real `toolcrib serve`, killed in the middle of a tool call."""

import re
import subprocess
import sys
import threading

import httpx2
import pytest

from tests.servers import eventually
from tests.standin import call, say
from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import admit
from toolcrib.runs.journal import LEASE_S

# The command line itself, on a clock that is ahead, so that no test waits for a lease to end.
_LATER = """
import runpy, time
now = time.time
time.time = lambda: now() + {ahead_s}
runpy.run_module("toolcrib", run_name="__main__")
"""


@pytest.fixture
def serve(words_only, claude, app, tmp_path):
    key = app.keys.create(Caller(name="bot", role="agent"))[1]
    started = []

    def serve(ahead_s=0):
        log = tmp_path / f"serve-{len(started)}.log"
        command = [sys.executable, "-c", _LATER.format(ahead_s=ahead_s), "serve", "--port", "0"]
        with log.open("w") as stderr:
            process = subprocess.Popen(command, stderr=stderr)
        http = httpx2.Client(headers={"Authorization": f"Bearer {key}"}, timeout=60)
        started.append((process, http))
        address = re.compile(r"http://127\.0\.0\.1:\d+(?=\s)")
        http.base_url = eventually(lambda: address.search(log.read_text()), 120)[0]
        return process, http

    yield serve
    for process, http in started:
        http.close()
        process.kill()
        process.wait()


@pytest.fixture
def kill_during_a_call(serve, app, claude, echo):
    """Start a run, kill its server while the tool works, and return a client of the next one."""
    killed = threading.Event()
    echo.replies["/transfer"] = lambda arguments: killed.wait(120) and "Sent."

    def kill(**policy):
        app.catalog.put([admit(echo.tool("transfer", requires_approval=False, **policy))])
        claude.script(call("transfer", {"cents": 500}))
        claude.policy = lambda request: say(request.result_text or "Yes.")
        process, http = serve()
        body = {"message": "Pay the bill.", "thread_id": "chat", "wait_seconds": 0}
        run = http.post("/v1/runs", json=body).json()
        eventually(lambda: echo.received, 120)
        process.kill()
        assert process.wait() == -9
        killed.set()
        return serve(ahead_s=LEASE_S)[1], f"/v1/runs/{run['id']}"

    return kill


def completed(http, path):
    eventually(lambda: http.get(path).json()["status"] not in ("queued", "running"), 120)
    run = http.get(path).json()
    assert run["status"] == "completed", run
    return run


def test_an_interrupted_write_is_not_repeated_and_the_thread_goes_on(kill_during_a_call, echo):
    http, path = kill_during_a_call()

    assert "outcome of this call is unknown" in completed(http, path)["text"]
    later = http.post("/v1/runs", json={"message": "Still there?", "thread_id": "chat"}).json()
    assert completed(http, f"/v1/runs/{later['id']}")["text"] == "Yes."
    assert len(echo.received) == 1


def test_an_interrupted_idempotent_call_is_repeated_with_its_key(kill_during_a_call, echo):
    http, path = kill_during_a_call(idempotent=True)

    assert completed(http, path)["text"] == "Sent."
    first, second = (received.headers["Idempotency-Key"] for received in echo.received)
    assert first == second


def test_a_script_resumes_after_a_kill_and_repeats_no_write(serve, app, claude, echo):
    killed = threading.Event()
    echo.replies["/look"] = lambda arguments: killed.wait(120) and [2, 3]
    tools = echo.tool("look", read_only=True), echo.tool("pay", requires_approval=False)
    app.catalog.put([admit(tool) for tool in tools])
    code = """\
await call("pay", {"n": 1})
for n in await call("look", {}):
    await call("pay", {"n": n})
"Paid."
"""
    claude.script(call("run_script", {"code": code}), lambda request: say(request.result_text))
    process, http = serve()
    run = http.post("/v1/runs", json={"message": "Pay the bills.", "wait_seconds": 0}).json()
    eventually(lambda: len(echo.received) == 2, 120)

    process.kill()
    process.wait()
    killed.set()
    _, http = serve(ahead_s=LEASE_S)

    assert eventually(lambda: http.get(f"/v1/runs/{run['id']}").json()["text"], 120) == "Paid."
    assert [each.arguments["n"] for each in echo.received if each.path == "/pay"] == [1, 2, 3]
