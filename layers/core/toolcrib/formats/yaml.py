"""YAML as JSON's values, by the rules of YAML 1.2.

PyYAML's own loader follows 1.1, where `no` is false and `2024-01-01` a date, and it sets no bound
on aliases. So only its parser is used, which is written in C.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid, TooLarge
from toolcrib.formats.yaml_values import OLD_BOOLEANS, Unquoted, resolved

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,999})|(?P<based>0x[0-9a-fA-F]{1,999}|0o[0-7]{1,999})"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF|nan|NaN|NAN))"
)
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
# What aliases may expand to, beyond a multiple of the file's own size.
_FREE_VALUES = 500_000
_FREE_CHARACTERS = 10_000_000
# Published descriptions hold both. The parser refuses them, or takes them for line breaks.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")
_BLANK_WITH_TAB = re.compile(r"\n *+\t[ \t]*+(?=\r?\n)")


@dataclass(slots=True)
class _Open:
    """A collection being read, with the totals at its start."""

    value: Any
    anchor: str | None = None
    values: int = 0
    characters: int = 0
    key: str | None = None
    # Whether `key` is a bare <<, which merges other mappings into this one.
    is_merging: bool = False
    merges: list[Any] = field(default_factory=list)

    def add(self, value: Any, event: Any) -> None:
        """Take a list's next item, or a mapping's next key or value."""
        if type(self.value) is list:
            self.value.append(value)
        elif self.key is None:
            if isinstance(value, dict | list):
                raise _fault(event, "a key must be text. Quote values that start with { or [")
            self.key = value.text if type(value) is Unquoted else str(value)
            self.is_merging = self.key == "<<" and getattr(event, "implicit", (False,))[0]
            if self.key in self.value and not self.is_merging:
                cause = f"the key {brief(self.key)} is given again. Remove one, or add a missing -"
                raise _fault(event, cause)
        elif self.is_merging:
            self.merges += value if type(value) is list else [value]
            self.key = None
        else:
            self.value[self.key] = value
            self.key = None

    def finish(self, event: Any) -> Any:
        value = self.value
        if self.merges:
            inherited: dict[str, Any] = {}
            for other in self.merges:
                if type(other) is not dict:
                    raise _fault(event, "<< merges only mappings")
                inherited |= {key: each for key, each in other.items() if key not in inherited}
            value = inherited | value
        return value


def load_all(text: str, max_values: int, max_depth: int) -> list[Any]:
    """Return each document. An alias counts as all that it stands for."""
    max_values = min(max_values, _FREE_VALUES + len(text))
    max_characters = _FREE_CHARACTERS + 4 * len(text)
    text = _BLANK_WITH_TAB.sub("\n", _CONTROLS.sub(" ", text))
    top = _Open([])
    stack = [top]
    # For each anchor: its value, and how many values and characters an alias to it adds.
    anchors: dict[str, tuple[Any, int, int]] = {}
    values = characters = 0
    for event in _events(text):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            characters += len(value)
            # A key is always text, so the status code 200 is "200".
            is_key = top.key is None and type(top.value) is dict
            if not is_key:
                values += 1
                if event.tag in _TYPED:
                    value = _scalar(value)
                elif event.implicit[0] and event.tag is None:
                    value = _unquoted(value)
            if event.anchor:
                anchors[event.anchor] = (value, 1, len(event.value))
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            value = {} if kind is yaml.MappingStartEvent else []
            top = _Open(value, event.anchor, values, characters)
            stack.append(top)
            values += 1
            if len(stack) > max_depth + 1:
                raise TooLarge(f"The document is nested more than {max_depth} levels deep.")
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = stack.pop()
            top = stack[-1]
            value = done.finish(event)
            if done.anchor:
                anchors[done.anchor] = (value, values - done.values, characters - done.characters)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _fault(
                    event, "an alias has no finished anchor. Quote text that starts with *"
                )
            value, more_values, more_characters = anchors[event.anchor]
            values += more_values
            characters += more_characters
        else:
            continue
        if values > max_values or characters > max_characters:
            raise TooLarge(
                f"With its aliases written out, the document has over {max_values:,} values "
                f"or {max_characters:,} characters."
            )
        top.add(value, event)
    return [resolved(document) for document in top.value if document is not None]


def _events(text: str) -> Iterator[Any]:
    try:
        yield from yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as exc:
        cause = " ".join(str(exc).replace('in "<unicode string>", ', "at ").split())
        raise Invalid(f"Not valid YAML: {cause}") from None


def _unquoted(text: str) -> Any:
    value = _scalar(text)
    is_certain = value is None or (value is text and text not in OLD_BOOLEANS)
    return value if is_certain else Unquoted(text, value)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number["decimal"] or number["based"]:
        return int(text, 10 if number["decimal"] else 0)
    return float(text.replace(".", "") if number["special"] else text)


def _fault(event: Any, cause: str) -> Invalid:
    return Invalid(f"Not valid YAML: at line {event.start_mark.line + 1}, {cause}.")
