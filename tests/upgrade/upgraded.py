"""Today's code on the release's data, and the fixtures that both backends share."""

import time

import pytest
from fastapi.testclient import TestClient

from tests.servers import LiveServer, eventually
from tests.upgrade import recording
from tests.upgrade.outside import Outside, obey
from toolcrib import Client
from toolcrib.api.app import create_api
from toolcrib.bootstrap import LocalApp

FACTS = recording.read("facts.json")


class Clock:
    """Runs on from the moment at which the recording ended."""

    def __init__(self):
        self._offset_s = FACTS["clock"] - time.monotonic()

    def __call__(self):
        return time.monotonic() + self._offset_s

    def skip(self, seconds):
        self._offset_s += seconds


class Upgraded:
    """The HTTP API, with the recorded keys and runs by name. No sweep runs until `resume`."""

    def __init__(self, app, outside):
        self.app = app
        self._outside = outside
        if isinstance(self.app, LocalApp):
            self.app.owners.serve()
        self._http = TestClient(create_api(app))

    def request(self, method, path, body=None, key="ops", **headers):
        headers["Authorization"] = f"Bearer {FACTS['keys'][key]}"
        return self._http.request(method, f"/v1/{path}", json=body, headers=headers)

    def api(self, *args, **kwargs):
        response = self.request(*args, **kwargs)
        assert response.is_success, response.text
        return response.json()

    def run(self, name):
        return self.api("GET", f"runs/{FACTS['runs'][name]}")

    def ended(self, name):
        eventually(lambda: self.run(name)["status"] in ("completed", "failed", "cancelled"))
        return self.run(name)

    def answer(self, name, route, **body):
        run = self.run(name)
        body["call_id"] = run["pending"][0]["call_id"]
        return self.api("POST", f"runs/{run['id']}/{route}", body, "bot")

    def resume(self, after_s):
        """Let time pass, and sweep as a server does."""
        # Webhooks share one HTTP client in a process, which would keep an earlier test's proxy.
        hook = {"type": "webhook", "url": f"{self._outside.url}/hook", "secret": "hook"}
        self.api("PUT", "destinations/hook", hook)
        self.app.clock.skip(after_s)
        self.app.sweep()


@pytest.fixture
def outside(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)  # The recorded stdio server is a module here.
    with Outside() as server:
        for variable, value in server.environment().items():
            monkeypatch.setenv(variable, value)
        yield server


@pytest.fixture
def upgraded(open_recorded, outside, claude, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_MODEL", FACTS["model"])  # Another would begin new segments.
    claude.policy = obey
    app = open_recorded()
    yield Upgraded(app, outside)
    app.close()  # While the servers that its workers use are still up.


@pytest.fixture
def client(upgraded):
    """Today's `Client` with the recorded agent's key."""
    upgraded.resume(0)  # Before the server sweeps, so that its webhooks arrive.
    with LiveServer(upgraded.app) as server, Client(server.url, FACTS["keys"]["bot"]) as client:
        yield client
