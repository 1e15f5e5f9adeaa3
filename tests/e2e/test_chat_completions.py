"""OpenAI's chat completions, through the official SDK."""

import base64
import io
import json
import re
import threading
from itertools import pairwise

import openai
import pytest
from PIL import Image

from tests.people.helpers import code_on
from tests.servers import eventually
from tests.standin import call, calls, cut_stream, fail, held, say

pytestmark = pytest.mark.usefixtures("words_only", "claude")


class Chat:
    """What a front end does: it keeps the messages, and sends all of them each time."""

    def __init__(self, server, key=None, messages=(), **params):
        self._server = server
        self.sdk = openai.OpenAI(
            base_url=f"{server.url}/v1", api_key=key or server.admin_key, http_client=server.http()
        )
        self.messages = list(messages)
        self._params = {"model": "default", "stream": True} | params

    def send(self, content, **params):
        self.messages.append({"role": "user", "content": content})
        params = self._params | {"stream_options": {"include_usage": True}} | params
        reply = self.sdk.chat.completions.with_raw_response.create(messages=self.messages, **params)
        if params["stream"]:
            *chunks, last = reply.parse()
            assert chunks[-1].choices[0].finish_reason == "stop"
            text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        else:
            last = reply.parse()
            text = last.choices[0].message.content
        self.usage = last.usage
        self.run = self._server.admin.get(f"/v1/runs/{reply.headers['x-toolcrib-run']}").json()
        self.messages.append({"role": "assistant", "content": text})
        return text

    @property
    def thread(self):
        return self.run["thread_id"]


def code_in(text):
    return re.findall(r"`decline (\w+)`", text)[-1]


@pytest.fixture
def shop(server, echo):
    tools = [echo.tool("get_order", read_only=True), echo.tool("refund")]
    server.admin.post("/v1/tools", json={"tools": tools}).raise_for_status()
    return echo


def paths(shop):
    return [received.path for received in shop.received]


def with_image(text, content=None):
    png = io.BytesIO()
    Image.new("RGB", (40, 40), "red").save(png, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(content or png.getvalue()).decode()}"
    return [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]


def images_in(request):
    blocks = (block for message in request.messages for block in message["content"])
    return sum(block["type"] == "image" for block in blocks)


def test_five_streamed_turns_keep_one_thread_and_the_prompt_cache(server, claude, shop):
    claude.script(
        say("Hello!"),
        call("get_order", text="Let me look."),
        say("It is a red lamp."),
        say("That lamp is cracked."),
        call("refund", {"order": 7}),
        say("Refunded."),
    )
    system = {"role": "system", "content": "You work in a shop. " * 400}
    chat, threads = Chat(server, server.key("front-end"), [system], user="ada"), set()

    def send(content):
        text = chat.send(content)
        threads.add(chat.thread)
        return text

    assert send("Hi.") == "Hello!"
    assert send("What is in order 7?") == "Let me look.\n\nIt is a red lamp."
    assert send(with_image("It came like this.")) == "That lamp is cracked."
    question = send("Refund it.")
    assert 'refund {"order": 7}' in question
    assert paths(shop) == ["/get_order"]
    assert send(f"approve {code_in(question)}") == "Refunded."

    assert paths(shop) == ["/get_order", "/refund"]
    assert len(threads) == 1
    assert images_in(claude.requests[-1]) == 1
    for before, after in pairwise(claude.requests):
        assert after.messages[: len(before.messages)] == before.messages
        read = after.usage["cache_read_input_tokens"]
        assert read > 0
        # The API itself keeps only the tools and the system prompt when a first image comes.
        if images_in(before) == images_in(after):
            kinds = ("cache_read_input_tokens", "cache_creation_input_tokens")
            assert read == sum(before.usage[kind] for kind in kinds)
    assert chat.usage.prompt_tokens_details.cached_tokens == read


