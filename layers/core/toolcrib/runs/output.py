"""Structured output: an answer that has to fit a JSON Schema.

The schema goes into the run's message and the answer is checked here. The API's own structured
outputs refuse many schemas, are missing on some providers, and lose the cache when one changes.
"""

import json
import re
from typing import Any

from toolcrib.catalog.arguments import find_faults
from toolcrib.catalog.schema.upgrade import upgrade
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import MAX_TOOL_BYTES, check_value
from toolcrib.errors import Invalid

MAX_SCHEMA_BYTES = 50_000
MAX_ANSWERS = 3

_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL | re.IGNORECASE)


def check_schema(schema: Json) -> None:
    from jsonschema import Draft202012Validator  # Slow to import, and most runs have no schema.

    check_value(schema, "output_schema", MAX_SCHEMA_BYTES)
    try:
        root = upgrade(schema).root
    except Invalid as exc:
        raise Invalid(str(exc).replace("input_schema", "output_schema")) from None
    # A sample of the answer, or a schema inside a wrapper, is valid JSON Schema that tests nothing.
    if schema and root.keys().isdisjoint(Draft202012Validator.VALIDATORS):
        raise Invalid(
            "output_schema has no keyword that tests a value, so any answer would fit it. "
            'Give a JSON Schema, such as {"type": "object", "properties": {…}}.'
        )


def request_for_output(schema: Json) -> str:
    return (
        "[A program reads your answer to this one message. Use tools as you need. Then let your "
        "last reply be one JSON value and nothing else, which fits this JSON Schema:\n"
        f"{json.dumps(schema, ensure_ascii=False, separators=(',', ':'))}]"
    )


def read_output(text: str, schema: Json) -> Any:
    """Return the answer's value, or raise Invalid with what Claude has to change."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError) as exc:
        raise Invalid(f"The answer is not JSON: {exc}.") from None
    check_value(value, "The answer", MAX_TOOL_BYTES)
    if faults := find_faults(schema, value):
        raise Invalid(f"The answer does not fit the schema: {faults}.")
    return value
