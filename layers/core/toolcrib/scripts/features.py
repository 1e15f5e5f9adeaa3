"""What Monty has. It is asked each time, so that no list here goes stale with a new release."""

import collections
import datetime
import decimal
import re
from collections.abc import Callable

# A value of each common type, by the expression that makes it in the sandbox.
_SAMPLES: dict[str, object] = {
    "''": "",
    "[]": [],
    "{}": {},
    "set()": set(),
    "1": 1,
    "1.5": 1.5,
    "collections.Counter()": collections.Counter(),
    "collections.deque()": collections.deque(),
    "datetime.datetime(2000, 1, 1)": datetime.datetime(2000, 1, 1),
    "datetime.datetime": datetime.datetime,
    "datetime.timedelta()": datetime.timedelta(),
    "decimal.Decimal(1)": decimal.Decimal(1),
    "re.compile('')": re.compile(""),
    "re.match('', '')": re.match("", ""),
}
# Monty has a plain dict in the place of this type, so it never has the type's own methods.
_ORDERED_DICT_METHODS = {"move_to_end"}

METHODS = frozenset(
    name
    for sample in _SAMPLES.values()
    for name in dir(sample)
    if not name.startswith("_") and callable(getattr(sample, name))
)


class Features:
    def __init__(self, attempt: Callable[[str], BaseException | None]) -> None:
        """`attempt` runs statements in the sandbox, and returns what they raised."""
        self._attempt = attempt

    def runs(self, statement: str) -> bool:
        return self._attempt(statement) is None

    def has_name(self, full_name: str) -> bool:
        """Whether there is such a module, built-in, or attribute of one."""
        path = full_name.removeprefix("builtins.")
        setup = f"import {path.partition('.')[0]}; " if path == full_name else ""
        if path.count(".") > bool(setup):
            return self._has(setup, path)
        return self.runs(setup + path)

    def lacks_attribute(self, name: str) -> bool:
        """Whether Python's common types have this attribute, and none of them has it in Monty."""
        owners = [source for source, sample in _SAMPLES.items() if hasattr(sample, name)]
        if name.startswith("_") or not owners:
            return name in _ORDERED_DICT_METHODS or name == "__dict__"
        setup = "import collections, datetime, decimal, re; "
        return not any(self._has(setup, f"({owner}).{name}") for owner in owners)

    def _has(self, setup: str, attribute: str) -> bool:
        # A built-in method shows only when it is called. Wrong arguments raise a TypeError.
        missing = (AttributeError, ImportError, NameError)
        return any(
            not isinstance(self._attempt(setup + expression), missing)
            for expression in (attribute, f"{attribute}()")
        )
