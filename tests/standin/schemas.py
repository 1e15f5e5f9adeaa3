"""Rules for a tool's input schema."""

import json
import re
from functools import lru_cache

from jsonschema import Draft202012Validator
from jsonschema_specifications import REGISTRY
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from .errors import Rejected

PROPERTY_KEY = "[a-zA-Z0-9_.-]{1,64}"
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
_KEYWORDS = {
    keyword
    for uri in REGISTRY
    if "2020-12" in uri
    for keyword in REGISTRY.contents(uri).get("properties", {})
}


def check_schema(tool, path):
    fault = _fault(json.dumps([tool["input_schema"], tool.get("input_examples", [])]))
    if fault:
        raise Rejected(f"{path}.{fault}")


# The metaschema takes milliseconds a schema, and every request of a thread repeats its tools.
@lru_cache(maxsize=32_768)
def _fault(text):
    schema, examples = json.loads(text)
    if "type" not in schema:
        return "input_schema.type: Field required"
    if schema["type"] != "object":
        return "input_schema.type: Input should be 'object'"
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        return "input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
    if not _META.is_valid(schema):
        return "input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12"
    if not all(re.fullmatch(PROPERTY_KEY, key) for key in schema.get("properties", {})):
        return f"input_schema.properties: Property keys should match pattern '^{PROPERTY_KEY}$'"
    for index, example in enumerate(examples):
        try:
            # With a registry of its own, the validator fetches no remote reference.
            error = next(
                Draft202012Validator(schema, registry=Registry()).iter_errors(example), None
            )
        except (Unresolvable, re.error, RecursionError) as exc:
            return f"input_examples.{index}: Example cannot be checked: {exc}"
        if error:
            return f"input_examples.{index}: Example does not match input_schema: {error.message}"
    return None


def subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        for child in DRAFT202012.subresources_of(schema):
            yield from subschemas(child)


def check_strict(tools, model):
    """Strict tools share one grammar, so the caps hold for the request, deferred tools included."""
    strict = [tool for tool in tools if tool.get("strict")]
    optional = unions = 0
    for tool in strict:
        for schema in subschemas(tool.get("input_schema")):
            unknown = sorted(schema.keys() - _KEYWORDS)
            if unknown and model.standard_keywords_only:
                raise Rejected(f"tools: keyword '{unknown[0]}' is not supported in a strict tool")
            properties = schema.get("properties", {})
            optional += len(properties.keys() - set(schema.get("required", [])))
            unions += sum(
                isinstance(each, dict) and ("anyOf" in each or isinstance(each.get("type"), list))
                for each in properties.values()
            )
    counts = {
        "strict tools": len(strict),
        "optional parameters": optional,
        "parameters with union types": unions,
    }
    for (what, count), cap in zip(counts.items(), model.strict_caps, strict=True):
        if cap is not None and count > cap:
            raise Rejected(f"tools: Too many {what} ({count}). The limit is {cap}.")
