"""`user_token`, and what every kind of connection has in common."""

import json
import logging
import re
from urllib.parse import urlencode

import httpx2
import pytest

import toolcrib
from tests.e2e.test_chat_completions import Chat
from tests.e2e.test_slack import event, make_bot, slack  # noqa: F401
from tests.people.helpers import code_on, ended
from tests.standin import call, say
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.admit import admit
from toolcrib.operations import connections
from toolcrib.operations.connections import TokenRequest, put_token
from toolcrib.ports import Task

TOKEN = {"type": "user_token"}


@pytest.fixture
def app(words_only, claude, make_app):
    return make_app(prefetch=False)


@pytest.fixture
def bot(app, server, echo):
    app.catalog.put([admit(echo.tool("inbox", read_only=True, auth=TOKEN))])
    return server.http(server.key("bot"))


def store(http, user, token, **more):
    body = {"user": user, "token": token, **more}
    http.put("/v1/connections/inbox", json=body).raise_for_status()


def read_inbox(http, user):
    return http.post("/v1/tools/inbox/call", json={"user": user}).json()


def tokens_sent(echo):
    return [each.headers["Authorization"] for each in echo.received]


def test_a_scripts_calls_wait_on_one_link_and_go_on_with_the_pasted_token(bot, echo):
    code = "import asyncio\nlen(await asyncio.gather(call('inbox', {}), call('inbox', {})))"
    run_id = bot.post("/v1/scripts", json={"code": code, "user": "<ann>"}).json()["run_id"]
    (link,) = {pending["url"] for pending in bot.get(f"/v1/runs/{run_id}").json()["pending"]}
    assert "&lt;ann&gt; of bot" in httpx2.get(link).text
    assert httpx2.post(link, data={"token": "two\nlines"}).status_code == 422

    code = code_on(httpx2.post(link, data={"token": "anns-token"}))
    assert echo.received == []
    bot.post("/v1/connections", json={"code": code.lower(), "user": "<ann>"}).raise_for_status()

    assert ended(bot, run_id)["text"].strip() == "2"
    assert tokens_sent(echo) == ["Bearer anns-token"] * 2


def test_a_connection_is_one_callers_and_one_users_until_it_is_removed(server, bot, echo):
    store(bot, "ann", "anns-token")
    other = server.http(server.key("other"))

    for http, user in ((bot, "bob"), (other, "ann"), (server.admin, "ann")):
        assert "sign in" in read_inbox(http, user)["content"]
    assert other.get("/v1/connections").json()["connections"] == []
    assert other.delete("/v1/connections/inbox?user=ann").status_code == 404
    assert other.delete("/v1/connections/inbox?user=ann&owner=bot").status_code == 403
    server.admin.delete("/v1/connections/inbox?user=ann&owner=bot").raise_for_status()

    assert "sign in" in read_inbox(bot, "ann")["content"]
    assert echo.received == []


def test_the_client_connects_and_disconnects_a_user(server, bot, echo):
    with toolcrib.Client(server.url, server.key("script")) as client:
        client.store_token("inbox", "ann", "anns-token")
        page = httpx2.post(client.sign_in_link("inbox", "bob"), data={"token": "bobs-token"})
        client.confirm_sign_in(code_on(page), "bob")
        client.call("inbox", user="ann")
        client.disconnect("inbox", "ann")
        assert "sign in" in client.call("inbox", user="ann").content
        client.call("inbox", user="bob")

    assert tokens_sent(echo) == ["Bearer anns-token", "Bearer bobs-token"]


def test_a_key_for_one_person_reaches_no_other_persons_connection(app, server, echo, bot):
    own = server.http(app.keys.create(Caller(name="anns", role="agent", user="ann"))[1])

    assert own.put("/v1/connections/inbox", json={"user": "bob", "token": "x"}).status_code == 403
    assert own.get("/v1/connections?user=bob").status_code == 403
    assert own.delete("/v1/connections/inbox?user=bob").status_code == 403


def test_an_admins_approval_does_not_change_whose_token_is_used(app, server, bot, echo):
    app.catalog.put([admit(echo.tool("inbox", auth=TOKEN))])
    store(bot, "ann", "anns-token")
    store(server.admin, "ann", "admins-token")
    run_id = read_inbox(bot, "ann")["run_id"]

    approval = {"call_id": "call", "approve": True, "user": "ann"}
    server.admin.post(f"/v1/runs/{run_id}/approvals", json=approval).raise_for_status()

    assert tokens_sent(echo) == ["Bearer anns-token"]


def test_a_token_does_not_follow_a_tool_to_another_origin(app, bot, echo):
    store(bot, "ann", "anns-token")
    moved = echo.tool("inbox", read_only=True, auth=TOKEN)
    moved["target"]["url"] = moved["target"]["url"].replace("127.0.0.1", "localhost")
    app.catalog.put([admit(moved)])

    assert "sign in" in read_inbox(bot, "ann")["content"]
    assert echo.received == []


def test_a_refused_token_ends_the_connection(bot, echo):
    store(bot, "ann", "anns-token")
    echo.replies["/inbox"] = lambda _: (401, "Expired.")

    assert "connection has ended" in read_inbox(bot, "ann")["content"]
    assert "waits for its user to sign in" in read_inbox(bot, "ann")["content"]