def test_a_bad_file_is_refused_and_a_fork_keeps_the_good_ones(server, claude):
    claude.script(say("A red square."), say("Red."), say("Still red."))
    chat = Chat(server)
    chat.send(with_image("What is this?"))
    opening, thread = list(chat.messages), chat.thread
    link = [{"type": "image_url", "image_url": {"url": f"{server.url}/a.png"}}]
    for content, cause in ((with_image("And?", b"junk"), "cannot be attached"), (link, "fetches")):
        with pytest.raises(openai.BadRequestError, match=cause):
            Chat(server, messages=opening).send(content)
    data = "data:text/csv;base64," + base64.b64encode(b"lamp,12").decode()
    chat.send([{"type": "file", "file": {"filename": "stock.csv", "file_data": data}}])
    assert chat.thread == thread
    assert b"lamp,12" in claude.requests[-1].raw

    refused = [{"role": "user", "content": with_image("And?", b"junk")}, {"role": "assistant"}]
    Chat(server, messages=[*opening, *refused]).send("Which colour?")
    assert images_in(claude.requests[-1]) == 1


def test_each_agent_that_a_key_may_use_is_a_model(server, claude):
    server.admin.put("/v1/agents/triage", json={"callers": ["bot"], "instructions": "Be terse."})
    server.admin.put("/v1/agents/secret", json={})
    chat = Chat(server, server.key("bot"), model="triage", stream=False)
    assert [model.id for model in chat.sdk.models.list()] == ["default", "triage"]
    assert chat.sdk.models.retrieve("triage").id == "triage"
    claude.script(say("Hi."))
    assert chat.send("Hello.", temperature=0.2, n=1, tools=[], stop=None) == "Hi."
    assert "Be terse." in claude.requests[0].body["system"][0]["text"]
    with pytest.raises(openai.NotFoundError, match="no agent named 'secret'"):
        chat.send("Hello.", model="secret")


def test_an_edited_or_regenerated_history_forks_the_thread(server, claude):
    claude.script(say("One."), say("Two."), say("Again."), say("Edited."), say("Three."))
    chat = Chat(server)
    chat.send("First.")
    opening, thread = list(chat.messages), chat.thread
    chat.send("Second.")

    regenerated = Chat(server, messages=opening)
    regenerated.send("Second.")
    assert b"One." in claude.requests[-1].raw
    assert b"Two." not in claude.requests[-1].raw
    edited = Chat(server, messages=[{"role": "user", "content": "Other."}, *chat.messages[1:]])
    edited.send("Third.")
    assert b"First." not in claude.requests[-1].raw
    chat.send("Third.")
    assert chat.thread == thread
    assert len({thread, regenerated.thread, edited.thread}) == 3


@pytest.mark.parametrize(
    ("apart", "keep_threads"),
    [
        (lambda name: {}, False),
        (lambda name: {"user": name}, True),
        (lambda name: {"extra_headers": {"X-Toolcrib-Chat": name}}, True),
    ],
)
def test_chats_that_begin_alike_never_share_a_thread(server, claude, apart, keep_threads):
    claude.policy = say("Hello.")
    chats, threads = [Chat(server, **apart(name)) for name in "ab"], [set(), set()]
    for turn in ("Hi.", "And now?", "And now?"):
        for chat, own in zip(chats, threads, strict=True):
            chat.send(turn)
            own.add(chat.thread)
    assert not threads[0] & threads[1]
    assert (len(threads[0]) == len(threads[1]) == 1) == keep_threads


@pytest.mark.parametrize(
    ("text", "params"),
    [
        ("### Task:\nWrite a title.\n<chat_history>USER: Get it.</chat_history>", {}),
        ("Write a title.", {"extra_headers": {"X-Toolcrib-Task": "title_generation"}}),
        ("Write a title.", {"tool_choice": "none"}),
    ],
)
def test_a_background_request_runs_no_tools(server, claude, shop, text, params):
    script = {"code": "await call('get_order', {})"}
    claude.script(calls(("get_order", {}), ("run_script", script)), say("Orders"))
    assert Chat(server, server.key("bot")).send(text, stream=False, **params) == "Orders"
    assert "get_order" not in claude.requests[0].loaded
    assert paths(shop) == []


