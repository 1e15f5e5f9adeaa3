"""A restriction holds until an admin lifts it, and no setting is dropped in silence."""

import json

import pytest

from tests.unit.catalog.samples import api, by_name, tool
from toolcrib.errors import Invalid, Unavailable


def http(name, method, path="/things", **fields):
    target = {"type": "http", "method": method, "url": f"https://shop.example{path}"}
    return tool(name, target=target, **fields)


def one_operation(method, path):
    return api() | {"paths": {path: {method: {"operationId": "report"}}}}


@pytest.mark.parametrize("method", ["DELETE", "PUT", "PATCH"])
def test_a_method_that_writes_is_never_read_only(crib, file, method):
    report = crib("import", file([http("t", method, read_only=True)]))

    assert "not read_only" in report["notes"][0]
    assert crib("tools", "show", "t")["requires_approval"]
    with pytest.raises(Invalid, match="--no-approval"):
        crib("tools", "set", "t", "--read-only")


def test_an_import_names_the_gets_that_wait(crib, file):
    output = crib("import", file(one_operation("get", "/door/open")), text=True)

    assert "--read-only`: shop__report" in output


STAFF = api(hr_list="get", DeleteUser="post", orders="get", **{"files.drop": "post"})


@pytest.mark.parametrize(
    ("glob", "gone"),
    [
        ("s__hr*", {"hr_list"}),
        ("*__hr*", {"hr_list"}),
        ("hr*, Delete*", {"hr_list", "DeleteUser"}),
        ("delete*", {"DeleteUser"}),
        ("files_*", {"files_drop"}),
        ("*s", {"orders"}),
    ],
)
def test_a_glob_does_what_was_meant(crib, file, glob, gone):
    stored = crib("import", file(STAFF), "--source", "s", "--exclude", glob)["stored"]

    kept = {name.removeprefix("s__") for name in stored}
    assert kept == {"hr_list", "DeleteUser", "orders", "files_drop"} - gone


@pytest.mark.parametrize(
    "option",
    [("--exclude", "s*"), ("--exclude", "^hr.*"), ("--include", "hr*,ordrs"), ("--tag", "h,x")],
)
def test_a_filter_that_matches_nothing_stops_the_import(crib, file, option):
    with pytest.raises(Invalid, match=f"No tool matches {option[0]}"):
        crib("import", file(STAFF), "--source", "s", *option)

    assert crib("tools", "list")["tools"] == []


def test_a_later_filter_is_checked_too_but_stops_no_sync(crib, file):
    crib("import", file(STAFF), "--source", "s")
    with pytest.raises(Invalid, match="No tool matches"):
        crib("sources", "set", "s", "--exclude", "hrr*")
    crib("sources", "set", "s", "--exclude", "hr*")
    file(api(orders="get"))

    assert "No tool of s matches --exclude 'hr*'." in crib("sources", "sync", "s")["notes"]


@pytest.mark.parametrize("option", ["--read-only", "--no-approval"])
@pytest.mark.parametrize(
    ("method", "path", "waits"),
    [("delete", "/a/{id}", True), ("post", "/everything", True), ("post", "/a/{key}", False)],
)
def test_a_loosening_is_for_one_operation(crib, file, option, method, path, waits):
    crib("import", file(one_operation("post", "/a/{id}")))
    crib("tools", "set", "shop__report", option, "--timeout", 5)
    file(one_operation(method, path))
    crib("sources", "sync")

    shown = crib("tools", "show", "shop__report")
    assert (shown["requires_approval"], shown["timeout_seconds"]) == (waits, 5)


def test_a_sync_does_not_carry_a_waiver_to_another_operation(crib, file):
    crib("import", file([http("t", "POST", requires_approval=False)]), "--source", "s")
    file([http("t", "DELETE", requires_approval=False)])

    assert crib("sources", "sync")["held"] == ["s__t"]
    assert crib("tools", "show", "s__t")["requires_approval"]


