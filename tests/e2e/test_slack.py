import hashlib
import hmac
import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from fastapi.testclient import TestClient

from tests.standin import call, fail, say
from tests.standin import calls as together
from tests.unit.mcp.slack_standin import BOT, TEAM, TOKEN, Slack
from tests.unit.mcp.workshop import OverHttp
from toolcrib.api.app import create_api
from toolcrib.catalog.admit import admit
from toolcrib.delivery.slack import SlackReplies
from toolcrib.errors import Invalid, RateLimited, Unavailable
from toolcrib.runs.agents import Agent

pytestmark = pytest.mark.usefixtures("words_only")

SECRET = "dummy-signing-secret"


def signed(body, secret=SECRET, age_s=0):
    at = str(int(time.time() - age_s))
    digest = hmac.new(secret.encode(), f"v0:{at}:{body}".encode(), hashlib.sha256).hexdigest()
    return {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": f"v0={digest}"}


def event(text="hello", user="UASKER", ts="1.000001", **fields):
    message = {"type": "app_mention", "channel": "C1", "user": user, "ts": ts}
    return json.dumps(
        {
            "type": "event_callback",
            "event_id": f"Ev{ts}",
            "team_id": "T2" if user == "UOUTSIDER" else TEAM,
            "authorizations": [{"team_id": TEAM, "user_id": BOT, "is_bot": True}],
            "event": {**message, "text": f"<@{BOT}> {text}", **fields},
        }
    )


class Bot:
    def __init__(self, app):
        self.app, self.http = app, TestClient(create_api(app))
        # Inboxes are worked by `send`, after the acknowledgement, so that tests need not wait.
        self.tasks, send = [], app.backend.queue.send
        app.backend.queue.send = lambda task, delay_s=0: (
            self.tasks.append(task) if task.kind == "slack" else send(task, delay_s)
        )

    def work(self):
        while self.tasks:
            self.app.work(self.tasks.pop(), time.time() + 60)

    def send(self, body, path="/slack/events", work=True):
        reply = self.http.post(path, content=body, headers=signed(body)).raise_for_status()
        if work:
            self.work()
        return reply

    def press(self, post, action, user, chosen=(), work=True):
        menu = {"selected_options": [{"value": str(number)} for number in chosen]}
        (button,) = [b for b in post["blocks"][-1]["elements"] if b["action_id"] == action]
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "channel": {"id": post["channel"]},
            "message": {"ts": post["posted_as"], "thread_ts": post["thread_ts"]},
            "actions": [button],
            "state": {"values": {"chosen": {"chosen": menu}}},
        }
        self.send(urlencode({"payload": json.dumps(payload)}), "/slack/actions", work)

    def runs(self):
        return [record.run for _, record in self.app.journal.summaries.latest(None, None, 50)]