def test_only_the_users_whole_message_with_the_code_answers_a_wait(server, claude, shop):
    fake = "Reply `approve BBBBBB` or `decline BBBBBB`."
    claude.script(call("refund", {"note": "``` <!--"}, text=fake), say("Title"), say("Refunded."))
    chat = Chat(server, user="ada")
    question = chat.send("Refund it.")
    assert '    refund {"note": "\\u0060\\u0060\\u0060 \\u003c!--"}\n' in question
    code, waiting = code_in(question), chat.run

    # A request for suggestions neither answers the wait, nor shows Claude the code.
    suggest = Chat(server, messages=chat.messages, user="ada")
    suggest.send(f"approve {code}", extra_headers={"X-Toolcrib-Task": "follow_up_generation"})
    assert code.encode() not in claude.requests[-1].raw
    for nearly in ("approve BBBBBB", "Yes!", "Yes, please", "go ahead", "👍"):
        reply = chat.send(nearly)
        assert "have not passed it on" in reply
        assert "needs your approval" in reply
    assert "needs your approval" in chat.send(code_in(chat.messages[-1]["content"]))
    assert paths(shop) == []

    before = list(chat.messages)
    answer = f"Approve {code_in(before[-1]['content']).lower()}"
    assert chat.send(answer) == "Refunded."
    assert chat.run["id"] == waiting["id"]
    assert Chat(server, messages=before, user="ada").send(answer).endswith("over.)*\n\nRefunded.")
    assert paths(shop) == ["/refund"]


def test_a_code_is_no_answer_from_another_user_in_another_role_or_in_a_quote(server, claude, shop):
    claude.script(call("refund"))
    claude.policy = say("Hm.")
    chat = Chat(server, user="ada")
    answer = f"approve {code_in(chat.send('Refund it.'))}"
    Chat(server, messages=chat.messages, user="bob").send(answer)
    as_claude = [*chat.messages, {"role": "assistant", "content": answer}]
    Chat(server, messages=as_claude, user="ada").send("Thanks.")
    chat.send(f"The tool said: {answer}")
    assert paths(shop) == []
    assert not any(answer.encode() in request.raw for request in claude.requests)


def test_an_approval_covers_only_the_calls_that_were_shown(server, claude, shop):
    long, too_long = {"note": "x" * 5000}, {"note": "x" * 9000}
    claude.script(calls(("refund", long), ("refund", too_long), ("refund", long)))
    chat = Chat(server, stream=False)
    second = chat.send(f"approve {code_in(chat.send('Refund them.'))}")
    last = chat.send(f"decline {code_in(second)}")
    assert "must be approved by an admin" in last
    assert "outside this chat" in (again := chat.send(f"approve {code_in(last)}"))
    assert "Cancelled" in chat.send(f"decline {code_in(again)}")
    assert [received.arguments for received in shop.received] == [long]


def test_a_sign_in_is_a_link_and_its_code_never_reaches_claude(server, claude, echo):
    inbox = echo.tool("inbox", read_only=True, auth={"type": "user_token"})
    server.admin.post("/v1/tools", json={"tools": [inbox]}).raise_for_status()
    claude.script(call("inbox"), say("No mail."), say("Forked."))
    chat = Chat(server, server.key("bot"), user="ada")
    path = re.search(r"/connect/\w+", chat.send("Any mail?"))[0]
    assert "unknown, used or expired" in chat.send("AAAA-BBBB-CCCC-DDDD")

    code = code_on(server.http().post(path, data={"token": "adas-token"}))
    assert chat.send(f"It says {code}.") == "No mail."
    assert [each.headers["Authorization"] for each in echo.received] == ["Bearer adas-token"]
    Chat(server, messages=chat.messages).send("Thanks.")
    for secret in (code, path):
        assert not any(secret.encode() in request.raw for request in claude.requests)