def test_a_wait_for_a_sign_in_expires_and_an_unattended_run_has_none(crib, claude, echo):
    crib.add(echo.tool("inbox", read_only=True, auth=TOKEN), others=0)
    claude.script(*[call("inbox"), lambda request: say(request.result_text)] * 2)

    assert "has not signed in" in crib.ask(user="ann", on_approval="decline").text
    run = crib.ask(user="ann")
    crib.ahead_s += 86_401
    crib.send(Task("run", run.id))

    assert "did not sign in in time" in crib.finish(run).text
    assert echo.received == []


def test_a_connection_made_as_the_wait_begins_is_not_missed(crib, claude, echo):
    crib.add(echo.tool("inbox", read_only=True, auth=TOKEN), others=0)
    claude.script(call("inbox"), say("Read."))
    key = connections.Holder(caller=LOCAL.id, user="ann").key("inbox")
    token = TokenRequest(user="ann", token="anns-token")
    crib.store.after_reading(key, lambda: crib.do(put_token, "inbox", token))

    assert crib.ask(user="ann").text == "Read."


def test_no_token_shows_anywhere_with_2000_users_connected(
    app, server, bot, echo, claude, home, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    echo.replies["/inbox"] = lambda _: f"You sent {tokens_sent(echo)[-1]}"
    store(bot, "user0", "s3cret-0")

    def reads_of_a_call():
        reads = []
        with monkeypatch.context() as patch:
            for name in ("get", "scan", "scan_across"):
                read = getattr(app.backend.store, name)

                def counted(*args, read=read, **kwargs):
                    reads.append(str(args[0]))
                    return read(*args, **kwargs)

                patch.setattr(app.backend.store, name, counted)
            assert read_inbox(bot, "user0")["content"] == "You sent Bearer [redacted]"
        return [partition for partition in reads if "connections" in partition]

    alone = reads_of_a_call()
    (first,) = app.connections.scan("", "", 1)
    service = connections.Service.of(app.catalog.current(["inbox"])["inbox"])
    for start in range(0, 2000, 100):
        writes = []
        for n in range(start, start + 100):
            holder = first.value.holder.model_copy(update={"user": f"user{n}"})
            made = app.connections.new(holder, service, connections.Grant(token=f"s3cret-{n}"))
            writes.append(app.connections.put(made))
        app.backend.store.write(writes)
    assert reads_of_a_call() == alone
    claude.script(call("inbox"), lambda request: say(request.result_text))
    run = bot.post("/v1/runs", json={"message": "Mail?", "user": "user1999"}).json()
    assert tokens_sent(echo)[-1] == "Bearer s3cret-1999"

    listed, cursor = [], ""
    while cursor is not None:
        page = server.admin.get("/v1/connections", params={"cursor": cursor}).json()
        listed, cursor = listed + page["connections"], page["next_cursor"]
    assert len({each["user"] for each in listed}) == 2000
    paths = (f"/v1/runs/{run['id']}/events", "/v1/export", "/v1/audit", "/v1/tools/inbox")
    shown = [server.admin.get(path).raise_for_status().text for path in paths]
    shown += [bot.put("/v1/connections/inbox", json={"user": "x", "token": "s3cret\n"}).text]
    shown += [json.dumps([run, listed, [each.body for each in claude.requests]]), caplog.text]
    shown += [path.read_text("latin-1") for path in home.rglob("*") if path.is_file()]
    assert not any("s3cret" in text for text in shown)


def test_a_chat_takes_the_code_as_a_message_that_claude_never_gets(server, bot, claude, echo):
    claude.script(call("inbox"), say("No mail."))
    chat = Chat(server, user="ann")
    link = re.search(r"\((http.+?)\)", chat.send("Mail?"))[1]
    assert link in chat.send("AAAA-AAAA-AAAA-AAAA")
    code = code_on(httpx2.post(link, data={"token": "anns-token"}))

    assert chat.send(code) == "No mail."
    assert code not in json.dumps([each.body for each in claude.requests])


def test_slack_takes_the_code_only_from_whoever_asked(make_bot, slack, claude, echo):  # noqa: F811
    bot = make_bot()
    bot.app.catalog.put([admit(echo.tool("inbox", read_only=True, auth=TOKEN))])
    claude.script(call("inbox"), say("No mail."))
    bot.send(event("Mail?"))
    (post,) = slack.wait_for_posts(1)
    link = post["text"].partition("<http")[2].partition("|")[0]

    def enter_code(user):
        code = code_on(bot.http.post(f"http{link}", data={"token": f"token-of-{user}"}))
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "channel": {"id": "C1"},
            "message": {"ts": "2.000001", "thread_ts": post["thread_ts"]},
            "actions": [post["blocks"][-1]["element"] | {"value": code}],
        }
        bot.send(urlencode({"payload": json.dumps(payload)}), "/slack/actions")

    # A code that is typed in the thread does not cancel the run.
    bot.send(event("ABCD-EFGH-JKLM-NPQR", ts="3.000001", thread_ts=post["thread_ts"]))
    assert "in the field" in slack.sent("chat.postEphemeral")[-1]["text"]
    enter_code("UOTHER")
    assert "nobody was connected" in slack.sent("chat.postEphemeral")[-1]["text"]
    enter_code("UASKER")

    assert slack.wait_for_posts(2)[-1]["text"] == "No mail."
    assert tokens_sent(echo) == ["Bearer token-of-UASKER"]
    bot.press(post | slack.sent("chat.update")[-1], "disconnect", "UASKER")
    assert connections.list_connections(bot.app, LOCAL).connections == []
