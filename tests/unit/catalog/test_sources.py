import json
import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic import ValidationError

from tests.unit.catalog.samples import api, by_name, tool
from toolcrib import alarms
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.bootstrap import App
from toolcrib.client import importing
from toolcrib.client.connection import Local
from toolcrib.errors import Conflict, Forbidden, Invalid, Unavailable
from toolcrib.operations import sources as ops
from toolcrib.operations.search import SearchRequest, search
from toolcrib.operations.tools import Definition, Definitions, put_tool, put_tools
from toolcrib.ports import Put, Task
from toolcrib.sources import plan
from toolcrib.sources.export import Export, restore
from toolcrib.sources.source import Source, SourceSettings, check_name, name_from

ADMIN = Caller(name="ops", role="admin")
COMMAND = {"type": "stdio", "command": sys.executable, "args": ["-m", "mcp_server_time"]}


class Interrupted:
    """A store that calls a function before or after the first write that `matches`."""

    def __init__(self, store, matches, before=lambda: None, after=lambda: None):
        self.store, self.matches, self.before, self.after = store, matches, before, after
        self.has_fired = False

    def __getattr__(self, name):
        return getattr(self.store, name)

    def write(self, writes):
        if self.has_fired or not any(map(self.matches, writes)):
            return self.store.write(writes)
        self.has_fired = True
        self.before()
        self.store.write(writes)
        self.after()


def counts_tools(number):
    """Match the write that ends a batch, after which the source has this many tools."""
    return lambda w: w.partition == "sources" and json.loads(w.value)["tool_count"] == number


def import_through(store, app, path):
    other = App(app.settings, replace(app.backend, store=store))
    return importing.Import(Local(other), "s", {}, False, False).run(str(path))


def names(crib):
    return list(by_name(crib("tools")))


def test_a_dropped_tool_leaves_the_catalog_and_a_warm_search(app, crib, file):
    def found():
        return [hit.name for hit in search(app, LOCAL, SearchRequest(query="ping")).tools]

    crib("import", file([tool("ping"), tool("pong")]), "--source", "s")
    assert found() == ["s__ping"]
    report = crib("import", file([tool("pong"), tool("echo")]), "--source", "s")

    assert (report["added"], report["removed"]) == (["s__echo"], ["s__ping"])
    assert found() == []


def test_a_file_and_a_source_cannot_take_over_each_others_tools(crib, file):
    crib("import", file([tool("s__plain")]))
    crib("import", file([tool("own"), tool("plain")]), "--source", "s", status=1)
    crib("import", file([tool("s__own")]), status=1)

    assert list(by_name(crib("tools", "--source", "s"))) == ["s__own"]
    crib("sources", "remove", "s")
    assert names(crib) == ["s__plain"]


@pytest.mark.parametrize(
    "broken", [tool("b", input_schema=7), tool("b", description=float("nan")), {"nmae": "b"}]
)
def test_a_refused_definition_keeps_its_older_version(crib, file, broken):
    crib("import", file([tool("a"), tool("b")]), "--source", "s")
    crib("import", file([tool("a"), broken]), "--source", "s", status=1)

    assert names(crib) == ["s__a", "s__b"]


def test_an_import_that_breaks_off_removes_nothing(app, crib, file):
    crib("import", file([tool("old")]), "--source", "s")

    def fail():
        raise Unavailable("The connection broke.")

    store = Interrupted(app.backend.store, counts_tools(2), after=fail)
    with pytest.raises(Unavailable):
        import_through(store, app, file([tool("new")]))
    assert names(crib) == ["s__new", "s__old"]
    assert crib("sources", "show", "s")["tool_count"] == 2


@pytest.mark.parametrize("batches_before", [1, 2])
def test_of_two_imports_at_once_the_later_stands(app, crib, file, monkeypatch, batches_before):
    def later():
        crib("import", file([tool("c")], "later.json"), "--source", "s")

    monkeypatch.setattr(importing, "BATCH_TOOLS", 1)
    store = Interrupted(app.backend.store, counts_tools(batches_before), after=later)
    with pytest.raises(Conflict, match="Another import"):
        import_through(store, app, file([tool("a"), tool("b")]))

    assert names(crib) == ["s__c"]
    assert crib("sources", "show", "s")["tool_count"] == 1


