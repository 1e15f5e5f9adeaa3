"""How JSON that is too long to show is described, and where it may be cut."""

import json
import re
from itertools import islice
from typing import Any

# How many of an object's fields are named or shown.
_MAX_FIELDS = 60
# How many of a list's items are read to learn their fields, and to what depth.
_ITEMS_READ = 200
_MAX_DEPTH = 5
_MAX_STRING = 200
_TYPES = {str: "str", bool: "bool", int: "int", float: "float", type(None): "null"}
# A string, which may be cut off by the end of the text, or a character that gives structure.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)|[\[\]{},]', re.DOTALL)


def outline(value: Any, room: int) -> str:
    """Describe the value in about `room` characters: its structure, and how it starts."""
    shapes = (_shape([value], depth) for depth in range(_MAX_DEPTH, -1, -1))
    shape = next((shape for shape in shapes if len(shape) <= room // 3), "")
    lines = [f"Structure: {shape}"] if shape else []
    for items in (2, 1, 0):
        start = json.dumps(_abridged(value, items, 0), ensure_ascii=False, separators=(",", ":"))
        # A second item is worth showing only where items are small.
        if len(start) <= (room - len(shape)) // max(items * items, 1):
            lines.append(f"Abridged: {start}")
            break
    return "\n".join(lines)


def whole_records(part: str) -> str:
    """Cut a stretch of JSON, which starts outside any string, after its last whole record.

    That is at the comma which is least deeply nested, of those that leave a useful length.
    """
    depth, commas = 0, []
    for token in _TOKEN.finditer(part):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        elif token[0] == "," and token.start() > len(part) // 4:
            commas.append((-depth, token.end()))
    return part[: max(commas)[1]] if commas else part


def _shape(values: list[Any], depth: int) -> str:
    """Name the types of values that stand in one place, such as a field of a list's items."""
    objects = [value for value in values if isinstance(value, dict)]
    lists = [value for value in values if isinstance(value, list)]
    kinds = []
    if objects:
        kinds.append(_object_shape(objects, depth) if depth else "{…}")
    if lists:
        items = list(islice((item for each in lists for item in each), _ITEMS_READ))
        count = f"{len(lists[0])} × " if len(values) == 1 and items else ""
        kinds.append(f"[{count}{_shape(items, depth - 1) if depth else '…'}]")
    kinds += dict.fromkeys(_TYPES[type(value)] for value in values if type(value) in _TYPES)
    return "|".join(kinds)


def _object_shape(objects: list[dict[str, Any]], depth: int) -> str:
    names = list(dict.fromkeys(name for each in objects for name in each))
    fields = [
        f"{name}: {_shape([each[name] for each in objects if name in each], depth - 1)}"
        for name in names[:_MAX_FIELDS]
    ]
    if len(names) > _MAX_FIELDS:
        fields.append(f"… {len(names) - _MAX_FIELDS} more fields")
    return "{" + ", ".join(fields) + "}"


def _abridged(value: Any, items: int, depth: int) -> Any:
    """Return the value with only the first items of each list, and a count of the others."""
    if isinstance(value, str) and len(value) > _MAX_STRING:
        return f"{value[:_MAX_STRING]}… {len(value) - _MAX_STRING} more characters"
    if isinstance(value, list | dict) and depth > _MAX_DEPTH:
        return "…"
    if isinstance(value, list):
        rest = [f"… {len(value) - items} more items"] if len(value) > items else []
        return [*(_abridged(item, items, depth + 1) for item in value[:items]), *rest]
    if isinstance(value, dict):
        shown = islice(value.items(), _MAX_FIELDS if len(value) <= _MAX_FIELDS else items)
        fields = {name: _abridged(field, items, depth + 1) for name, field in shown}
        if len(fields) < len(value):
            fields["…"] = f"{len(value) - len(fields)} more fields"
        return fields
    return value
