"""Calls that name their user in a header, and what that means for a thread that people share."""

import json
import re

import pytest

from tests.standin import call, say
from tests.unit.mcp.workshop import OverHttp
from tests.unit.runs.test_attachments import file, ids_in
from toolcrib.operations.direct_call import CallRequest, call_tool

SUDO = {"type": "user_header", "name": "Sudo"}
PRIVATE = "salary-of-4711"


@pytest.fixture
def payslip(crib, echo):
    crib.add(echo.tool("payslip", read_only=True, auth=SUDO), others=0)
    echo.replies["/payslip"] = lambda _: PRIVATE


def sent(request):
    return json.dumps(request.body)


@pytest.mark.parametrize("user", [None, " ", "ann ", "änn", "ann\r\nSudo: root"])
def test_a_call_whose_user_cannot_be_named_reaches_nothing(crib, echo, payslip, user):
    reply = crib.do(call_tool, "payslip", CallRequest(user=user))

    assert reply.is_error
    assert "not called" in reply.content
    assert echo.received == []


@pytest.mark.parametrize(
    "how",
    [
        {"method": "GET"},
        {"body": {"media_type": "application/x-www-form-urlencoded"}},
        {"body": {"media_type": "multipart/form-data"}},
    ],
)
def test_no_argument_names_another_user(crib, echo, how):
    tool = echo.tool("payslip", "", {"sudo": {"type": "string"}}, read_only=True, auth=SUDO)
    crib.add(tool | {"target": tool["target"] | how})

    reply = crib.do(call_tool, "payslip", CallRequest(input={"sudo": "root"}, user="ann"))

    assert "cannot set 'Sudo'" in reply.content
    assert echo.received == []


def test_each_request_to_an_mcp_server_names_its_own_user(crib, request):
    server = OverHttp()
    request.addfinalizer(server.stop)
    request.addfinalizer(crib.app.targets.close)
    target = {"type": "mcp", "url": server.url, "tool": "any"}
    crib.add({"name": "any", "input_schema": {}, "target": target, "read_only": True, "auth": SUDO})

    for user in ("ann", "bob", "ann"):
        crib.do(call_tool, "any", CallRequest(user=user))

    headers = [each["headers"] for each in server.requests]
    calls = [each["sudo"] for each in headers if each.get("mcp-method") == "tools/call"]
    assert calls == ["ann", "bob", "ann"]
    assert all("sudo" in each for each in headers)


def test_an_approved_call_is_made_as_whoever_asked(crib, claude, echo):
    crib.add(echo.tool("resign", auth=SUDO), others=0)
    claude.script(call("resign"), say("Done."))

    run = crib.approve(crib.ask(user="ann"), user="boss")

    assert run.status == "completed"
    assert [each.headers["Sudo"] for each in echo.received] == ["ann"]


@pytest.mark.parametrize("other", ["bob", None])
@pytest.mark.parametrize("with_recap", [False, True])
def test_what_was_fetched_as_one_user_is_in_no_request_for_another(
    crib, claude, payslip, other, with_recap
):
    claude.script(call("payslip"), say(f"It is {PRIVATE}."), say("As I said."), say("Hello."))
    crib.ask("My pay?", user="ann")
    if with_recap:
        crib.deploy(instructions="Be brief.")
    crib.ask("Again?", user="ann")
    assert PRIVATE in sent(claude.requests[-1])

    assert crib.ask("What was that?", user=other).text == "Hello."

    assert len(claude.requests) == 4
    assert PRIVATE not in sent(claude.requests[-1])
    assert "withheld" in sent(claude.requests[-1])


def test_another_user_cannot_read_a_stored_result_even_by_its_id(crib, claude, echo, payslip):
    echo.replies["/payslip"] = lambda _: PRIVATE * 10_000
    claude.script(call("payslip"), say("It is long."))
    crib.ask(user="ann")
    result_id = re.search(r'with id "(\w+)"', claude.requests[-1].result_text)[1]
    script = call("run_script", {"code": f"(await stored('{result_id}'))[:99]"})
    claude.script(script, say("Read."))
    crib.ask(user="ann")
    assert PRIVATE in claude.requests[-1].result_text
    before = len(claude.requests)

    find = call("search_tools", {"query": "read_result"})
    claude.script(script, find, call("read_result", {"id": result_id}), say("Nothing."))
    assert crib.ask(user="bob").text == "Nothing."

    assert not any(PRIVATE in sent(request) for request in claude.requests[before:])


def test_people_share_a_thread_until_a_call_is_made_as_one_of_them(crib, claude, payslip):
    claude.script(say("At noon."), say("Yes."))
    crib.ask("When is lunch?", user="ann")
    crib.ask("Really?", user="bob")

    assert "At noon." in sent(claude.requests[-1])


def test_attachments_belong_to_the_conversation_of_whoever_sent_them(crib, claude, payslip):
    def read_attachment(request):
        return call("run_script", {"code": f"await stored('{ids_in(request)[-1]}')"})

    claude.script(call("payslip"), say("Compared."))
    crib.ask(user="ann", attachments=[file("mine.txt", "text/plain", PRIVATE.encode())])
    before = len(claude.requests)
    claude.script(read_attachment(claude.requests[0]), read_attachment, say("Read."))

    crib.ask(user="bob", attachments=[file("his.txt", "text/plain", b"from Bob")])

    assert not any(PRIVATE in sent(request) for request in claude.requests[before:])
    assert "from Bob" in claude.requests[-1].result_text
