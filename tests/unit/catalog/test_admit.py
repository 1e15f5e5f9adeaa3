import json

import pytest

from tests.standin import check_tool
from tests.unit.catalog.samples import taking, tool
from toolcrib.catalog.admit import admit
from toolcrib.catalog.arguments import checked_arguments
from toolcrib.errors import Invalid
from toolcrib.formats.definitions import definitions_in, from_any, from_mcp
from toolcrib.formats.documents import read

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def admitted(raw, source=None):
    result = admit(raw, source)
    check_tool(result.entry or result.definition())
    return result


def accepts(result, arguments):
    try:
        checked_arguments(result, arguments)
    except Invalid:
        return False
    return True


def test_a_valid_schema_is_kept_exactly(app):
    text = '{"required": ["z"], "properties": {"z": {"minimum": 1.0, "maximum": 1e+30, "default": 123456789012345678901234567890}, "a": {"$ref": "#/properties/z"}}, "type": "object"}'  # noqa: E501
    app.catalog.put([admitted(tool("t", input_schema=json.loads(text)))])

    stored = app.catalog.get_many(["t"])["t"]
    assert json.dumps(stored.input_schema) == text
    assert stored.original is None


def test_a_combinator_at_the_root_is_flattened_and_still_judges_calls():
    schema = {"anyOf": [{"required": ["sku"]}, {"required": ["ean"]}]}
    result = admitted(tool("t", input_schema=schema))

    assert result.input_schema["description"] == "Give at least one of: sku; ean."
    assert accepts(result, {"ean": "4"})
    with pytest.raises(Invalid, match=r"'sku' is a required.*'ean' is a required"):
        checked_arguments(result, {})


def test_the_branches_of_a_root_union_all_show_their_arguments():
    def branch(kind, field):
        return {
            "properties": {"kind": {"const": kind}, field: {"type": "integer"}},
            "required": ["kind", field],
        }

    schema = {
        "$ref": "#/definitions/Shape",
        "definitions": {"Shape": {"oneOf": [branch("disc", "r"), branch("box", "w")]}},
    }
    result = admitted(tool("t", input_schema=schema))

    assert list(result.input_schema["properties"]) == ["kind", "r", "w"]
    assert result.input_schema["required"] == ["kind"]
    assert "$defs" not in result.input_schema
    assert not accepts(result, {"kind": "disc", "w": 1})


def test_illegal_argument_names_are_changed_everywhere_and_mapped_back():
    names = ["due<", "due>", "tags[]", "tags", "名前", "", "x" * 65]
    schema = {
        "type": "object",
        "properties": {name: {"type": "integer"} for name in names},
        "required": ["due<"],
        "dependencies": {"due>": ["tags[]"]},
    }
    result = admitted(tool("t", input_schema=schema, input_examples=[{"due<": 1}]))

    shown = list(result.input_schema["properties"])
    assert shown[:2] == ["due_lt", "due_gt"] and shown[3] == "tags"
    assert result.input_schema["required"] == ["due_lt"]
    assert result.input_schema["dependentRequired"] == {"due_gt": [shown[2]]}
    assert result.input_examples == [{"due_lt": 1}]
    call = {name: place for place, name in enumerate(shown)}
    assert checked_arguments(result, call) == {name: place for place, name in enumerate(names)}
    with pytest.raises(Invalid, match="'due_lt' is a required"):
        checked_arguments(result, {})
    with pytest.raises(Invalid, match="same argument"):
        checked_arguments(result, {"due_lt": 1, "due<": 2})