@pytest.mark.parametrize(
    ("tightening", "name"),
    [
        (("sources", "set", "shop", "--approval", "writes"), "shop__pay"),
        (("tools", "set", "shop__pay", "--approval"), "shop__pay"),
        (("tools", "set", "own", "--no-read-only"), "own"),
    ],
)
def test_a_restore_loosens_approval_only_when_told_to(crib, file, tightening, name):
    crib("import", file(api(pay="post")), "--approval", "never")
    crib("import", file([tool("own", read_only=True)], "own.json"))
    backup = file(crib("export"), "backup.json")
    crib(*tightening)

    assert crib("import", backup, "--dry-run")["held"] == [name]
    assert crib("import", backup)["held"] == [name]
    assert crib("tools", "show", name)["requires_approval"]
    assert "requires_approval" in crib("import", backup, "--loosen")["changed"][name]
    assert not crib("tools", "show", name)["requires_approval"]


@pytest.mark.parametrize("is_restore", [False, True])
def test_an_import_that_breaks_off_shows_as_unfinished(crib, file, monkeypatch, is_restore):
    from toolcrib.client.connection import Local

    many = file([tool(f"t{n}") for n in range(501)], "many.json")
    crib("import", many, "--source", "s")
    again = [file(crib("export"))] if is_restore else [many, "--source", "s"]
    send, batches = Local.send, []

    def send_one_batch(self, operation, *args, **kwargs):
        batches.extend([operation] * (operation.method == "POST"))
        if len(batches) > 1:
            raise Unavailable("The connection is lost.")
        return send(self, operation, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Local, "send", send_one_batch)
        crib("import", *again)

    assert "unfinished" in crib("sources", text=True)
    crib("import", *again)
    assert "unfinished" not in crib("sources", text=True)


def test_hints_add_up_until_they_are_reset(crib, file):
    crib("import", file([tool("t", hints=["own"])]), "--source", "s")
    for hint in ("a", "b", "a"):
        crib("tools", "set", "s__t", "--hint", hint)
    file([tool("t", hints=["own", "new"])])
    crib("sources", "sync")

    assert by_name(crib("tools", "list"))["s__t"]["hints"] == ["own", "new", "a", "b"]
    assert crib("tools", "set", "s__t", "--reset", "hints")["hints"] == ["own", "new"]


def test_a_base_url_that_is_not_used_gets_a_note(crib, file):
    report = crib("import", file([http("t", "POST")]), "--base-url", "https://staging.example")

    assert "--base-url is not used" in report["notes"][0]


def test_the_worker_syncs_changes_and_removes_a_large_source(crib, site, server, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_URL", server.url)
    monkeypatch.setenv("TOOLCRIB_API_KEY", server.admin_key)
    site.pages["/t"] = [tool(f"t{n}") for n in range(2002)]
    crib("import", f"{site.url}/t", "--source", "s")
    site.pages["/t"].pop()

    assert crib("sources", "sync", "s", "--dry-run")["removed"] == ["s__t2001"]
    assert crib("sources", "sync", "s")["removed"] == ["s__t2001"]
    crib("sources", "set", "s", "--timeout", 7)
    assert crib("tools", "show", "s__t999")["timeout_seconds"] == 7
    pages = site.pages.pop("/t")
    assert "503" in json.dumps(crib("sources", "sync", "s", status=1)["refused"])
    assert len(crib("sources", "remove", "s")["removed"]) == len(pages)
    assert crib("sources")["sources"] == []


def test_a_large_removal_outlives_its_message(app, monkeypatch):
    from tests.servers import eventually
    from toolcrib.access.caller import Caller
    from toolcrib.operations import sources as ops

    admin = Caller(name="ops", role="admin")
    tools = [tool(f"t{n}") for n in range(2001)]
    ops.upload_tools.function(app, admin, "s", ops.UploadRequest(tools=tools))
    with monkeypatch.context() as patch:
        patch.setattr(app.backend.queue, "send", lambda task, delay_s=0: None)
        report = ops.delete_source.function(app, admin, "s")

    assert report.removed == []
    assert app.sources.get("s").unfinished == "removal"
    app.sweep(ahead_s=120)
    eventually(lambda: app.source_tasks.get(report.task_id).report)
    assert list(app.catalog.scan()) == []


def test_an_author_may_say_that_a_deletion_is_not_destructive(crib, file):
    given = file([http("t", "DELETE", destructive=False), http("del", "POST", destructive=False)])
    crib("import", given)

    assert not any(each["destructive"] for each in crib("tools", "list")["tools"])
    assert crib("import", given)["changed"] == {}
