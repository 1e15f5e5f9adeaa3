"""The one way into the catalog. No tool that passes here can make Claude's API reject a request."""

from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from toolcrib.catalog.anthropic_tools import check_entry, entry_name, is_entry
from toolcrib.catalog.arguments import find_faults
from toolcrib.catalog.names import possible_names, prefix_of, tool_name
from toolcrib.catalog.policy import tightened
from toolcrib.catalog.schema.repair import is_repair_of, rename, rename_keys, repair
from toolcrib.catalog.schema.upgrade import upgrade
from toolcrib.catalog.target import check_headers
from toolcrib.catalog.tool import Json, Original, Tool
from toolcrib.catalog.values import MAX_TOOL_BYTES, brief, check_value, whole_text
from toolcrib.errors import Invalid, explain

# Raise it with any change to what `admit` returns, so that a sync admits unchanged tools again.
RULES_VERSION = 2

FIELDS = frozenset(Tool.model_fields)
# The Messages API's settings for one request, and the labels that import filters read.
DROPPED = frozenset(
    ("type", "cache_control", "strict", "allowed_callers", "eager_input_streaming", "tags", "title")
)


def admit(raw: Json, source: str | None = None) -> Tool:
    """Check and repair a definition, or raise Invalid with the cause.

    A tool as the API returns it is admitted unchanged. `model_fields_set` tells what was stated.
    """
    fields = _fields(storable(raw))
    name = fields.get("name")
    if not isinstance(name, str) or not name.strip():
        raise Invalid("A tool needs a `name`, as text.")
    if not isinstance(fields.get("input_schema"), dict):
        raise Invalid('A tool needs an `input_schema`. For no arguments, give {"type": "object"}.')
    try:
        earlier = Original.model_validate(fields.pop("original")) if "original" in fields else None
        given = _given_schema(fields, earlier)
        schema, arguments = repair(given)
        fields |= {"name": tool_name(name, source), "input_schema": schema}
        fields |= {"source": source} if source else {}
        own_name = name
        # A tool that was renamed when it was first admitted keeps its first name as its own.
        if earlier and not source and name in possible_names(earlier.name, None):
            own_name = earlier.name
        is_renamed = fields["name"] != prefix_of(source) + own_name
        if is_renamed or schema is not given:
            fields["original"] = Original(name=own_name, input_schema=given, arguments=arguments)
        tool = Tool.model_validate(fields)
        if (judged := tightened(fields, own_name, from_openapi=False)) != fields:
            tool = Tool.model_validate(judged)
    except ValidationError as exc:
        errors = [e for e in exc.errors() if e["type"] != "default_factory_not_called"]
        raise Invalid(explain(errors)) from None
    check_headers(tool.target)
    if tool.read_only and tool.destructive:
        raise Invalid("A tool cannot be both read_only and destructive.")
    if tool.entry and tool.target:
        raise Invalid("One of Anthropic's own entries cannot have a target.")
    if tool.original:
        # What is stored must pass again when it is restored from an export.
        check_value({"input_schema": schema}, "The repaired schema", MAX_TOOL_BYTES)
    return _with_examples(tool, earlier) if tool.input_examples else tool


def under_name(tool: Tool, name: str) -> Tool:
    """Give an admitted tool its spare name, because another has the plain one."""
    if name == tool.name:
        return tool
    original = tool.original or Original(name=tool.own_name, input_schema=tool.input_schema)
    return tool.model_copy(update={"name": name, "original": original})


def storable(raw: Any) -> Json:
    """Return the definition if it can travel as JSON."""
    if not isinstance(raw, dict):
        raise Invalid(f"A tool must be an object, not {brief(raw)}.")
    if isinstance(raw.get("description"), str):
        raw = {**raw, "description": whole_text(raw["description"])}
    check_value({k: v for k, v in raw.items() if k != "original"}, "The tool", MAX_TOOL_BYTES)
    if raw.get("original"):
        check_value(raw["original"], "The tool's original", MAX_TOOL_BYTES)
    return dict(raw)


def likely_field(key: str) -> str | None:
    """Return the field of which this is probably a misspelling."""
    return next(iter(get_close_matches(key[:64].lower(), FIELDS, 1, 0.75)), None)


def _fields(raw: Json) -> Json:
    if is_entry(raw):
        raw = {"name": entry_name(raw), "entry": raw}
    fields = {}
    for key, value in raw.items():
        if key in FIELDS:
            if value is not None and key != "source":
                fields[key] = value
        elif key not in DROPPED and not key.startswith(("x-", "_", "$")):
            fix = f"To keep a note, call it {brief('x-' + key)}."
            if close := likely_field(key):
                fix = f"Did you mean {close!r}?"
            raise Invalid(f"{brief(key)} is not a field of a tool. {fix}")
    if isinstance(fields.get("entry"), dict):
        entry, deferred = check_entry(fields["entry"])
        if fields.get("defer_loading", deferred) != deferred:
            raise Invalid("For one of Anthropic's own entries, set defer_loading inside `entry`.")
        fields |= {"entry": entry, "defer_loading": deferred, "input_schema": {"type": "object"}}
    target = fields.get("target")
    if target is not None and not (isinstance(target, dict) and "type" in target):
        raise Invalid(
            "A `target` needs a `type`: http, mcp, stdio or lambda. For example, "
            '{"type": "http", "method": "GET", "url": "https://example.com/orders/{id}"}.'
        )
    return fields


def _given_schema(fields: Json, earlier: Original | None) -> Json:
    """Return the schema that judges calls, for a tool that may have been repaired before."""
    schema: Json = fields["input_schema"]
    if earlier is None:
        return schema
    if is_repair_of(schema, earlier.input_schema):
        return earlier.input_schema
    # The schema was edited as Claude sees it, and the target still expects its own names.
    return rename(upgrade(schema).root, earlier.arguments) if earlier.arguments else schema


def _with_examples(tool: Tool, earlier: Original | None) -> Tool:
    """Check the examples, and give their arguments the names that Claude sees."""
    renamed = {old: new for new, old in tool.original.arguments.items()} if tool.original else {}
    examples = []
    for place, example in enumerate(tool.input_examples or ()):
        example = rename_keys(example, earlier.arguments if earlier else {})
        if faults := find_faults((tool.original or tool).input_schema, example):
            raise Invalid(f"input_examples.{place} does not fit input_schema: {faults}")
        example = rename_keys(example, renamed)
        # The API judges examples by the schema that it is sent, perhaps in binary floating point.
        if not find_faults(tool.input_schema, example, exact=False):
            examples.append(example)
    return tool.model_copy(update={"input_examples": examples or None})
