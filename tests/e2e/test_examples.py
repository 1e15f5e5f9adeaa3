"""The shell examples of the README and the reference pages work as they are written."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.standin import call, say
from toolcrib.catalog.admit import admit

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def shell(script, tmp_path, **variables):
    """Return the script's output, and stop what it has left in the background."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (tmp_path / "output").open("w") as output:
        process = subprocess.Popen(
            ["sh", "-ec", script],
            cwd=ROOT,
            env=os.environ | variables | {"PATH": path},
            stdout=output,
            start_new_session=True,
        )
    try:
        assert process.wait(120) == 0
    finally:
        if " &" in script or process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
    return (tmp_path / "output").read_text()


def test_the_readme_imports_searches_and_asks(claude, tmp_path):
    [script], [program] = blocks("README.md", "sh")[1:2], blocks("README.md", "python")
    wait = "curl -so /dev/null --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:8001"
    script = script.partition("pip install .\n")[2].replace("sleep 2", wait)
    loan = {"principal": 200_000, "annual_percent": 4, "months": 300}
    claude.script(
        call("search_tools", {"query": "loan payment"}),
        call("toolbox__loan_instalment", loan),
        lambda request: say(f"It costs {request.result_text}."),
        say("About 42."),
    )

    output = shell(
        script.replace("8001", free_port()) + 'python -c "$PROGRAM"', tmp_path, PROGRAM=program
    )

    assert "toolbox__loan_instalment" in output
    assert output.endswith("It costs 1055.67.\nAbout 42.\n")


def test_the_http_api_page_searches(app, echo, words_only, tmp_path):
    app.catalog.put([admit(echo.tool("refund_order"))])
    [script] = blocks("docs/http-api.md", "sh")
    script = script.replace("8080", free_port())

    assert json.loads(shell(script, tmp_path))["tools"][0]["name"] == "refund_order"


def test_the_runs_page_shows_a_true_reply(words_only, claude, server, echo, tmp_path):
    server.app.catalog.put([admit(echo.tool("shop__refund"))])
    claude.script(call("shop__refund", {"order": 4711}))
    script, shown = blocks("docs/runs.md", "sh")[0], blocks("docs/runs.md", "json")[0]

    output = shell(script, tmp_path, TOOLCRIB_URL=server.url, TOOLCRIB_API_KEY=server.key("bot"))

    run, shown = json.loads(output), json.loads(shown)
    assert run.keys() == shown.keys() and run["usage"].keys() == shown["usage"].keys()
    varying = {"call_id": None, "expires_at": None}
    assert run["pending"][0] | varying == shown["pending"][0] | varying
    assert all(run[field] == shown[field] for field in ("status", "thread_id", "caller", "user"))
