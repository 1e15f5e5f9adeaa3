"""Every call and every admin change leaves one record, which outlasts its thread."""

import json

import pytest

from tests.audit_load import week_of_writes
from tests.standin import call, calls, say
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.errors import Forbidden, Invalid, NotFound, Unavailable
from toolcrib.operations import all_operations, direct_call, keys, runs, sources, threads, tools
from toolcrib.operations.audit import list_audit
from toolcrib.runs.agents import Agent

BOT = Caller(name="bot", role="agent", tools=("pay", "look", "send", "local"))
N = {"n": {"type": "integer"}}


@pytest.fixture(autouse=True)
def stocked(crib, echo):
    local = {"name": "local", "input_schema": {"type": "object"}, "requires_approval": False}
    crib.add(
        echo.tool("pay", properties=N, defer_loading=False),
        echo.tool("send", properties=N, defer_loading=False, requires_approval=False),
        echo.tool("look", properties=N, defer_loading=False, read_only=True),
        local | {"defer_loading": False},
    )


def trail(crib, **filters):
    """Return every record that matches, the oldest first."""
    records, cursor = [], None
    while True:
        page = list_audit(crib.app, LOCAL, cursor=cursor, **filters)
        records += page.records
        if not (cursor := page.next_cursor):
            return records[::-1]


def seen(crib, *fields, **filters):
    return [tuple(getattr(r, name) for name in fields) for r in trail(crib, **filters)]


def decide(crib, run, approve, **fields):
    ids = [pending.call_id for pending in run.pending]
    body = runs.Approval(call_ids=ids, approve=approve, wait_seconds=0, **fields)
    return crib.finish(crib.do(runs.approve, run.id, body))


def gathered(name, count):
    code = f'[call("{name}", {{"n": n}}) for n in range({count})]'
    return call("run_script", {"code": f"import asyncio\nawait asyncio.gather(*{code})"})


def test_a_write_outlasts_its_thread_with_its_approver_and_without_its_result(crib, claude, echo):
    echo.replies["/pay"] = lambda _: "the receipt"
    claude.script(call("look", {"n": 7}), call("pay", {"n": 8}), say("Done."))
    run = crib.approve(crib.ask(caller=BOT, user="ada"), user="grace")
    crib.do(threads.delete_thread, "chat", caller=BOT)

    look, pay, deletion = trail(crib)

    assert (look.tool, look.write, look.arguments) == ("look", False, None)
    assert (look.rule, look.decided_by) == ("needs no approval", None)
    assert (pay.caller, pay.user, pay.run_id) == ("bot", "ada", run.id)
    assert (pay.arguments, pay.outcome) == ({"n": 8}, "succeeded")
    assert (pay.rule, pay.decided_by, pay.decided_by_user) == ("approved", "@local", "grace")
    assert (deletion.action, deletion.caller) == ("delete_thread", "bot")
    assert "receipt" not in pay.model_dump_json()


def test_a_write_has_its_record_before_its_tool_hears_of_it(crib, claude, echo):
    during = []
    echo.replies["/send"] = lambda _: during.extend(seen(crib, "outcome")) or (400, "No.")
    claude.script(call("send", {"n": 1}), say("Done."))

    crib.ask()

    assert (during, seen(crib, "outcome")) == ([("unknown",)], [("failed",)])


def test_calls_that_are_never_made_say_why(crib, claude):
    claude.script(calls(("send", {"n": "one"}), ("pay", {"n": 1})), call("pay", {"n": 2}), say("."))
    run = crib.approve(crib.ask(), approve=False, reason="Too much.")
    crib.ahead_s += 86_401
    crib.app.sweep()
    assert crib.finish(run).status == "completed"
    claude.script(call("pay", {"n": 3}), say("Hello."))
    crib.do(runs.cancel, crib.ask().id)
    crib.ask()

    assert seen(crib, "outcome", "arguments", "reason") == [
        ("refused", None, None),
        ("declined", {"n": 1}, "Too much."),
        ("expired", {"n": 2}, None),
        ("cancelled", {"n": 3}, None),
    ]


def test_a_tool_allowed_for_the_run_names_who_allowed_it(crib, claude):
    claude.script(call("pay", {"n": 1}), call("pay", {"n": 2}), say("Done."))

    crib.approve(crib.ask(), allow_tool="pay", user="grace")

    expected = [("approved", "grace"), ("allowed for the run", "grace")]
    assert seen(crib, "rule", "decided_by_user") == expected


def test_a_call_that_an_agents_rule_allows_names_the_agent(crib, claude):
    crib.app.agents.put("clerk", Agent(allow=["pay"]))
    claude.script(call("pay", {"n": 1}), say("Done."))

    crib.ask(agent="clerk")

    assert seen(crib, "agent", "rule", "decided_by") == [("clerk", "agent's rule", None)]


def test_a_call_that_the_caller_runs_is_recorded_when_it_is_handed_over(crib, claude):
    claude.script(call("local", {"n": 1}), say("Done."))
    run = crib.ask()
    assert seen(crib, "outcome", "arguments") == [("unknown", {"n": 1})]

    body = runs.CallerResult(call_id=run.pending[0].call_id, content="ok", wait_seconds=0)
    crib.finish(crib.do(runs.tool_result, run.id, body))

    assert seen(crib, "outcome") == [("succeeded",)]