def test_an_import_that_is_overtaken_as_it_writes_leaves_nothing(app, crib, file):
    def later():
        crib("import", file([tool("b")], "b.json"), "--source", "s")

    store = Interrupted(app.backend.store, lambda write: write.key == "s__a", before=later)
    with pytest.raises(Conflict, match="Another import"):
        import_through(store, app, file([tool("a")]))

    assert names(crib) == ["s__b"]


def test_a_sync_during_an_import_reads_the_new_document(app, crib, file):
    crib("import", file([tool("old")], "old.json"), "--source", "s")
    store = Interrupted(
        app.backend.store,
        lambda write: write.partition == "imports",
        after=lambda: crib("sources", "sync", "s"),
    )

    assert import_through(store, app, file([tool("new")])).added == []
    assert names(crib) == ["s__new"]


def test_an_override_made_while_an_import_writes_is_kept(app, crib, file):
    crib("import", file([tool("a")]), "--source", "s")
    store = Interrupted(
        app.backend.store,
        lambda write: write.key == "s__a",
        before=lambda: crib("tools", "set", "s__a", "--disabled"),
    )
    import_through(store, app, file([tool("a", description="New.")]))

    shown = crib("tools", "show", "s__a")
    assert (shown["description"], shown["enabled"]) == ("New.", False)


def test_rows_with_fields_of_a_later_release_are_read_but_such_requests_are_not(app, crib, file):
    def with_later_field(value):
        nested = {"definition", "target", "auth"} & value.keys()
        return value | {key: with_later_field(value[key]) for key in nested} | {"later": 1}

    crib("import", file([tool("a", "https://a.example")]), "--source", "s", "--bearer", "S")
    tools, store = crib("tools"), app.backend.store
    for partition in ("catalog/tools", "records", "sources"):
        [item] = store.scan(partition)
        value = with_later_field(json.loads(item.value))
        store.write([Put(partition, item.key, json.dumps(value).encode())])

    assert crib("tools") == tools
    crib("sources", "set", "s", "--timeout", 5)
    assert crib("tools", "set", "s__a", "--hot")["timeout_seconds"] == 5
    assert crib("sources", "sync")["stored"] == ["s__a"]
    for part in (
        {"sources": [{"name": "s", "later": 1}]},
        {"tools": [{"definition": {}, "later": 1}]},
    ):
        with pytest.raises(ValidationError, match="later"):
            ops.RestoreRequest(**part)


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_large_source_is_pruned_in_ranges(crib, file, monkeypatch, most):
    monkeypatch.setattr(importing, "PRUNE_NAMES", most)
    kept = [tool(name) for name in ("a.b", "a_b", "m", "m-", "é")]
    crib("import", file([*kept, *map(tool, ["-", "a", "a_c", "m0", "zz"])]), "--source", "s")
    crib("import", file([tool("x")], "other.json"), "--source", "s2")

    report = crib("import", file(kept), "--source", "s")
    assert report["removed"] == ["s__-", "s__a", "s__a_c", "s__m0", "s__zz"]
    assert names(crib) == sorted(["s2__x", *report["stored"]])
    assert crib("sources", "show", "s")["tool_count"] == len(kept)


@pytest.mark.parametrize("lost", ["item.json", "operation.json"])
def test_a_missing_part_of_a_document_removes_nothing(crib, file, lost):
    parts = {
        "item.json": file({"get": {"operationId": "b"}}, "item.json"),
        "operation.json": file({"operationId": "c"}, "operation.json"),
    }
    document = api(a="get")
    document["paths"] |= {"/b": {"$ref": "item.json"}, "/c": {"get": {"$ref": "operation.json"}}}
    path = file(document)
    crib("import", path, "--include", "?")
    parts[lost].unlink()

    assert lost in crib("sources", "sync", status=1)["refused"][0]["reason"]
    crib("import", path, "--disabled", status=1)
    shown = {name: each["enabled"] for name, each in by_name(crib("tools")).items()}
    assert shown == {"shop__a": False, "shop__b": False, "shop__c": False}


