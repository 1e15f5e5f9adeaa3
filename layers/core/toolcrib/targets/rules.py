"""An agent's approval rules: which calls of a tool may run with nobody asked.

JSON Schema passes whatever a keyword does not speak of: `maximum` passes any text, and
`properties` passes an argument that is missing. A rule must not, so arguments match a condition
only if they fit it and each of its keywords had something to test.
"""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.catalog.arguments import find_faults
from toolcrib.catalog.schema.upgrade import DEFS, upgrade
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid

# The keywords that test only one kind of value, with that kind's Python types.
_TYPES_TESTED: dict[str, tuple[type, ...]] = {
    keyword: types
    for types, keywords in [
        ((int, float), "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
        ((str,), "minLength maxLength pattern"),
        ((list,), "items contains minItems maxItems minContains maxContains uniqueItems"),
        ((dict,), "properties required additionalProperties minProperties maxProperties"),
    ]
    for keyword in keywords.split()
}
# Any other keyword is refused, because a misspelt one would test nothing.
_KEYWORDS = {
    *_TYPES_TESTED,
    *("type", "enum", "const", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("$ref", "$defs", "title", "description", "$comment"),
}


class Rule(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", serialize_by_alias=True, use_attribute_docstrings=True
    )

    tool: str
    """A tool's whole name."""
    # An empty `if:` in YAML is null, which is refused: it must not come to mean "always".
    condition: Json = Field({}, alias="if", min_length=1, exclude_if=lambda schema: not schema)
    """A JSON Schema for the arguments, under the names that the tool itself gets."""

    def check(self, tool: Tool) -> None:
        """Raise Invalid unless the condition tests arguments that the tool has, and no others."""
        if not self.condition:
            return
        try:
            schema = upgrade(self.condition)
        except Invalid as exc:
            raise Invalid(str(exc).replace("input_schema", "`if`")) from None
        if unknown := sorted({key for node in schema.nodes for key in node} - _KEYWORDS):
            raise Invalid(f"`if` cannot use the keyword {unknown[0]!r}.")
        original_names = tool.original.arguments if tool.original else {}
        properties = tool.input_schema.get("properties", {})
        real = {original_names.get(name, name): each for name, each in properties.items()}
        condition = _Condition(schema.root)
        if not any(condition.names_in(schema.root)):
            raise Invalid(f"`if` names no argument. The tool has {sorted(real)}.")
        condition.check_names(schema.root, real)

    def matches(self, tool: Tool, arguments: Json) -> bool:
        if tool.name != self.tool:
            return False
        if not self.condition:
            return True
        try:
            self.check(tool)  # The tool may have lost an argument since the rule was saved.
        except Invalid:
            return False
        root = upgrade(self.condition).root
        condition = _Condition(root)
        return condition.fits(root, arguments) and condition.tests(root, arguments)


class _Condition:
    def __init__(self, root: Json) -> None:
        self._defs: Json = root.get("$defs", {})

    def fits(self, node: Any, value: Any) -> bool:
        return not find_faults({"allOf": [node], "$defs": self._defs}, value)

    def tests(self, node: Any, value: Any, negated: bool = False) -> bool:
        """Whether every keyword has a value of its own kind to test.

        `negated` is for a place where a part that fails can make the whole pass.
        """
        if not isinstance(node, dict):
            return True
        if any(type(value) not in _TYPES_TESTED[key] for key in node if key in _TYPES_TESTED):
            return False
        if isinstance(value, dict) and not self._tests_members(node, value, negated):
            return False
        for child in (node[key] for key in ("items", "contains") if key in node):
            if not value or not all(self.tests(child, item, negated) for item in value):
                return False
        if "anyOf" in node and not negated:
            branches = (branch for branch in node["anyOf"] if self.fits(branch, value))
            if not any(self.tests(branch, value) for branch in branches):
                return False
        return all(
            self.tests(child, value, negated or keyword in ("not", "if", "oneOf"))
            for keyword, child in self._applied(node)
            if negated or keyword != "anyOf"
        )

    def names_in(self, node: Any) -> Iterator[tuple[str, Any]]:
        """Yield each member that a schema names, with what it asks of that member."""
        if isinstance(node, dict):
            yield from node.get("properties", {}).items()
            yield from ((name, True) for name in node.get("required", ()))
            for _, child in self._applied(node):
                yield from self.names_in(child)

    def check_names(self, node: Any, real: Json) -> None:
        for name, child in self.names_in(node):
            if name not in real:
                raise Invalid(f"`if` names {name!r}, which is not one of {sorted(real)}.")
            if isinstance(real[name], dict) and (members := real[name].get("properties")):
                self.check_names(child, members)

    def _tests_members(self, node: Json, value: Json, negated: bool) -> bool:
        named = node.get("properties", {})
        # `false` asks that an argument be absent.
        if any(name not in value and child is not False for name, child in named.items()):
            return False
        others = node.get("additionalProperties")
        return all(self.tests(named.get(name, others), v, negated) for name, v in value.items())

    def _applied(self, node: Json) -> Iterator[tuple[str, Any]]:
        """Yield the subschemas that apply to the same value as their parent, by keyword."""
        for keyword in ("allOf", "anyOf", "oneOf"):
            yield from ((keyword, child) for child in node.get(keyword, ()))
        yield from ((key, node[key]) for key in ("not", "if", "then", "else") if key in node)
        if "$ref" in node:
            yield "$ref", self._defs[node["$ref"].removeprefix(DEFS)]
