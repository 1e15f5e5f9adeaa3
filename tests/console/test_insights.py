import pytest

from tests.console.shop import REFUND, ask, search
from tests.standin import call, say
from toolcrib.access.caller import LOCAL
from toolcrib.operations import insights, runs
from toolcrib.runs.models import RunRequest

pytestmark = pytest.mark.usefixtures("stocked")


def report(server):
    return server.admin.get("/v1/insights").raise_for_status().json()


def test_searches_that_found_nothing_are_counted_by_run_whatever_their_case(server, claude):
    claude.script(search("zebra"), search("zebra"), say("No."), search("yak"), say("No."))
    claude.script(search(" Zebra"), say("No."))
    latest = [ask(server) for _ in range(3)][-1]

    misses = report(server)["found_nothing"]

    assert [(miss["query"], miss["runs"]) for miss in misses] == [(" Zebra", 2), ("yak", 1)]
    assert misses[0]["run_id"] == latest["id"]


def test_a_search_led_to_no_call_only_if_none_of_its_hits_was_called(server, claude):
    claude.script(search("ticket"), search("replies"), search("invoices"))
    claude.script(call("support__get_ticket"), say("Done."))
    ask(server)

    [miss] = report(server)["led_to_no_call"]

    assert (miss["query"], miss["found"]) == ("invoices", ["billing__list_invoices"])


def test_a_run_that_waits_has_not_missed_yet(server, claude):
    claude.script(search("refund"), call("billing__create_refund", REFUND))

    assert ask(server)["status"] == "waiting"
    assert report(server)["led_to_no_call"] == []


def test_an_unused_prefetch_is_no_miss(server, claude, make_app, monkeypatch):
    claude.script(say("Hello."))
    eager = make_app(prefetch=True)
    guess = eager.catalog.get("billing__list_invoices", LOCAL)
    monkeypatch.setattr(eager.search, "prefetch", lambda caller, message: [guess])
    run = runs.start_run(eager, LOCAL, RunRequest(message="Hello."))

    assert "prefetch" in [event.type for event in runs.run_events(eager, LOCAL, run.id).events]
    assert report(server)["runs"] == 1
    assert report(server)["led_to_no_call"] == []


def test_tools_are_claudes_most_used_and_then_the_idle_hot_ones(server, claude):
    server.admin.patch("/v1/tools/stock__get_bin", json={"defer_loading": False})
    claude.script(search("ticket invoices supplier"), call("billing__list_invoices"))
    claude.script(call("support__get_ticket"), call("support__get_ticket"))
    claude.script(search("stock__get_pallet"), call("stock__get_pallet"), say("Done."))
    ask(server)
    server.admin.delete("/v1/tools/stock__get_pallet")
    assert server.admin.post("/v1/tools/support__send_email/call", json={}).json()["run_id"]

    found = report(server)

    assert [tuple(tool.values()) for tool in found["tools"]] == [
        ("support__get_ticket", 2, False),
        ("billing__list_invoices", 1, False),
        ("stock__get_bin", 0, True),
    ]
    assert (found["runs"], found["hot_count"]) == (1, 1)


def test_only_the_latest_runs_are_covered(server, claude, monkeypatch):
    monkeypatch.setattr(insights, "MAX_RUNS", 100)
    claude.policy = lambda request: say("Hello.")
    made = [ask(server) for _ in range(102)]

    found = report(server)

    assert (found["runs"], found["since"]) == (100, made[2]["created_at"])


def test_the_report_is_for_admins_and_names_only_their_tools(server, claude):
    claude.script(search("ticket invoices"), call("support__get_ticket"))
    claude.script(search("supplier"), say("Done."))
    ask(server)
    narrow = server.http(server.key("narrow", "admin", ["orders__*"])).get("/v1/insights")

    assert narrow.json()["runs"] == 1
    assert "__" not in narrow.text
    assert server.http(server.key("bot")).get("/v1/insights").status_code == 403