def test_an_import_that_could_not_prune_does_not_let_the_next_one_loosen(crib, file):
    def document(method):
        whole = api(orders=method)
        return whole | {"paths": whole["paths"] | {"/b": {"$ref": "gone.json"}}}

    crib("import", file(document("post")), status=1)
    assert crib("sources", "show", "shop")["synced_at"]
    assert crib("import", file(document("get")), status=1)["held"] == ["shop__orders"]


def test_an_unchanged_definition_is_not_admitted_again_until_the_rules_change(
    crib, file, monkeypatch
):
    path = file([tool("a.b", read_only=True), tool("c")])
    first = crib("import", path, "--source", "s")
    admit, admitted = plan.admit, []
    monkeypatch.setattr(plan, "admit", lambda *args: admitted.append(args) or admit(*args))

    assert crib("sources", "sync") == first | {"added": []}
    assert crib("import", path, "--source", "s") == first | {"added": []}
    assert not admitted
    monkeypatch.setattr(plan, "RULES_VERSION", 0)
    assert not crib("sources", "sync")["changed"] and len(admitted) == 2


def test_an_import_restores_its_settings_whatever_was_changed_since(crib, file):
    def waits():
        return [each["requires_approval"] for each in crib("tools")["tools"]]

    command = ["import", file([tool("a"), tool("b")]), "--source", "s", "--approval"]
    crib(*command, "writes")
    crib("tools", "set", "s__b", "--approval")
    crib("sources", "set", "s", "--approval", "never")
    crib("tools", "set", "s__b", "--reset", "requires_approval")
    assert waits() == [False, False]

    for approval, expected in (("writes", True), ("never", False), ("writes", True)):
        assert crib(*command, approval)["without_approval"] == 2 * (not expected)
        assert waits() == [expected] * 2

    file([tool("a", input_schema=7), tool("b")])
    crib(*command, "never", status=1)
    file([tool("a"), tool("b")])
    crib(*command, "writes")
    assert waits() == [True, True]


def test_a_name_too_long_to_keep_is_refused_and_not_stored_then_removed(crib, file):
    report = crib("import", file([tool("a"), tool("b" * 1001)]), "--source", "s", status=1)

    assert (report["added"], report["removed"]) == (["s__a"], [])


def test_a_piped_document_has_no_folder_to_refer_to():
    document = api(a="post")
    document["paths"]["/a"]["post"]["requestBody"] = {"$ref": "null"}
    command = [sys.executable, "-c", "from toolcrib.cli import app; app()", "import", "-"]
    result = subprocess.run(command, input=json.dumps(document), capture_output=True, text=True)

    assert result.returncode == 1 and "needs the document's folder" in result.stderr


@pytest.mark.parametrize("page", [None, [], {"error": "down"}])
def test_a_source_that_is_down_or_empty_removes_nothing(crib, site, page):
    site.pages["/t"] = [tool("a")]
    crib("import", f"{site.url}/t", "--source", "s")
    site.pages["/t"] = page

    crib("sources", "sync", status=1)
    assert names(crib) == ["s__a"] and crib("sources", "show", "s")["sync_error"]


def test_a_sync_shows_a_diff_which_a_dry_run_only_prints(crib, file):
    crib("import", file([tool("a"), tool("b")]), "--source", "s")
    file([tool("b", description="New."), tool("c")])

    assert "+ s__c\n~ s__b (description)\n- s__a\n" in crib(
        "sources", "sync", "--dry-run", text=True
    )
    assert names(crib) == ["s__a", "s__b"]
    crib("sources", "sync", "s")
    assert names(crib) == ["s__b", "s__c"]


def test_overrides_and_edits_outlast_syncs_even_while_the_tool_is_gone(app, crib, file):
    crib("import", file([tool("a"), tool("b"), tool("c")]), "--source", "s", "--timeout", 5)
    crib("tools", "set", "s__a", "--disabled", "--hot", "--hint", "find it")
    crib("tools", "remove", "s__c")
    edit = {"description": "Mine.", "input_schema": {"properties": {"x y": {}}}}
    put_tool(app, ADMIN, "s__a", Definition(crib("tools", "show", "s__a") | edit))
    before = crib("tools", "show", "s__a")

    for tools in ([tool("b")], [tool("a", description="Theirs.", idempotent=True), tool("c")]):
        file(tools)
        crib("sources", "sync")
    assert crib("tools")["tools"] == [before | {"idempotent": True}]
    reset = crib("tools", "set", "s__a", "--reset", "description", "--reset", "input_schema")
    assert (reset["description"], reset["original"], reset["timeout_seconds"]) == (
        "Theirs.",
        None,
        5,
    )


