import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.e2e.test_examples import blocks
from tests.standin import call, calls, say
from toolcrib import AsyncClient, Client, errors
from toolcrib.operations import runs
from toolcrib.operations.tools import list_tools

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:Searched by words alone")
ID = {"id": {"type": "string"}}


@pytest.fixture(params=["local", "server"])
def client(request, words_only, claude, echo, monkeypatch):
    """An admin's client, with a catalog too large to load whole. `Client()` reaches the same."""
    monkeypatch.setenv("TOOLCRIB_PREFETCH", "false")
    if request.param == "server":
        server = request.getfixturevalue("server")
        monkeypatch.setenv("TOOLCRIB_URL", server.url)
        monkeypatch.setenv("TOOLCRIB_API_KEY", server.admin_key)
    with Client() as client:
        client.add(
            echo.tool("get_invoice", "What did we charge?", ID, read_only=True),
            echo.tool("refund_invoice", "Refund a payment.", ID),
            *(echo.tool(f"filler_{n}", read_only=True) for n in range(120)),
        )
        yield client


on_server = pytest.mark.parametrize("client", ["server"], indirect=True)
on_local = pytest.mark.parametrize("client", ["local"], indirect=True)


def find(query, **more):
    return call("search_tools", {"query": query, **more})


def repeat_result(request):
    return say(request.result_text)


def run_page(name):
    scope = {"__name__": "__main__"}
    for code in blocks(f"docs/{name}", "python"):
        exec(code, scope)
    for value in scope.values():
        if isinstance(value, Client):
            value.close()


class FailsOnce:
    """A connection on which the first request for one operation gets no answer."""

    def __init__(self, connection, operation):
        self._connection, self._failing = connection, operation

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def send(self, operation, *args, **kwargs):
        if operation is self._failing:
            self._failing = None
            raise errors.Unavailable("No answer.")
        return self._connection.send(operation, *args, **kwargs)


def test_the_examples_in_the_manual_run(client, claude, echo, capsys):
    claude.script(find("get_invoice"), call("get_invoice", {"id": "42"}), say("90 dollars"))
    claude.script(find("refund"), call("refund_invoice", {"id": "42"}), say("Done"))
    claude.script(find("warehouse"), call("stock_level", {"sku": "A-1"}), repeat_result)
    run_page("python.md")

    printed = capsys.readouterr().out
    for text in ("completed 90 dollars", "call refund_invoice", "12 of A-1", "['refund_invoice', "):
        assert text in printed
    assert [each.path for each in echo.received] == ["/get_invoice", "/refund_invoice"]


def test_tools_are_imported_listed_and_deleted(client, echo, tmp_path):
    (file := tmp_path / "tools.json").write_text(json.dumps([echo.tool("ship"), echo.tool("pack")]))
    client.import_file(file, "depot", dry_run=True)
    assert client.tools("depot") == []

    client.import_file(file, "depot", approval="never")
    assert not client.get("depot__ship").requires_approval
    assert client.search("ship")[0].name == "depot__ship"
    client.delete("depot__ship")
    assert [tool.name for tool in client.tools("depot")] == ["depot__pack"]
    assert len(client.tools()) == 123


def test_both_connections_raise_the_same_errors(client, echo, tmp_path):
    ended = client.call("refund_invoice", approve=lambda call: False).run_id
    for error, attempt in [
        (errors.Invalid, lambda: client.search("x", limit=0)),
        (errors.Invalid, lambda: client.search("(", mode="regex")),
        (errors.Invalid, lambda: client.ask(" ")),
        (errors.Invalid, lambda: client.search("\ud800")),
        (errors.Invalid, lambda: client.call("get_invoice", {"id": object()})),
        (errors.Invalid, lambda: client.call("get_invoice", {"n": float("nan")})),
        (errors.Invalid, lambda: client.call("refund_invoice", idempotency_key="é")),
        (errors.Invalid, lambda: client.start("Hello", colour="red")),
        (errors.Invalid, lambda: client.add(echo.tool("slow", timeout_seconds=-1))),
        (errors.Invalid, lambda: client.import_file(tmp_path, approval="sometimes")),
        (errors.Invalid, lambda: client.loop(saved="{}")),
        (errors.Invalid, lambda: client.loop([{"name": "search_tools"}])),
        (errors.NotFound, lambda: client.get("nothing")),
        (errors.NotFound, lambda: client.call("nothing")),
        (errors.NotFound, lambda: client.run("run_0")),
        (errors.NotFound, lambda: client.ask("Hello", functions=[find])),
        (errors.Conflict, lambda: client.approve(ended, "call")),
    ]:
        with pytest.raises(error):
            attempt()


@on_server
def test_a_server_refuses_bad_keys_and_low_roles(client, server):
    with Client(server.url, "wrong") as other, pytest.raises(errors.Unauthenticated):
        other.search("invoice")
    with Client(server.url, server.key("s", "search")) as other, pytest.raises(errors.Forbidden):
        other.call("get_invoice")


def test_a_search_without_the_model_warns(client):
    with pytest.warns(UserWarning, match="words alone"):
        assert client.search("refund")[0].name == "refund_invoice"


def test_a_wrong_address_or_a_garbled_key_is_named(echo):
    with Client(echo.url, "key") as client, pytest.raises(errors.Unavailable, match=echo.url):
        client.search("invoice")
    with pytest.raises(errors.Invalid, match="TOOLCRIB_API_KEY"):
        Client(echo.url, "two\nlines")
    with pytest.raises(errors.Invalid, match="needs a key"):
        Client(echo.url)
    with pytest.raises(errors.Invalid, match="`home`"):
        Client("./data")