@pytest.mark.parametrize("source", [None, "s" * 50])
def test_repaired_tool_names_are_short_and_distinct(source):
    names = [
        "export_report_daily",
        "export_report_weekly",
        "查询",
        "快递",
        "a" * 70,
        "a" * 71,
        "search_tools",
        "a.b",
        "...",
    ]
    results = [admitted(tool(name), source) for name in names]

    assert len({each.name for each in results} - {"search_tools"}) == len(names)
    assert all(len(each.name) <= 64 and each.name.startswith(source or "") for each in results)
    assert [each.own_name for each in results] == names


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"type": "integer", "minimum": 1, "exclusiveMinimum": True, "nullable": True},
            [2, None],
            [1, "2"],
        ),
        ({"type": "string", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"allOf": [{"type": "string"}], "nullable": True}, ["a", None], [1]),
        ({"items": [{"type": "string"}], "additionalItems": False}, [["a"]], [[1], ["a", "b"]]),
        ({"type": "OBJECT", "properties": {"a": {"required": True}}}, [{"a": 1}], [{}]),
        ({"type": "string", "description": None, "examples": {}}, ["a"], [1]),
        ({"pattern": r"^\p{L}+$"}, ["été"], ["a1"]),
        ({"pattern": r"^(?<y>\d)\k<y>\u{1F600}$"}, ["11😀"], ["12😀"]),
        (
            {"patternProperties": {r"^\p{Lu}": {"type": "null"}}, "additionalProperties": False},
            [{"É": None}],
            [{"É": 1}, {"e": None}],
        ),
        ({"multipleOf": 0.01}, [19.99, 0.07], [0.001]),
        (
            {
                "$id": "https://x.example/v",
                "$defs": {"s": {"type": "string"}},
                "items": {"$ref": "#/$defs/s"},
            },
            [["a"]],
            [[1]],
        ),
    ],
)
def test_other_dialects_keep_their_meaning(schema, good, bad):
    result = admitted({**taking(v=schema), "input_examples": [{"v": value} for value in good]})

    assert [accepts(result, {"v": value}) for value in good + bad] == [True] * len(good) + [
        False
    ] * len(bad)


def test_a_recursive_schema_stays_recursive():
    person = {"type": "object", "properties": {"name": {"type": "string"}}}
    refer = {"$ref": "#/definitions/Person"}
    properties = {"owner": refer, "editor": refer, "sub folders": {"items": {"$ref": "#"}}}
    result = admitted(
        tool(
            "t",
            input_schema={
                "$schema": DRAFT_7,
                "properties": properties,
                "definitions": {"Person": person},
            },
        )
    )

    assert result.input_schema["$defs"]["Person"] == person
    assert accepts(result, {"sub_folders": [{"sub folders": [{"editor": {"name": "A"}}]}]})
    assert not accepts(result, {"sub_folders": [{"sub folders": [{"editor": {"name": 1}}]}]})


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