def test_a_sources_settings_reach_its_tools_but_not_their_overrides(crib, file):
    crib("import", file([tool("a"), tool("b")]), "--source", "s")
    crib("tools", "set", "s__b", "--enabled", "--approval")
    crib("sources", "set", "s", "--disabled", "--approval", "never")

    policy = [(each["enabled"], each["requires_approval"]) for each in crib("tools")["tools"]]
    assert policy == [(False, False), (True, True)]


def test_a_sync_never_loosens_approval_by_itself(crib, file):
    crib(
        "import",
        file([tool("a"), tool("b"), tool("gone"), tool("r", read_only=True)]),
        "--source",
        "s",
    )
    file([tool("a"), tool("b"), tool("r")])
    crib("sources", "sync")
    loose = [tool(name, read_only=True) for name in ("a", "gone", "r")]
    file([*loose, tool("b", requires_approval=False), tool("new", requires_approval=False)])

    for _ in range(2):
        assert len(crib("sources", "sync")["held"]) == 5
        assert all(
            each["requires_approval"] and not each["read_only"] for each in crib("tools")["tools"]
        )
    assert crib("sources", "sync", "--loosen")["without_approval"] == 5


def test_importing_anothers_document_again_does_not_loosen_it_either(crib, file):
    crib("import", file(api(orders="post")))
    assert crib("import", file(api(orders="get")))["held"] == ["shop__orders"]


@pytest.mark.parametrize(
    "change",
    [
        {"target": {"type": "http", "url": "https://other.example"}},
        {"auth": {"type": "bearer", "secret": "S"}},
        {"target": {"type": "mcp", "url": "https://a.example/${secret:S}", "tool": "a"}},
        {"target": {**COMMAND, "tool": "a"}},
        {"target": {"type": "lambda", "function": "f"}},
    ],
)
def test_a_sync_chooses_no_new_host_secret_or_command(crib, file, change):
    crib("import", file([tool("a", "https://a.example")]), "--source", "s")
    before = crib("tools")
    file([tool("a", "https://a.example") | change, tool("b", "https://a.example") | change])

    assert len(crib("sources", "sync", status=1)["refused"]) == 2
    assert crib("tools") == before


def test_a_url_cannot_name_secrets_or_commands(crib, site):
    secret = tool("a", "https://a.example", auth={"type": "bearer", "secret": "S"})
    site.pages["/t"] = [secret, tool("b", target={**COMMAND, "tool": "b"})]
    site.pages["/servers"] = {"mcpServers": {"time": COMMAND}}

    assert crib("import", f"{site.url}/t", status=1)["stored"] == []
    with pytest.raises(Invalid, match="Download"):
        crib("import", f"{site.url}/servers")


def test_a_token_in_a_documents_url_is_not_stored(crib, site):
    site.pages["/api?token=planted"] = api("/v1", a="get")
    crib("import", site.url.replace("//", "//me:planted@") + "/api?token=planted")

    assert crib("tools", "show", "shop__a")["target"]["url"] == f"{site.url}/v1/a"
    assert "planted" not in json.dumps(crib("export"))


@pytest.mark.parametrize("header", ["Authorization", "X-API-Key", "PRIVATE-TOKEN"])
def test_a_credential_written_into_a_header_is_not_stored(app, crib, file, header):
    place = {"url": "http://127.0.0.1:9", "headers": {header: "planted"}}
    path = file([tool("a"), tool("b", target={"type": "http", **place})])
    report = crib("import", path, "--source", "s", status=1)
    with pytest.raises(Invalid, match="Name a secret"):
        settings = SourceSettings(location=None, server={"type": "mcp", **place})
        ops.set_source(app, ADMIN, "s", settings)

    assert report["stored"] == ["s__a"] and "planted" not in json.dumps([report, crib("export")])