@on_local
def test_an_unknown_field_is_refused_with_the_known_ones(client):
    with pytest.raises(errors.Invalid, match=r"bearer: .* The fields are .*auth"):
        client.import_file("shop.json", "shop", bearer="shop")


def test_a_reason_for_declining_is_passed_on(client):
    run_id = client.call("refund_invoice").run_id
    assert "Too late" in client.approve(run_id, "call", False, reason="Too late").result.content


def test_threads_can_share_a_client(client, claude):
    claude.policy = lambda request: say(request.user_text)

    def work(n):
        reply = client.call("get_invoice", {"id": str(n)})
        hit = client.search(f"filler_{n}")[0]
        return json.loads(reply.content)["arguments"]["id"], hit.name, client.ask(f"m{n}").text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [
            (str(n), f"filler_{n}", f"m{n}") for n in range(16)
        ]


def test_a_function_gives_json_or_an_error_result(client, claude):
    def due(größe: int):
        return {"on": date(2027, 1, größe)}

    client.add(due, read_only=True)
    [name] = client.get("due").input_schema["properties"]
    claude.script(calls(("due", {name: 2}), ("due", {name: 99})), say("Done"))

    assert client.ask("When?", functions=[due]).status == "completed"
    good, bad = claude.requests[-1].results
    assert good["content"] == '{"on":"2027-01-02"}'
    assert bad["is_error"] and bad["content"].startswith("ValueError: day")


@pytest.fixture
def pay(client, claude):
    def pay():
        pay.count += 1
        return "paid"

    pay.count = 0
    client.add(pay)
    claude.script(call("pay"), repeat_result)
    return pay


def test_a_function_waits_for_approval(client, pay):
    run = client.ask("Pay.", functions=[pay])
    assert (run.status, pay.count) == ("waiting", 0)
    assert client.wait(run.id, functions=[pay], approve=lambda call: True).text == "paid"


@on_local
def test_an_approval_that_came_too_late_is_not_asked_for_again(client, make_app, echo):
    asked = []

    def slowly(call):
        asked.append(call)
        assert len(asked) == 1
        return True

    client.connection.close()
    client.connection.app = make_app(clock=lambda: time.time() + 90_000 * len(asked))
    assert client.call("refund_invoice", approve=slowly).is_error
    assert echo.received == []


@on_local
def test_waiting_takes_up_a_run_whose_process_has_ended(client, claude):
    claude.script(say("Hello."))
    with Client() as ended:
        app = ended.connection.app
        app.backend = replace(app.backend, queue=SimpleNamespace(send=lambda task: None))
        run = ended.start("Hello?")
    assert client.wait(run.id).text == "Hello."


def test_a_listing_of_several_pages_is_read_whole(client):
    whole = client.connection.read_all(list_tools, limit=50)
    assert len(whole.tools) == 122
    assert (whole.tools, whole.next_cursor) == (client.tools(), None)


def test_a_function_runs_once_for_many_clients(client, pay):
    run = client.ask("Pay.", approve=lambda call: True)
    together = threading.Barrier(4)

    def follow(_):
        with Client() as other:
            together.wait()
            other.wait(run.id, functions=[pay])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(follow, range(4)))
    assert (client.wait(run.id).text, pay.count) == ("paid", 1)


def test_a_result_that_was_not_delivered_is_sent_again(client, pay):
    run = client.ask("Pay.", approve=lambda call: True)
    client.connection = FailsOnce(client.connection, runs.tool_result)
    with pytest.raises(errors.Unavailable, match=f"No answer. The run {run.id} goes on"):
        client.wait(run.id, functions=[pay])

    with Client() as other:
        assert other.wait(run.id, functions=[pay]).status == "waiting"
    assert (client.wait(run.id, functions=[pay]).text, pay.count) == ("paid", 1)


def test_coroutines_run_in_the_callers_event_loop(client, claude):
    loops = []

    async def look_up():
        loops.append(asyncio.get_running_loop())
        return "found"

    async def approve(call):
        return bool(await look_up())

    async def main():
        async with AsyncClient() as client:
            await client.add(look_up)
            run = await client.ask("Look.", functions=[look_up], approve=approve)
        assert (run.text, loops) == ("found", [asyncio.get_running_loop()] * 2)

    claude.script(call("look_up"), repeat_result)
    asyncio.run(main())


@on_server
def test_a_cancelled_task_approves_nothing(client, claude, echo):
    asked, release, approved = threading.Event(), threading.Event(), threading.Event()

    def slowly(request):
        asked.set()
        release.wait(30)
        return call("refund_invoice")

    async def main():
        async with AsyncClient() as other:
            run = await other.start("Refund.")
            task = asyncio.create_task(other.wait(run.id, approve=lambda call: approved.set()))
            await asyncio.to_thread(asked.wait)
            task.cancel()
            await asyncio.wait([task])
            release.set()
            assert (await other.wait(run.id)).status == "waiting"
            assert not await asyncio.to_thread(approved.wait, 1)

    claude.script(slowly)
    asyncio.run(main())


def test_the_async_client_has_every_method():
    assert {n for n in vars(Client) if n[0] != "_"} == {n for n in vars(AsyncClient) if n[0] != "_"}


def test_importing_the_client_loads_nothing_heavy():
    code = """
import sys, toolcrib
assert "pydantic" not in sys.modules
toolcrib.Client
assert not {"anthropic", "numpy", "boto3", "jsonschema", "fastapi", "typer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