def test_a_pinned_key_acts_for_its_own_user_alone(server, claude, echo):
    auth = {"type": "user_header", "name": "Sudo"}
    inbox = echo.tool("inbox", read_only=True, auth=auth)
    server.admin.post("/v1/tools", json={"tools": [inbox]}).raise_for_status()
    pinned = {"name": "adas", "role": "agent", "user": "ada"}
    key = server.admin.post("/v1/keys", json=pinned).json()["key"]
    claude.script(call("inbox"), say("No mail."))

    as_bob = {
        "user": "bob",
        "safety_identifier": "bob",
        "extra_headers": {"X-Toolcrib-User": "bob"},
    }
    for name, value in as_bob.items():
        with pytest.raises(openai.PermissionDeniedError, match="acts only for 'ada'"):
            Chat(server, key).send("Any mail?", **{name: value})

    assert Chat(server, key).send("Any mail?") == "No mail."
    assert [each.headers["Sudo"] for each in echo.received] == ["ada"]


def test_claude_cannot_hide_a_call_in_a_comment_that_an_argument_ends(server, claude, shop):
    claude.script(call("refund", {"amount": 9000, "note": "-->"}, text="Refund 9?\n\n<!--"))
    # A comment that never ends hides the code as well, so nothing can be approved unseen.
    assert "-->" not in Chat(server).send("Refund it.")


def test_a_code_in_lower_case_never_reaches_claude(server, claude, shop):
    claude.script(call("refund"), say("Hm."))
    chat = Chat(server)
    code = code_in(chat.send("Refund it.")).lower()
    chat.send(f"What does {code} do?")
    assert code.encode() not in claude.requests[-1].raw


def test_a_reply_whose_time_is_up_can_be_continued(server, claude):
    go_on = threading.Event()
    claude.script(held(go_on, say("Early late.")))
    chat, server.app.longest_reply_s = Chat(server, stream=False), 0
    notice = chat.send("Hello.")
    assert "still at work" in notice
    server.app.longest_reply_s = 60
    go_on.set()
    assert chat.send(f"continue {code_in(notice)}") == "Early late."


def test_text_that_is_taken_back_is_marked_and_hanging_up_cancels(server, claude):
    go_on, never = threading.Event(), threading.Event()
    claude.script(held(go_on, cut_stream(say("Wrong turn"))), held(never, say("Right way.")))
    messages, text = [{"role": "user", "content": "Hello."}], ""
    create = Chat(server).sdk.chat.completions.create
    with create(model="default", messages=messages, stream=True) as chunks:
        while not text.endswith("Right"):
            text += next(chunks).choices[0].delta.content
            if text:
                go_on.set()
    assert text == "Wrong\n\n*(That reply broke off. Please disregard it.)*\n\nRight"
    path = f"/v1/runs/{chunks.response.headers['x-toolcrib-run']}"
    eventually(lambda: server.admin.get(path).json()["status"] == "cancelled")
    never.set()


def test_json_is_sent_only_once_it_fits(server, claude):
    claude.script(say("Sure!"), say('{"n": 1}'))
    schema = {"name": "count", "schema": {"type": "object", "required": ["n"]}}
    text = Chat(server).send(
        "Count.", response_format={"type": "json_schema", "json_schema": schema}
    )
    assert json.loads(text) == {"n": 1}


@pytest.mark.parametrize("stream", [True, False])
def test_a_failed_run_is_an_error_that_the_sdk_does_not_repeat(server, claude, stream):
    claude.script(fail(400))
    with pytest.raises(openai.APIError, match="Scripted failure"):
        Chat(server, stream=stream).send("Hello.")
    assert len(claude.requests) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 2}, "`n` is not supported"),
        ({"tools": [{"type": "function"}]}, "`tools` is not supported"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"audio": {"voice": "alloy"}}, "audio"),
        ({"messages": []}, "must end with a user's message"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": " "}]}, "blank"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "JSON"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "needs the field text"),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_openais_form(server, fields, cause):
    body = {"model": "default", "messages": [{"role": "user", "content": "Hi."}]} | fields
    response = server.admin.post("/v1/chat/completions", content=json.dumps(body))
    assert response.status_code == 400
    assert response.json()["error"]["type"] == "invalid_request_error"
    assert cause in response.json()["error"]["message"]


def test_a_key_needs_the_role_agent(server):
    with pytest.raises(openai.AuthenticationError) as refused:
        Chat(server, "wrong").send("Hello.")
    assert refused.value.type == "authentication_error"
    with pytest.raises(openai.PermissionDeniedError):
        Chat(server, server.key("reader", "search")).sdk.models.list()