def test_credentials_stay_with_their_origin_until_an_admin_moves_them(crib, file):
    def reach():
        return [
            (t["target"]["url"], t["auth"]["secret"]) for t in crib("tools")["tools"] if t["auth"]
        ]

    crib("import", file(api(orders="get")), "--bearer", "SHOP")
    path = file(api("https://other.example", orders="get", users="get"))
    crib("sources", "sync", status=1)
    crib("import", path, "--bearer", "SHOP", status=1)
    assert reach() == [("https://shop.example/orders", "SHOP")]

    crib("import", path, "--base-url", "https://other.example")
    crib("sources", "set", "shop", "--header-key", "X-Key=NEW")
    assert reach() == [
        ("https://other.example/orders", "NEW"),
        ("https://other.example/users", "NEW"),
    ]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--include", "a*"], ["a1", "a2"]),
        (["--exclude", "*1"], ["a2"]),
        (["--tag", "B"], ["b1"]),
        (["--read-only"], ["a1", "b1"]),
    ],
)
def test_filters_hold_through_a_sync(crib, file, options, kept):
    crib("import", file(api(a1="get", a2="post", b1="get")), *options)
    crib("sources", "sync")

    assert names(crib) == [f"shop__{name}" for name in kept]


def test_a_default_name_never_replaces_another_source(crib, file):
    crib("import", file(api(a="get"), "one.json"))
    with pytest.raises(Invalid, match="--source shop"):
        crib("import", file(api(b="get"), "two.json"))


@pytest.mark.parametrize(
    ("scheme", "option"),
    [
        ({"type": "http", "scheme": "bearer"}, "--bearer SECRET_NAME"),
        ({"type": "http", "scheme": "basic"}, "--basic USER=SECRET_NAME"),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "--header-key X-Key=SECRET_NAME"),
    ],
)
def test_an_import_says_which_credentials_the_api_asks_for(crib, file, scheme, option):
    document = api(a="get") | {"components": {"securitySchemes": {"login": scheme}}}
    assert crib("import", file(document))["notes"] == []
    document["paths"]["/a"]["get"]["security"] = [{"login": []}]

    assert option in crib("import", file(document))["notes"][0]
    shown = crib("sources", "set", "shop", "--bearer", "TOOLCRIB_SECRET_SHOP", text=True)
    assert "variable TOOLCRIB_SECRET_SHOP" in shown
    assert "asks" not in str(crib("sources", "sync")["notes"])


def test_a_second_source_from_one_place_is_pointed_out(crib, file):
    crib("import", path := file(api(a="get")))

    assert "shop came from here too" in crib("import", path, "--source", "b")["notes"][0]


def test_a_slip_in_an_api_description_costs_a_check_and_not_the_tool(crib, file):
    document = api(a="get")
    schema = {"type": "string", "pattern": "*.txt", "maxLength": 9}
    document["paths"]["/a"]["get"]["parameters"] = [{"name": "q", "in": "query", "schema": schema}]

    assert "pattern" in crib("import", file(document))["notes"][0]
    shown = crib("tools", "show", "shop__a")["input_schema"]["properties"]["q"]
    assert shown == {"type": "string", "maxLength": 9}


def test_a_schedule_syncs_once_when_due_and_ends_with_its_source(make_app, site):
    now = 1_000_000.0
    app = make_app(clock=lambda: now)

    class Worker:
        def send(self, task):
            for _ in range(2):
                app.work(task, now + 60)

    def sweep():
        return alarms.sweep(app.backend.store, Worker(), now)

    site.pages["/t"] = [tool("a")]
    settings = SourceSettings(location=f"{site.url}/t", sync_minutes=10)
    ops.import_source(app, ADMIN, "s", ops.ImportRequest(settings=settings))
    app.work(Task("sync", "s"), now + 60)
    assert sweep() == 0
    for page, tools in ((None, ["s__a"]), ([tool("b")], ["s__b"])):
        site.pages["/t"], now = page, now + 600
        assert (sweep(), sweep()) == (1, 0)
        assert [each.name for each in app.catalog.scan()] == tools
    assert len(site.asked) == 3

    ops.delete_source(app, ADMIN, "s")
    now += 600
    assert sweep() == 0