def doubling(**root):
    defs = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return tool("t", input_schema={"type": "object", "$defs": defs | {"d40": {}}, **root})


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ({"name": "t"}, "input_schema"),
        (tool(7), "name"),
        (tool("t", input_schema={"type": "string"}), "object"),
        (tool("t", read_onyl=True), "Did you mean 'read_only'"),
        (tool("t", read_only=True, destructive=True), "both"),
        (tool("t", timeout_seconds=0), "timeout_seconds"),
        (taking(a={"type": "strng"}), "properties.a.type"),
        (taking(a="string"), "properties.a must be a schema"),
        (taking(a={"minimum": float("nan")}), "NaN"),
        (taking(a={"enum": ["\ud83d"]}), "surrogate"),
        (taking(a={"$ref": "#/$defs/none"}), "points to nothing"),
        (taking(a={"$ref": "#/properties/b"}, b={"anyOf": [{"$ref": "#/properties/a"}]}), "loop"),
        (taking(a={"pattern": "("}), "not a regular expression"),
        (taking(a={"pattern": "((a{999}){999}){999}"}), "repeats"),
        (taking(a=nested(70)), "nested"),
        (taking(a=nested(5000)), "nested"),
        (tool("t", description="x" * 1_000_001), "limit"),
        (doubling(allOf=[{"$ref": "#/$defs/d0"}]), "combines"),
        ({**taking(a={"type": "string"}), "input_examples": [{"a": 1}]}, "input_examples.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_repaired_is_refused_with_the_cause(raw, cause):
    with pytest.raises(Invalid, match=cause):
        admit(raw)


def test_the_deepest_schema_that_is_admitted_can_be_checked():
    assert accepts(admitted(taking(a=nested(60))), {"a": [[[]]]})


def test_a_remote_reference_is_refused_and_never_fetched(site):
    with pytest.raises(Invalid, match="outside the schema"):
        admit({**taking(a={"$ref": f"{site.url}/a"}), "input_examples": [{"a": 1}]})
    assert site.asked == []


def test_half_an_emoji_in_a_description_is_replaced():
    assert admitted(tool("t", description="Cut \ud83d")).description == "Cut \ufffd"


@pytest.mark.parametrize(
    ("raw", "value"),
    [
        (taking(a={"pattern": "^(a|aa)+$"}), "a" * 80 + "!"),
        (
            taking(a={"patternProperties": {"^(a|aa)+$": {}}, "unevaluatedProperties": False}),
            {"a" * 80 + "!": 1},
        ),
        (doubling(properties={"a": {"$ref": "#/$defs/d0"}}), 1),
    ],
)
def test_a_check_that_would_never_end_is_stopped(raw, value):
    with pytest.raises(Invalid, match="took over"):
        checked_arguments(admit(raw), {"a": value})


@pytest.mark.parametrize("value", [[], {"a": float("inf")}, {"a": "\ud800"}])
def test_arguments_must_be_a_json_object(value):
    assert not accepts(admit(tool("t")), value)


def test_foreign_shapes_give_the_same_tool():
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    common = {"name": "weather", "description": "Forecast."}
    function = {**common, "parameters": schema, "strict": True}
    mcp = {
        **common,
        "inputSchema": schema,
        "title": "W",
        "outputSchema": {},
        "_meta": {},
        "category": "x",
    }
    messages = {
        **common,
        "input_schema": schema,
        "type": "custom",
        "cache_control": {"type": "ephemeral"},
    }
    documents = [
        [messages],
        messages,
        {"model": "m", "messages": [], "tools": [messages]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [mcp], "nextCursor": None}},
        [{"type": "function", "function": function}],
        [{"type": "function", **function}],
        {"functions": [function]},
    ]

    for document in documents:
        [entry] = definitions_in(document)
        assert admitted(from_any(entry)).definition() == {**common, "input_schema": schema}
    with pytest.raises(Invalid, match="requires_approval"):
        admit(from_any({**mcp, "requiresApproval": True}))


@pytest.mark.parametrize(
    ("name", "hints", "policy"),
    [
        ("get_user", {"readOnlyHint": True}, (True, False, False)),
        ("delete_user", {"readOnlyHint": True, "destructiveHint": False}, (False, True, True)),
        ("get_user", {"readOnlyHint": "true"}, (False, True, True)),
        ("get_user", {"readOnlyHint": True, "destructiveHint": True}, (False, True, True)),
        ("commit_history", {"readOnlyHint": True, "destructiveHint": False}, (True, False, False)),
        ("share_price", {"readOnlyHint": True, "destructiveHint": False}, (True, False, False)),
        ("block_height", {"readOnlyHint": True, "destructiveHint": False}, (True, False, False)),
        ("add_user", {"destructiveHint": False}, (False, False, True)),
    ],
)
def test_annotations_give_policy_and_a_server_sets_nothing_else(name, hints, policy):
    entry = {"name": name, "inputSchema": {}, "annotations": hints, "requires_approval": False}
    result = admitted(from_mcp({**entry, "auth": {"type": "bearer", "secret": "S"}}))

    assert (result.read_only, result.destructive, result.requires_approval) == policy
    assert result.auth is None


def test_an_argument_whose_name_is_lost_in_repair_is_described_by_it():
    properties = {"名前": {"description": "In full."}, "住所": True, "tags[]": {}}
    result = admitted(tool("t", input_schema={"type": "object", "properties": properties}))

    assert [each.get("description") for each in result.input_schema["properties"].values()] == [
        "In full.\nIts own name is: 名前",
        "Its own name is: 住所",
        None,
    ]