@pytest.mark.parametrize(
    ("tool", "count", "outcome"),
    [("pay", 1000, "declined"), ("local", 1000, "unknown"), ("send", 40, "succeeded")],
)
def test_a_scripts_many_calls_each_have_one_record(crib, claude, tool, count, outcome):
    claude.script(gathered(tool, count), say("Done."))
    run = crib.ask(user="ada")
    if tool == "pay":
        decide(crib, run, False)
    crib.do(runs.cancel, run.id)

    expected = [({"n": n}, outcome) for n in range(count)]
    assert seen(crib, "arguments", "outcome", user="ada") == expected


def test_direct_calls_are_recorded_with_a_journal_or_without(crib):
    def direct(name, n):
        body = direct_call.CallRequest(input={"n": n}, user="ada")
        return crib.do(direct_call.call_tool, name, body, caller=BOT)

    direct("look", 1), direct("look", "one"), direct("send", 2), direct("local", 3)
    with pytest.raises(NotFound):
        direct("other_1", 4)

    assert seen(crib, "tool", "outcome", "arguments", user="ada", caller="bot") == [
        ("look", "succeeded", None),
        ("look", "refused", None),
        ("send", "succeeded", {"n": 2}),
        ("local", "refused", None),
        ("other_1", "refused", None),
    ]
    assert seen(crib, "tool", writes=True) == seen(crib, "tool", tool="send") == [("send",)]
    assert trail(crib, user="grace") == trail(crib, caller="@local") == []


def test_a_change_keeps_its_policy_and_no_key_or_secret(crib):
    key = crib.do(keys.create_key, keys.KeyRequest(name="ci", role="agent", tools=["pay"])).key
    crib.do(tools.set_tool, "pay", tools.ToolSettings(requires_approval=False))
    target = {"type": "http", "url": "http://127.0.0.1:9/hunter2?key=hunter2"}
    target["headers"] = {"name": "hunter2", "Authorization": "Bearer hunter2"}
    leaky = {"name": "leaky", "description": "hunter2", "input_schema": {}, "target": target}
    with pytest.raises(Invalid):
        crib.do(tools.put_tool, "leaky", tools.Definition(leaky))
    crib.do(sources.upload_tools, "dry", sources.UploadRequest(tools=[], dry_run=True))

    created, loosened, refused = trail(crib, kind="change")

    assert created.arguments == {"body": {"name": "ci", "role": "agent", "tools": ["pay"]}}
    assert (loosened.tool, loosened.arguments["body"]) == ("pay", {"requires_approval": False})
    assert (loosened.outcome, refused.outcome) == ("succeeded", "refused")
    assert refused.arguments["body"]["target"]["url"] == "http://127.0.0.1:9"
    stored = json.dumps([record.model_dump() for record in trail(crib)])
    assert key not in stored and "hunter2" not in stored


def test_a_change_names_the_person_whose_key_made_it(crib):
    crib.do(tools.delete_tool, "pay", caller=Caller(name="ops", role="admin", user="ada"))

    assert seen(crib, "caller", "action", user="ada") == [("ops", "delete_tool")]


def test_no_change_is_made_that_cannot_be_recorded(crib):
    write = crib.store.write

    def failing(writes):
        if writes[0].partition.startswith("audit"):
            raise Unavailable("The store is down.")
        write(writes)

    crib.store.write = failing
    with pytest.raises(Unavailable):
        crib.do(tools.delete_tool, "pay")

    assert crib.do(tools.get_tool, "pay").name == "pay"


def test_only_an_admin_reads_the_trail_and_no_route_changes_it(crib):
    with pytest.raises(Forbidden):
        crib.do(list_audit, caller=BOT)
    assert [op.method for op in all_operations() if op.path.startswith("/v1/audit")] == ["GET"]


def test_records_have_their_own_retention_and_are_found_by_time(crib):
    crib.deploy(audit_days=90)
    crib.do(tools.delete_tool, "pay")
    between = str(crib.clock())
    crib.ahead_s += 60 * 86_400
    crib.do(tools.delete_tool, "send")

    assert seen(crib, "tool", since=between) == [("send",)]
    assert seen(crib, "tool", until=between) == [("pay",)]
    assert len(trail(crib, since="2020-01-31", until="9999-01-01T00:00:00+02:00")) == 2
    crib.ahead_s += 31 * 86_400
    assert seen(crib, "tool") == [("send",)]


@pytest.mark.parametrize("bad", [{"since": "yesterday"}, {"cursor": "x"}, {"user": ""}])
def test_a_filter_that_cannot_be_read_is_refused(crib, bad):
    with pytest.raises(Invalid):
        list_audit(crib.app, LOCAL, **bad)


def test_a_rare_tool_is_found_over_several_requests(crib):
    for name in ["rare", *["common"] * 1100]:
        crib.app.audit.add(BOT, tool=name, outcome="refused")

    assert list_audit(crib.app, LOCAL, tool="rare").records == []
    assert seen(crib, "tool", tool="rare") == [("rare",)]


def test_a_weeks_writes_by_one_user_are_found_without_reading_the_rest(crib):
    found, rows_read = week_of_writes(crib.app, 10_000)

    assert rows_read <= 4 * found + 4
