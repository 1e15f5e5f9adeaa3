"""`toolcrib serve` with Gitea's API imported, from this tree or from release 0.1.0."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2

ROOT = Path(__file__).parents[3]
PREFIX = "gitea__"


class Service:
    def __init__(self, http, decides_together):
        self._http = http
        self._decides_together = decides_together

    def ask(self, message):
        """Approve whatever the run asks for. Return the ended run and the number of decisions."""
        run, decisions = self._send("POST", "runs", {"message": message}), 0
        while run["status"] not in ("completed", "failed", "cancelled"):
            if run["status"] == "waiting":
                ids = [call["call_id"] for call in run["pending"]]
                which = {"call_ids": ids} if self._decides_together else {"call_id": ids[0]}
                run = self._send("POST", f"runs/{run['id']}/approvals", {"approve": True, **which})
                decisions += 1
            else:
                time.sleep(0.5)
                run = self._send("GET", f"runs/{run['id']}")
        return run, decisions

    def _send(self, method, path, body=None):
        reply = self._http.request(method, path, json=body)
        assert reply.is_success, reply.text
        return reply.json()


@contextmanager
def serving(gitea, claude, release=False, max_json_bytes=None, **variables):
    """Yield a Service that talks to the stand-in `claude`. Keywords are environment variables."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        packages = ROOT / "layers/core"
        if release:
            packages = folder / "release"
            with tarfile.open(ROOT / "tests/upgrade/toolcrib-0.1.0.tar.xz") as archive:
                archive.extractall(packages, filter="data")
        own = ("ANTHROPIC_", "TOOLCRIB_")
        environment = {name: os.environ[name] for name in os.environ if not name.startswith(own)}
        environment |= {
            "PYTHONPATH": str(packages),
            "ANTHROPIC_BASE_URL": claude.url,
            "ANTHROPIC_API_KEY": claude.api_key,
            "TOOLCRIB_HOME": str(folder / "home"),
            "TOOLCRIB_SECRET_GITEA": gitea.token,
            # So that no task's searches depend on the tasks before it.
            "TOOLCRIB_LEARN": "false",
            **variables,
        }
        program = "import runpy; runpy.run_module('toolcrib', run_name='__main__')"
        if max_json_bytes:
            patch = f"from toolcrib.runs import results; results.MAX_JSON_BYTES = {max_json_bytes}"
            program = f"{patch}; {program}"
        toolcrib = [sys.executable, "-c", program]

        def run(*arguments):
            command = [*toolcrib, *arguments]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout

        run("import", gitea.swagger_url, "--source", "gitea", "--bearer", "GITEA")
        key = json.loads(run("keys", "create", "bench", "--role", "agent", "--json"))["key"]
        log = folder / "serve.log"
        command = [*toolcrib, "serve", "--port", "0"]
        server = subprocess.Popen(
            command, env=environment, stderr=stack.enter_context(log.open("w"))
        )
        stack.enter_context(server)
        stack.callback(server.terminate)
        while not (url := re.search(r"at (http://\S+)\n", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        headers = {"Authorization": f"Bearer {key}"}
        http = httpx2.Client(base_url=f"{url[1]}/v1/", headers=headers, timeout=60, trust_env=False)
        yield Service(stack.enter_context(http), decides_together=not release)


def input_tokens(requests):
    """Sum the stand-in's count of the whole prompt of each request, cached or not."""
    kinds = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return sum(request.usage[kind] for request in requests if request.usage for kind in kinds)
