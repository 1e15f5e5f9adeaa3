"""Deciding many calls with the CLI and with `Client`."""

import os
import pty
import re

import pytest

from tests.e2e.test_cli import toolcrib
from tests.standin import calls, say
from toolcrib import Client
from toolcrib.catalog.admit import admit

pytestmark = pytest.mark.usefixtures("words_only")


def payments(*numbers):
    return calls(*(("pay", {"n": n}) for n in numbers), text="These are\nfinal.")


def paid(echo):
    return sorted(request.arguments["n"] for request in echo.received)


def typing(*lines):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, "".join(f"{line}\n" for line in lines).encode())
    return terminal


@pytest.fixture(autouse=True)
def pay(app, claude, echo):
    app.catalog.put([admit(echo.tool("pay", "Pay.", {"n": {"type": "integer"}}))])
    claude.script(payments(1, 2, 3, 4), payments(5, 6), payments(7), say("Done."))


def test_ask_takes_some_calls_by_number_and_then_the_tool_for_the_run(echo):
    done = toolcrib("ask", "Pay.", stdin=typing("1-9", "1, 3-4", "a"))

    assert (done.stdout.strip(), paid(echo)) == ("Done.", [1, 3, 4, 5, 6, 7])
    assert "not one of the choices" in done.stderr and "Claude: These are" in done.stderr
    assert done.stderr.count('call  pay {"n": 1}') == 1
    assert done.stderr.count("approved  by") == 2


def test_runs_approve_takes_the_calls_that_it_names_or_asks(echo):
    waiting = toolcrib("ask", "Pay.")
    command = re.search(r"toolcrib (runs approve .*)", waiting.stderr)[1].split()
    unnamed = command[:3]

    assert "name the calls" in toolcrib(*unnamed).stderr
    assert (toolcrib(*command[:-1]).returncode, paid(echo)) == (3, [1, 2, 3])
    assert toolcrib(*unnamed, stdin=typing("", "y", "n")).stdout.strip() == "Done."
    assert paid(echo) == [1, 2, 3, 5, 6]


def test_a_client_decides_a_list_and_allows_a_tool(echo):
    with Client() as client:
        run = client.ask("Pay.")
        first, *others = [call.call_id for call in run.pending]
        client.approve(run.id, first, False)

        assert client.approve(run.id, others, allow_tool="pay").text == "Done."
    assert (run.explanation, paid(echo)) == ("These are\nfinal.", [2, 3, 4, 5, 6, 7])


def test_a_callbacks_answers_stand_though_someone_else_decides_one_call(echo):
    with Client() as client:
        run, asked = client.ask("Pay."), []

        def approve(call):
            asked.append(call.input["n"])
            if call.input["n"] == 2:
                client.approve(run.id, run.pending[0].call_id, False)
            return call.input["n"] % 2 == 1

        assert client.wait(run.id, approve=approve).text == "Done."
    assert (asked, paid(echo)) == ([1, 2, 3, 4, 5, 6, 7], [3, 5, 7])
