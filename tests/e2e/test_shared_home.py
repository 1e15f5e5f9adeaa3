"""A server, and commands in other shells, on one home."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import LiveServer, eventually
from tests.standin import call, say
from toolcrib import Client
from toolcrib.api.server import Server


@pytest.fixture(autouse=True)
def pay(words_only, claude, echo, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_BANK", "production-key")
    with Client() as client:
        client.add(echo.tool("pay", auth={"type": "bearer", "secret": "bank"}))
    claude.policy = lambda request: call("pay") if asks_to_pay(request) else say("Done.")


def asks_to_pay(request):
    return request.user_text.endswith("Pay.") and not request.results


def other_shell(*arguments, **variables):
    env = os.environ | {"TOOLCRIB_SECRET_BANK": "staging-key"} | variables
    command = [sys.executable, "-m", "toolcrib", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def approve_elsewhere(run, **variables):
    done = other_shell("runs", "approve", run.id, run.pending[0].call_id, **variables)
    assert done.stdout.strip() == "Done.", done.stderr


def keys_used(echo):
    return [received.headers["Authorization"].removeprefix("Bearer ") for received in echo.received]


def ask_over_http(server, *arguments, **fields):
    with Client(server.url, server.admin_key) as client:
        return client.ask(*arguments, **fields)


def test_the_server_makes_a_call_that_another_shell_approves(server, echo):
    approve_elsewhere(ask_over_http(server, "Pay."), ANTHROPIC_API_KEY="wrong")

    assert keys_used(echo) == ["production-key"]


def test_a_client_that_still_lives_makes_its_own_call(echo):
    with Client() as client:
        approve_elsewhere(client.ask("Pay."), ANTHROPIC_API_KEY="wrong")

    assert keys_used(echo) == ["production-key"]


@pytest.mark.parametrize("restarted", [True, False])
def test_a_stopped_servers_run_goes_to_the_next_one_or_else_to_the_shell(make_app, echo, restarted):
    with LiveServer(make_app()) as first:
        run = ask_over_http(first, "Pay.")

    if restarted:
        Server(make_app())
    approve_elsewhere(run)

    assert keys_used(echo) == ["production-key" if restarted else "staging-key"]


@pytest.mark.parametrize("server_is_up", [True, False])
def test_a_cancel_in_another_shell_leaves_the_next_run_alone(make_app, server_is_up):
    def cancel():
        assert other_shell("runs", "cancel", first.id, ANTHROPIC_API_KEY="wrong").returncode == 0

    with LiveServer(make_app()) as server, Client(server.url, server.admin_key) as bot:
        first = bot.ask("Pay.", "chat", user="ann")
        second = bot.start("Hello.", "chat", user="bob")
        if server_is_up:
            cancel()
            assert bot.wait(second.id).text == "Done."
    if not server_is_up:
        with Client() as client:
            client.cancel(first.id)
            assert client.ask("Hello.").text == "Done."
            assert client.run(second.id).status == "queued"
            assert client.wait(second.id).text == "Done."


def test_one_callers_slow_runs_leave_room_for_another(make_app, claude, echo, monkeypatch):
    monkeypatch.setattr("toolcrib.api.server._REQUESTS_A_KEY", 3)
    monkeypatch.setattr("toolcrib.api.server._REQUEST_THREADS", 6)
    monkeypatch.setattr("toolcrib.backends.local.queue._WORKERS_A_LANE", 2)
    monkeypatch.setattr("toolcrib.backends.local.queue._WORKERS", 4)
    go = threading.Event()
    claude.policy = lambda request: say(
        "Hi." if "Hello." in request.user_text else str(go.wait(60))
    )

    with LiveServer(make_app()) as server, ThreadPoolExecutor(10) as pool:
        greedy, other = server.http(server.key("greedy")), server.http(server.key("other"))
        slow = [pool.submit(greedy.post, "/v1/runs", json={"message": "Wait."}) for _ in range(10)]
        eventually(lambda: len(claude.requests) >= 2)

        answer = other.post("/v1/runs", json={"message": "Hello."}).json()
        were_waiting = not any(request.done() for request in slow)
        go.set()

        assert answer["text"] == "Hi." and were_waiting
        assert {request.result().json()["text"] for request in slow} == {"True"}