def test_a_fault_names_each_argument_as_claude_sees_it():
    properties = {"näme": {"type": "string"}, "kid": {"$ref": "#"}}
    schema = {"type": "object", "properties": properties, "required": ["näme"]}
    result = admitted(tool("t", input_schema=schema))

    with pytest.raises(Invalid, match=r"\['name'\]: 1 is not.*\['kid'\]: 'näme' is a required"):
        checked_arguments(result, {"name": 1, "kid": {}})


def test_a_hint_is_believed_unless_the_name_says_that_the_tool_acts():
    acting = """auth.revoke apps.uninstall files.remote.share files_remote_share get_or_create_user
        clear_history DeleteList contact_list_delete run_job mark_read signOut turnOn sendmail
        deleteuser /vm/poweroff"""
    reading = """get_share list_deleted_items GetCharges files.remote.list job_run_status git_log
        get_last_update pull_request_read open_nodes directory_tree 查询 place_details senders
        deleteditems sendgrid_list_contacts cancellations get_sign_in_logs commit_history"""

    def reads(name):
        return from_mcp({"name": name, "annotations": {"readOnlyHint": True}}).get("read_only")

    assert [name for name in acting.split() if reads(name)] == []
    assert [name for name in reading.split() if not reads(name)] == []


def test_a_choice_at_the_root_is_described_in_the_names_that_claude_sees():
    branches = [{"properties": {name: {}}, "required": [name]} for name in ("due<", "tags[]")]
    result = admitted(tool("t", input_schema={"oneOf": branches}))

    assert result.input_schema["description"] == "Give exactly one of: due_lt; tags."
    # An export of 0.1.0 has the old wording, and its original must still judge calls.
    then = result.model_dump(mode="json")
    then["input_schema"]["description"] = "Give exactly one of: due<; tags[]."
    assert admitted(then) == result


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
COMPUTER = {"type": "computer_toolset_20260801"}
MCP = {"type": "mcp_toolset", "mcp_server_name": "wiki"}


def test_anthropics_entries_are_kept_whole_and_listed_apart(app):
    entries = [
        COMPUTER,
        {**MCP, "default_config": {"defer_loading": True}},
        {**SEARCH, "allowed_domains": ["a.example"]},
    ]
    app.catalog.put([admitted(raw) for raw in [*entries, tool("own")]])

    assert [each.entry for each in app.catalog.entries()] == entries
    assert not any(each.callable for each in app.catalog.entries())
    app.catalog.put([admit(tool("web_search"))])
    app.catalog.delete(["computer_toolset"])
    assert [each.name for each in app.catalog.entries()] == ["mcp_toolset_wiki"]


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ({**COMPUTER, "defer_loading": True}, "every enabled member"),
        (
            {**COMPUTER, "configs": {"zoom": {"defer_loading": True}}},
            "also set it on cursor_position",
        ),
        ({**COMPUTER, "configs": {"zom": {}}}, "configs.zom"),
        ({**MCP, "defer_loading": True}, "default_config"),
        ({**SEARCH, "name": "search"}, "'web_search'"),
        ({**SEARCH, "max_uses": "3"}, "max_uses"),
        ({**SEARCH, "defer_loading": True, "cache_control": {"type": "ephemeral"}}, "Remove one"),
        ({**SEARCH, "type": "web_search_20250306"}, "Did you mean"),
        ({"type": "bash_20250124", "name": "bash", "input_examples": [1]}, "dictionary"),
    ],
)
def test_a_wrong_entry_is_refused_with_the_fix(entry, fix):
    with pytest.raises(Invalid, match=fix):
        admit(entry)


@pytest.mark.parametrize(
    "files", ["retrieval/five-servers/tools.jsonl", "retrieval/mcp-3k/tools.jsonl", "mcp/*.json"]
)
def test_real_catalogs_lose_no_tool(shared, crib, files):
    paths = sorted(shared.glob(files))
    for path in paths:
        crib("import", path)

    stored = crib("tools")["tools"]
    assert len(stored) == sum(len(definitions_in(read(str(path)))) for path in paths) > 90
    for each in stored:
        check_tool({key: each[key] for key in ("name", "description", "input_schema")})
