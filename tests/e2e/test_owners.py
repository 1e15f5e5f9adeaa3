"""What belongs to a caller does not pass to a later key of its name."""

import pytest

from tests.servers import LiveServer
from tests.standin import say

pytestmark = pytest.mark.usefixtures("words_only")


@pytest.fixture(autouse=True)
def answers(claude):
    claude.policy = lambda request: say("Hi.")


def ask(http, message="Hello.", **fields):
    return http.post("/v1/runs", json={"message": message, **fields}).raise_for_status().json()


def threads(http, **params):
    return http.get("/v1/threads", params=params).raise_for_status().json()["threads"]


def replace_key(server):
    server.admin.delete("/v1/keys/bot").raise_for_status()
    return server.http(server.key("bot"))


def test_a_new_key_of_the_same_name_starts_empty(server, claude):
    run = ask(server.http(server.key("bot")), "A secret.", thread_id="chat", idempotency_key="1")
    (old,) = threads(server.admin, owner="bot")
    new = replace_key(server)

    assert threads(new) == threads(new, owner="bot") == []
    for path in (f"runs/{run['id']}", f"runs/{run['id']}/events", "threads/chat"):
        assert new.get(f"/v1/{path}").status_code == 404
    assert new.get("/v1/threads", params={"owner": old["owner"]}).status_code == 404
    again = ask(new, thread_id="chat", idempotency_key="1")
    assert again["caller"] == "bot" and again["id"] != run["id"]
    assert ["A secret." in str(request.messages) for request in claude.requests] == [True, False]


def test_an_admin_reaches_the_threads_of_each_key_of_a_name(server):
    run = ask(server.http(server.key("bot")), "Old.", thread_id="chat")
    new = replace_key(server)
    assert server.admin.get(f"/v1/runs/{run['id']}").is_success
    assert "Old." in server.admin.get("/v1/threads/chat?owner=bot").text

    ask(new, "New.", thread_id="chat")
    later, earlier = threads(server.admin, owner="bot")
    assert (later["first_message"], earlier["first_message"]) == ("New.", "Old.")
    unclear = server.admin.delete("/v1/threads/chat?owner=bot")
    assert unclear.status_code == 409 and earlier["owner"] in unclear.text
    server.admin.delete("/v1/threads/chat", params={"owner": earlier["owner"]})
    assert threads(server.admin, owner="bot") == [later]


def test_a_rotated_key_keeps_everything(server):
    run = ask(server.http(server.key("bot")), idempotency_key="1")
    rotated = server.http(server.admin.post("/v1/keys/bot/rotate").json()["key"])
    assert ask(rotated, idempotency_key="1") == run and len(threads(rotated)) == 1


def test_a_new_key_has_its_own_budget(make_app):
    with LiveServer(make_app(caller_tokens_per_day=1)) as server:
        old = server.http(server.key("bot"))
        ask(old)
        assert old.post("/v1/runs", json={"message": "More."}).status_code == 429
        assert ask(replace_key(server))["status"] == "completed"


def test_threads_are_filtered_by_the_user_who_began_them(server):
    for number, user in enumerate(["alice", "bob", "alice", None]):
        ask(server.admin, thread_id=str(number), user=user)

    first = server.admin.get("/v1/threads?user=alice&limit=1").json()
    rest = threads(server.admin, user="alice", cursor=first["next_cursor"])

    assert [thread["thread_id"] for thread in first["threads"] + rest] == ["2", "0"]
    assert threads(server.admin, user="carol") == []