def test_no_route_over_http_registers_a_command_or_reads_a_path(app, crib, file):
    raw = tool("t", target={**COMMAND, "tool": "t"})
    crib("import", path := file([tool("t")]), "--source", "s")
    record = {"definition": tool("t"), "overrides": {"target": raw["target"]}}
    sources = [{"name": "c", "server": COMMAND}, {"name": "p", "location": str(path)}]
    revision = app.catalog.revision()

    assert put_tools(app, ADMIN, Definitions(tools=[raw])).refused
    assert ops.upload_tools(app, ADMIN, "s", ops.UploadRequest(tools=[raw])).refused
    restored = ops.restore_tools(app, ADMIN, ops.RestoreRequest(sources=sources, tools=[record]))
    assert len(restored.refused) == 2 and ops.get_source(app, ADMIN, "p").location is None
    for name in ("t", "s__t"):
        with pytest.raises(Forbidden):
            put_tool(app, ADMIN, name, Definition(raw | {"name": name}))
    for settings in (SourceSettings(server=COMMAND), SourceSettings(location="other.json")):
        with pytest.raises(Forbidden):
            ops.import_source(app, ADMIN, "new", ops.ImportRequest(settings=settings))
        with pytest.raises(Forbidden):
            ops.set_source(app, ADMIN, "s", settings)
    assert app.catalog.revision() == revision


def test_a_clients_file_gives_a_source_for_each_server_and_keeps_its_tokens(app, crib, file):
    servers = {"time": {**COMMAND, "env": {"API_TOKEN": "planted-token-1"}}, "broken": {}}
    report = crib("import", file({"mcpServers": servers}), status=1)

    assert "time__get_current_time" in report["added"] and report["refused"][0]["name"] == "broken"
    assert "planted" not in json.dumps([report, crib("export")])
    with pytest.raises(Forbidden):
        ops.sync_source(app, ADMIN, "time")


def test_an_export_restores_the_catalog_whole(app, crib, file, tmp_path, monkeypatch):
    odd = tool(
        "a.b", input_schema={"properties": {"x y": {"maximum": 1.0}}}, input_examples=[{"x y": 0}]
    )
    crib("import", file([odd, tool("a_b"), {"type": "computer_toolset_20260801"}]))
    crib("import", file([odd, tool("a_b"), tool("c")], "s.json"), "--source", "s", "--hot")
    crib(
        "import", file(api(a="get", b="post"), "api.json"), "--bearer", "SHOP", "--sync-minutes", 5
    )
    crib("tools", "set", "a_b", "--hint", "find it")
    crib("tools", "set", "shop__b", "--no-approval", "--read-only")
    crib("tools", "remove", "s__c")
    edit = {"input_schema": {"properties": {"p q": {}}}}
    put_tool(app, LOCAL, "s__a_b", Definition(crib("tools", "show", "s__a_b") | edit))
    tools, export = crib("tools"), crib("export")

    monkeypatch.setenv("TOOLCRIB_HOME", str(tmp_path / "second"))
    crib("import", path := file(export, "export.json"))
    assert json.dumps(crib("tools")) == json.dumps(tools)
    assert crib("export") == export
    assert crib("sources", "show", "shop")["next_sync_at"]
    assert [each["tool_count"] for each in crib("sources")["sources"]] == [2, 2]
    for report in (crib("import", path), crib("sources", "sync")):
        assert not report["added"] and not report["changed"]
    with pytest.raises(Invalid, match="version"):
        crib("import", file(export | {"version": 2}))


def test_servers_with_keys_in_other_scripts_get_names_of_their_own():
    made = [check_name(name_from(key)) for key in ("файлы", "база", "高德 maps", "百度 maps")]

    assert len(set(made)) == 4


@pytest.mark.parametrize(("stored", "exported"), [(None, "Orders"), ("Orders", None)])
def test_a_restore_names_a_setting_that_only_one_side_has(app, stored, exported):
    app.sources.update("shop", lambda _: Source(name="shop", description=stored))
    export = Export(sources=[Source(name="shop", description=exported)], tools=[])
    report = restore(app.sources, LOCAL, export, dry_run=False, loosen=False, unfinished=())
    assert report.notes == ["The export changes these settings of shop: description."]
