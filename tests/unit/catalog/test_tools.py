import pytest

from tests.unit.catalog.samples import by_name, taking, tool
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.errors import Invalid, NotFound, TooLarge
from toolcrib.operations.tools import (
    Definition,
    Definitions,
    get_tool,
    list_tools,
    put_tool,
    put_tools,
)


def test_good_tools_are_kept_beside_refused_ones_and_the_status_says_so(crib, file):
    bad = [tool("bad", input_schema={"type": "array"}), tool("nan", timeout_seconds=float("nan"))]
    report = crib("import", file([tool("a"), *bad, 7, tool("a", description="Another.")]), status=1)

    assert {each["name"] for each in report["refused"]} == {"bad", "nan", None, "a"}
    assert list(by_name(crib("tools"))) == ["a"]


@pytest.mark.parametrize("source", [(), ("--source", "s")])
def test_importing_the_same_file_again_changes_nothing(app, crib, file, source):
    path = file([tool("a.b"), tool("a_b"), taking(**{"x y": {"nullable": True}})])
    crib("import", path, *source)
    revision = app.catalog.revision()

    assert "0 added, 0 changed, 0 removed, 3 unchanged" in crib("import", path, *source, text=True)
    assert app.catalog.revision() == revision


def test_a_change_that_python_holds_equal_is_still_stored(crib, file):
    crib("import", file([taking(a={"const": 1})]))
    assert crib("import", file([taking(a={"const": True})]))["changed"] == {"t": ["input_schema"]}


def test_names_that_collide_after_repair_keep_their_own_tools(crib, file):
    def import_(*names):
        crib("import", file([tool(name, description=name) for name in names]))
        return {each["description"]: each["name"] for each in crib("tools")["tools"]}

    first = import_("a.b", "a b", "a_b")
    assert first["a_b"] == "a_b" and len(first) == 3
    assert import_("a b") == import_("a_b", "a.b") == first
    assert import_("c.d")["c.d"] == import_("c_d", "c.d")["c.d"] == "c_d"


def test_a_file_of_too_many_definitions_is_refused_at_once(crib, file):
    with pytest.raises(TooLarge, match="200,000"):
        crib("import", file([{}] * 200_001))


def test_a_dry_run_stores_nothing(app, crib, file):
    report = crib("import", file([tool("a")]), "--source", "s", "--dry-run")

    assert report["added"] == ["s__a"]
    assert app.catalog.revision() == 0 and crib("sources")["sources"] == []


@pytest.mark.parametrize("source", [(), ("--source", "s")])
@pytest.mark.parametrize(
    ("rule", "waiting"), [("writes", "dow"), ("destructive", "do"), ("never", "o")]
)
def test_approval_follows_the_rule_unless_a_tool_has_its_own(crib, file, source, rule, waiting):
    tools = [
        tool("r", read_only=True),
        tool("w"),
        tool("d", destructive=True),
        tool("o", requires_approval=True),
    ]
    report = crib("import", file(tools), "--approval", rule, *source)

    assert (
        "".join(t["name"][-1] for t in crib("tools")["tools"] if t["requires_approval"]) == waiting
    )
    assert report["without_approval"] == 4 - len(waiting)


@pytest.mark.parametrize("source", [(), ("--source", "s")])
def test_what_get_returns_can_be_put_back(app, crib, file, source):
    repaired = {**taking(**{"a[]": {}}), "name": "a.b", "input_examples": [{"a[]": 1}]}
    entry = {"type": "web_search_20250305", "name": "web_search"}
    crib("import", file([repaired, tool("a_b", "https://a.example/{id}"), entry]), *source)
    revision = app.catalog.revision()

    for each in crib("tools")["tools"]:
        assert put_tool(app, LOCAL, each["name"], Definition(each)).model_dump(mode="json") == each
    assert app.catalog.revision() == revision


def test_editing_a_repaired_schema_keeps_the_targets_names(app):
    body = put_tool(app, LOCAL, "t", Definition(taking(**{"a[]": {}}))).model_dump()
    body["input_schema"] = {"type": "object", "properties": {"a": {"type": "string"}}}

    edited = put_tool(app, LOCAL, "t", Definition(body))
    assert edited.original.input_schema["properties"] == {"a[]": {"type": "string"}}
    with pytest.raises(Invalid, match="path"):
        put_tool(app, LOCAL, "other", Definition(body))


def test_an_override_outlasts_an_import_until_the_file_changes_that_field(crib, file):
    crib("import", file([tool("a", description="One.")]))
    crib("tools", "set", "a", "--hint", "find it", "--description", "Mine.")

    assert crib("import", file([tool("a", description="One.")]))["changed"] == {}
    crib("import", file([tool("a", description="Two.")]))
    shown = crib("tools", "show", "a")
    assert (shown["hints"], shown["description"]) == (["find it"], "Two.")


def test_others_see_only_their_enabled_tools_and_no_targets(app):
    auth = {"type": "bearer", "secret": "S"}
    tools = [tool(name, "https://a.example", auth=auth) for name in ("a1", "a2", "b")]
    put_tools(app, LOCAL, Definitions(tools=[*tools, tool("a3", enabled=False)]))
    reader = Caller(name="reader", role="search", tools=("a*",))

    first = list_tools(app, reader, limit=1)
    second = list_tools(app, reader, first.next_cursor, limit=1)
    assert [each.name for each in first.tools + second.tools] == ["a1", "a2"]
    assert second.next_cursor is None
    assert "a.example" not in first.model_dump_json() and get_tool(app, reader, "a1").auth is None
    for hidden in ("b", "a3"):
        with pytest.raises(NotFound):
            get_tool(app, reader, hidden)


def test_large_tools_come_in_pages(app):
    put_tools(app, LOCAL, Definitions(tools=[tool(n, description="x" * 900_000) for n in "abc"]))

    page = list_tools(app, LOCAL)
    assert len(page.tools) == 2 and len(list_tools(app, LOCAL, page.next_cursor).tools) == 1
