"""Keys, runs and errors over HTTP."""

import json
import threading
from urllib.parse import quote

import pytest

from tests.servers import eventually
from tests.standin import call, say

pytestmark = pytest.mark.usefixtures("words_only", "claude")


def problem(response, status):
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()["detail"]


def test_a_key_works_until_it_is_rotated_or_revoked(server, home):
    first = server.admin.post("/v1/keys", json={"name": "my_bot", "role": "agent"}).json()["key"]
    assert server.http(first).get("/v1/me").json()["name"] == "my_bot"
    assert not any(first.encode() in path.read_bytes() for path in home.glob("toolcrib.db*"))
    assert first not in server.admin.get("/v1/keys").text
    problem(server.admin.post("/v1/keys", json={"name": "my_bot", "role": "admin"}), 409)

    overlap = {"overlap_seconds": 60}
    second = server.admin.post("/v1/keys/my_bot/rotate", json=overlap).json()["key"]
    assert server.http(first).get("/v1/me").status_code == 200
    third = server.admin.post("/v1/keys/my_bot/rotate").json()["key"]
    statuses = [server.http(key).get("/v1/me").status_code for key in (first, second, third)]
    assert statuses == [401, 401, 200]

    server.admin.delete("/v1/keys/my_bot")
    assert "revoked" in problem(server.http(third).get("/v1/me"), 401)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 422, "not JSON"),
        (b"{}", 422, "message"),
        (b'{"message": " "}', 422, "blank"),
        (b'{"message": "\\ud800"}', 422, "not JSON"),
        (b'{"message": "x", "metadata": {"n": NaN}}', 422, "not JSON"),
        (b'{"message": "x", "thread": "t"}', 422, "thread"),
        (b'{"message": "x", "wait_seconds": 26}', 422, "wait_seconds"),
        (b'{"message": "x", "reply_to": "nowhere"}', 422, "nowhere"),
        (b"[" * 100_000, 422, "not JSON"),
        (b" " * 4_000_001, 413, "4,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_a_problem_that_names_the_cause(server, body, status, cause):
    assert cause in problem(server.admin.post("/v1/runs", content=body), status)


def test_an_unknown_route_is_a_problem_too(server):
    assert "/v2/runs" in problem(server.admin.get("/v2/runs"), 404)


def test_a_run_that_outlasts_the_wait_is_202_and_can_be_followed(server, claude):
    go = threading.Event()
    claude.script(lambda _: (go.wait(20), say("Late."))[1])

    started = server.admin.post("/v1/runs", json={"message": "Hi.", "wait_seconds": 0.05})
    assert started.status_code == 202
    path = f"/v1/runs/{started.json()['id']}"
    early = server.admin.get(f"{path}/events").json()
    go.set()

    assert eventually(lambda: server.admin.get(path).json()["text"]) == "Late."
    late = server.admin.get(f"{path}/events", params={"cursor": early["next_cursor"]}).json()
    kinds = [event["type"] for event in early["events"] + late["events"]]
    assert (kinds, late["next_cursor"]) == (
        ["message", "model_call", "usage", "text", "ended"],
        None,
    )


def test_an_approval_over_http_returns_the_finished_run(server, claude, echo):
    server.admin.put("/v1/tools/pay", json=echo.tool("pay"))
    claude.script(call("pay", {}), say("Paid."))
    bot = server.http(server.key("bot"))

    run = bot.post("/v1/runs", json={"message": "Pay.", "metadata": {"order": 7}}).json()
    decision = {"call_id": run["pending"][0]["call_id"], "approve": True}
    run = bot.post(f"/v1/runs/{run['id']}/approvals", json=decision).json()

    assert (run["status"], run["text"], run["metadata"]) == ("completed", "Paid.", {"order": 7})


def test_the_idempotency_header_and_field_are_one(server, claude):
    claude.script(say("Once."))

    first = server.admin.post("/v1/runs", json={"message": "Hi."}, headers={"Idempotency-Key": "k"})
    again = server.admin.post("/v1/runs", json={"message": "Hi.", "idempotency_key": "k"})

    assert first.json() == again.json()


def test_a_rate_limit_says_when_to_come_back(make_app, echo):
    from tests.servers import LiveServer

    with LiveServer(make_app(lambda: 1_000_000_030, caller_starts_per_minute=1)) as server:
        server.admin.put("/v1/tools/look", json=echo.tool("look", read_only=True))
        first, second = (server.admin.post("/v1/tools/look/call", json={}) for _ in range(2))

    assert first.json()["is_error"] is False
    assert "a minute" in problem(second, 429) and second.headers["retry-after"] == "50"


@pytest.mark.parametrize("thread_id", ["a/b", "..", "ü ?#%2F", "C1:17.2"])
def test_any_text_names_a_thread(server, claude, thread_id):
    from toolcrib import Client
    from toolcrib.operations import threads

    claude.script(say("Hi."))
    with Client(server.url, server.admin_key) as client:
        client.ask("Hello.", thread_id)
        assert client.connection.send(threads.get_thread, thread_id).messages[0].message == "Hello."
        client.connection.send(threads.delete_thread, thread_id)
        assert client.connection.send(threads.list_threads).threads == []


@pytest.mark.parametrize("thread_id", ["a/b", "a\nb", "チャット 1?"])
def test_any_text_names_a_thread_that_can_be_deleted(server, claude, thread_id):
    claude.script(say("Hi."))
    body = json.dumps({"message": "Hello.", "thread_id": thread_id}).encode("utf-8-sig")
    assert server.admin.post("/v1/runs", content=body).status_code == 200

    assert server.admin.delete(f"/v1/threads/{quote(thread_id, safe='')}").status_code == 200