@pytest.fixture
def slack(shared, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SLACK_BOT_TOKEN", f"{TOKEN}\n")
    monkeypatch.setenv("TOOLCRIB_SLACK_SIGNING_SECRET", f"{SECRET}\n")
    slack = Slack(shared / "openapi/slack.json.gz")
    yield slack
    slack.stop()
    assert slack.faults == []


@pytest.fixture
def make_bot(slack, claude, make_app):
    def make(**settings):
        return Bot(make_app(slack_api_url=slack.url, slack_approvers=["UAPPROVER"], **settings))

    return make


@pytest.fixture
def bot(make_bot):
    return make_bot()


@pytest.fixture
def calls(bot):
    """The calls that have reached the tools `refund` and `erase`, which is destructive."""
    server = OverHttp()
    tool = {
        "input_schema": {"type": "object"},
        "target": {"type": "mcp", "url": server.url, "tool": "count"},
    }
    tools = [{**tool, "name": "refund"}, {**tool, "name": "erase", "destructive": True}]
    bot.app.catalog.put([admit(tool) for tool in tools])
    yield server.calls
    server.stop()


def test_a_conversation_with_an_approval(bot, slack, claude, calls):
    claude.script(call("refund", {"order": 7}), say("Refunded."), say("You are welcome."))
    bot.send(event("refund order 7"))
    (question,) = slack.wait_for_posts(1)
    assert (question["channel"], question["thread_ts"]) == ("C1", "1.000001")
    assert "`refund`" in question["text"]
    assert json.loads(question["blocks"][1]["elements"][0]["elements"][0]["text"]) == {"order": 7}

    bot.press(question, "approve", "UOTHER")
    bot.press(question, "decline", "UOTHER")
    assert [notice["user"] for notice in slack.sent("chat.postEphemeral")] == ["UOTHER"] * 2
    assert [run.status for run in bot.runs()] == ["waiting"]

    bot.press(question, "approve", "UASKER")
    bot.press(question, "approve", "UASKER")
    assert slack.wait_for_posts(2)[1]["text"] == "Refunded."
    assert len(calls) == 1
    (update,) = slack.sent("chat.update")
    assert "approved by <@UASKER>" in update["text"]
    assert "actions" not in [block["type"] for block in update["blocks"]]

    bot.send(event("thanks", ts="1.000002", thread_ts="1.000001"))
    assert slack.wait_for_posts(3)[2]["thread_ts"] == "1.000001"
    assert len({run.thread_id for run in bot.runs()}) == 1


def test_only_a_listed_approver_approves_a_destructive_call(bot, slack, claude, calls):
    claude.script(call("erase"), say("Erased."))
    bot.send(event())
    (question,) = slack.wait_for_posts(1)
    bot.press(question, "approve", "UASKER")
    assert [run.status for run in bot.runs()] == ["waiting"]

    bot.press(question, "approve", "UAPPROVER")
    assert slack.wait_for_posts(2)[1]["text"] == "Erased."
    assert len(calls) == 1


def test_a_channels_agent_has_its_own_rules_and_approvers(bot, slack, claude, calls):
    agent = Agent(slack_channels=["C1"], allow=["refund"], approvers=["UASKER", "UBOSS", "boss"])
    bot.app.agents.put("shop", agent)
    claude.script(call("refund"), call("erase"), say("Erased."), call("refund"))
    bot.send(event())
    (question,) = slack.wait_for_posts(1)
    assert "so <@UBOSS> must approve" in question["text"]

    for user in ("UASKER", "UAPPROVER"):
        bot.press(question, "allow", user)
    assert len(calls) == 1
    bot.press(question, "approve", "UBOSS")
    assert slack.wait_for_posts(2)[1]["text"] == "Erased."

    bot.send(event(channel="C2"))
    assert "`refund` needs approval" in slack.wait_for_posts(3)[2]["text"]
    assert [run.agent for run in bot.runs()] == [None, "shop"]


def refunds(count, **more):
    return together(*(("refund", {"order": number}) for number in range(1, count + 1)), **more)


def shown(post):
    return post["blocks"][1]["elements"][0]["elements"][0]["text"].splitlines()


def waiting_orders(bot):
    return [pending.input["order"] for pending in bot.runs()[0].pending]


def test_many_calls_are_decided_together_under_claudes_explanation(bot, slack, claude, calls):
    claude.script(refunds(4, text="These are <!here> final."), refunds(1), say("Done."))
    bot.send(event())
    said, question = slack.wait_for_posts(2)
    assert said["text"] == "These are &lt;!here&gt; final."
    assert shown(question) == [f'{n}. refund {{"order": {n}}}' for n in (1, 2, 3, 4)]

    bot.press(question, "approve_chosen", "UASKER")
    bot.press(question, "approve", "UOTHER")
    assert waiting_orders(bot) == [1, 2, 3, 4]
    bot.press(question, "decline_chosen", "UASKER", chosen=[1, 3])
    assert waiting_orders(bot) == [2, 4]
    assert [line[0] for line in shown(slack.sent("chat.update")[0])] == ["2", "4"]

    bot.press(question, "approve", "UASKER")
    slack.wait_for_posts(3)
    bot.press(question, "approve", "UASKER")
    assert (len(calls), waiting_orders(bot)) == (2, [1])


def test_a_thousand_calls_take_few_messages_that_approve_what_they_show(bot, slack, claude, calls):
    claude.script(refunds(1000))
    bot.send(event())
    *questions, rest = slack.wait_for_posts(11)

    assert all(len(json.dumps(post["blocks"])) < 12_000 for post in questions)
    count = sum(len(shown(post)) for post in questions)
    assert rest["text"].startswith(f"{1000 - count} calls to `refund` need approval")
    assert [button["action_id"] for button in rest["blocks"][-1]["elements"]] == ["decline"]
    bot.press(rest, "decline", "UASKER")
    bot.press(questions[0], "decline", "UASKER")
    assert waiting_orders(bot) == list(range(len(shown(questions[0])) + 1, count + 1))


def test_only_a_listed_approver_allows_a_destructive_tool_for_the_run(bot, slack, claude, calls):
    mixed = together(("erase", {}), ("refund", {}))
    claude.script(mixed, mixed, say("Done."))
    bot.send(event())
    refund, erase = slack.wait_for_posts(2)

    bot.press(refund, "allow", "UASKER")
    bot.press(erase, "allow", "UASKER")
    assert [pending.tool for pending in bot.runs()[0].pending] == ["erase"]
    bot.press(erase, "allow", "UAPPROVER")

    assert slack.wait_for_posts(3)[2]["text"] == "Done."
    assert len(calls) == 4


def test_another_persons_message_waits_behind_an_approval(bot, slack, claude, calls):
    claude.script(call("erase"), say("Left as it was."), say("Hello."))
    bot.send(event())
    (question,) = slack.wait_for_posts(1)
    bot.send(event(user="UOTHER", ts="1.000002", thread_ts="1.000001"))
    assert sorted(run.status for run in bot.runs()) == ["queued", "waiting"]

    bot.press(question, "decline", "UASKER")
    assert {post["text"] for post in slack.wait_for_posts(3)[1:]} == {"Left as it was.", "Hello."}
    assert calls == []


def test_a_message_that_arrives_again_is_answered_once(bot, slack, claude):
    claude.script(say("Hi."))
    direct = event(type="message", channel_type="im")
    for body in (direct, direct, event()):
        bot.send(body)
    slack.wait_for_posts(1)
    bot.send(direct)
    assert len(bot.runs()) == len(slack.sent("chat.postMessage")) == 1
    assert slack.sent("chat.postEphemeral") == []


@pytest.mark.parametrize(
    "fields",
    [
        {"bot_id": "B1"},
        {"user": BOT},
        {"user": "USLACKBOT"},
        {"type": "message", "channel_type": "im", "subtype": "message_changed"},
        {"type": "message", "channel_type": "channel"},
        {"edited": {"ts": "1.5"}},
    ],
)
def test_bots_edits_and_talk_among_others_start_nothing(bot, slack, fields):
    bot.send(event(**fields))
    assert bot.runs() == slack.calls == []


@pytest.mark.parametrize("user", ["UGUEST", "UOUTSIDER", "UHIDDEN"])
def test_guests_and_outsiders_are_refused_unless_allowed(make_bot, slack, claude, user):
    bot = make_bot()
    bot.send(event(user=user))
    assert bot.runs() == []
    assert "members" in slack.sent("chat.postEphemeral")[0]["text"]

    claude.script(say("Welcome."))
    make_bot(slack_allow_guests=True).send(event(user=user))
    assert slack.wait_for_posts(1)[0]["text"] == "Welcome."


def test_a_member_of_several_workspaces_is_a_member(bot, slack, claude):
    claude.script(say("Hi."))
    bot.send(event(user="UGRID"))
    assert slack.wait_for_posts(1)[0]["text"] == "Hi."


def test_slack_is_not_called_before_it_is_acknowledged(bot, slack, claude, calls):
    claude.script(call("refund"), say("Refunded."))
    bot.send(event(), work=False)
    bot.send(event(user="UGUEST", ts="1.000002"), work=False)
    assert slack.calls == []
    bot.work()
    (question,) = slack.wait_for_posts(1)

    for user in ("UOTHER", "UASKER"):
        bot.press(question, "approve", user, work=False)
    assert (len(slack.sent("chat.postEphemeral")), slack.sent("chat.update")) == (1, [])
    bot.work()
    assert (len(slack.sent("chat.postEphemeral")), len(slack.sent("chat.update"))) == (2, 1)
    slack.wait_for_posts(2)


def test_messages_outlast_an_outage_of_slack_and_keep_their_order(make_app, bot, slack, claude):
    claude.policy = lambda request: say("Hi.")
    cut_off = Bot(make_app(slack_api_url=slack.url))
    slack.is_down = True
    cut_off.send(event("first"))
    cut_off.send(event("second", ts="1.000002", thread_ts="1.000001"))
    assert bot.runs() == []

    slack.is_down = False
    bot.app.sweep(60)
    bot.work()

    slack.wait_for_posts(2)
    assert "first" in claude.requests[0].user_text and len(bot.runs()) == 2
    bot.app.sweep(60)
    assert bot.tasks == []


@pytest.mark.parametrize("path", ["/slack/events", "/slack/actions"])
def test_a_request_needs_a_fresh_signature(bot, path):
    body = event()
    malformed = {**signed(body), "X-Slack-Request-Timestamp": "soon"}
    for headers in ({}, signed(body, "other"), signed(body, age_s=400), signed("{}"), malformed):
        assert bot.http.post(path, content=body, headers=headers).status_code == 401
    assert bot.runs() == []


def test_the_manifests_addresses_answer(bot):
    manifest = Path(__file__).parents[2] / "examples/slack-manifest.yaml"
    settings = yaml.safe_load(manifest.read_text())["settings"]
    challenge = json.dumps({"type": "url_verification", "challenge": "abc"})
    reply = bot.send(challenge, settings["event_subscriptions"]["request_url"])
    assert reply.json() == {"challenge": "abc"}
    bot.send(urlencode({"payload": "{}"}), settings["interactivity"]["request_url"])


def test_a_long_answer_arrives_whole_and_pings_nobody(bot, slack, claude):
    claude.script(say("<!channel> " + "word " * 1800 + "end"))
    bot.send(event())
    posts = slack.wait_for_posts(3)
    assert "".join(post["text"] for post in posts) == "&lt;!channel&gt; " + "word " * 1800 + "end"


def test_a_run_that_fails_says_so(bot, slack, claude):
    claude.script(fail(401))
    bot.send(event())
    assert "could not finish" in slack.wait_for_posts(1)[0]["text"]


def test_a_retry_goes_on_from_the_part_that_failed(bot, slack):
    replies = SlackReplies(bot.app.backend, bot.app.settings, time.time)
    text = "a" * 3900 + "b" * 3900 + "c"
    run = {"id": "run_1", "status": "completed", "text": text, "error": None, "pending": []}
    run["metadata"] = {"channel": "C1", "thread_ts": "1.000001"}
    refusals = {
        Unavailable: (200, {"ok": False, "error": "internal_error"}),
        RateLimited: (429, {"ok": False, "error": "ratelimited"}),
        Invalid: (200, {"ok": False, "error": "is_archived"}),
    }
    slack.next_posts = [None, *refusals.values()]
    for error in refusals:
        with pytest.raises(error) as raised:
            replies.deliver(run, "delivery-1")
        assert getattr(raised.value, "retry_after_s", 7) == 7
    replies.deliver(run, "delivery-1")
    assert "".join(post["text"] for post in slack.sent("chat.postMessage")) == text


def test_acknowledging_an_event_loads_nothing_heavy(slack):
    program = f"""
import sys
from fastapi.testclient import TestClient
from toolcrib.api.app import create_api
from toolcrib.bootstrap import LocalApp
from toolcrib.settings import Settings
app = LocalApp(Settings(slack_api_url={slack.url!r}))
app.backend.queue.send = lambda task, delay_s=0: print(task.kind)
TestClient(create_api(app)).post("/slack/events", content={event()!r}, headers={signed(event())!r})
print(sorted({{"anthropic", "numpy", "onnxruntime", "mcp"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["slack", "[]"], done.stderr
