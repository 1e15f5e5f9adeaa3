# mypy: ignore-errors
"""What a script is given: its way to call tools, and common things that Monty lacks.

This module runs inside the sandbox, so it may use only what Monty has. It is a module of its own
there, which keeps a script's variables from shadowing the names that it uses.
"""

import asyncio
import collections
import datetime
import functools
import json
import re
import statistics
from decimal import Decimal

# The session sets `send`. `unstarted` counts the calls that have been written but not awaited.
state = {"send": None, "unstarted": 0}

# Tools


def call(name, arguments=None, headers=False, line=0):
    if arguments is None:
        arguments = {}
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise TypeError('Write call("tool_name", {"argument": value}).')
    text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    state["unstarted"] += 1
    return _answer(name, text, headers, line)


async def _answer(name, arguments, wants_headers, line):
    state["unstarted"] -= 1
    text, is_error, headers = await state["send"](name, arguments, line)
    if is_error:
        raise RuntimeError(text)
    try:
        result = json.loads(text)
    except (ValueError, RecursionError):
        result = text
    return (result, headers) if wants_headers else result


def stored(id, line=0):
    return call("read_result", {"id": id}, line=line)


def show(value):
    if value is not None:
        print(value)


def finish():
    if state["unstarted"]:
        print(f"[Calls that were never awaited, and so not made: {state['unstarted']}.]")


# The language


def method(owner, name, invoke):
    """Return `owner.name`. Monty can call a built-in method, but cannot hand it on."""
    if hasattr(owner, name):
        return getattr(owner, name)
    return lambda *args, **kwargs: invoke(owner, *args, **kwargs)


def delete(container, key):
    if isinstance(key, slice):
        for index in sorted(range(len(container))[key], reverse=True):
            container.pop(index)
    else:
        container.pop(key)


def lazily(items, expand):
    """Return a generator expression's values one by one. Monty would compute them all first."""
    return _Lazy(iter(items), expand)


class _Lazy:
    def __init__(self, items, expand):
        self._items = items
        self._expand = expand
        self._ready = []

    def __iter__(self):
        return self

    def __next__(self):
        while not self._ready:
            self._ready = self._expand(next(self._items))
        return self._ready.pop(0)


def next_item(iterator, *default):
    # In Monty a generator expression is a list, and so is what `map` or `zip` returns.
    if isinstance(iterator, list):
        return iterator.pop(0) if iterator else next(iter([]), *default)
    return next(iterator, *default)


def message(*args):
    """Return the text of an exception with these arguments. Monty takes only one string."""
    return str(args[0] if len(args) == 1 else args)


def type_of(value):
    return type(value)


def stop(code=None):
    raise SystemExit(str(code))


# The library

OrderedDict = dict
UTC = datetime.timezone.utc  # noqa: UP017
os_error = OSError
timeout_error = TimeoutError


def gather(*awaitables, return_exceptions=False):
    if return_exceptions:
        awaitables = [_settled(awaitable) for awaitable in awaitables]
    return asyncio.gather(*awaitables)


async def _settled(awaitable):
    try:
        return await awaitable
    except Exception as exc:  # noqa: BLE001
        return exc


_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def re_sub(pattern, repl, string, count=0, flags=0):
    if isinstance(pattern, str):
        pattern = re.compile(pattern, flags)
    return sub(pattern, repl, string, count)


def sub(pattern, repl, string, count=0):
    if isinstance(repl, str):
        # Monty would copy an escape such as `\n` as its two characters.
        repl = sub(_ESCAPE, lambda match: _ESCAPED.get(match[1], match[0]), repl)
        return pattern.sub(repl, string, count=count)
    parts, end = [], 0
    for match in list(pattern.finditer(string))[: count or None]:
        parts += [string[end : match.start()], repl(match)]
        end = match.end()
    return "".join(parts) + string[end:]


def union(first, *others):
    return functools.reduce(lambda a, b: a.union(b), others, first.copy())


def intersection(first, *others):
    return functools.reduce(lambda a, b: a.intersection(b), others, first.copy())


def difference(first, *others):
    return functools.reduce(lambda a, b: a.difference(b), others, first.copy())


def _with_decimals(statistic, of_decimals):
    """Return a function of `statistics` that also takes decimals, as amounts of money often are."""

    def compute(data, *center):
        data = list(data)
        if any(isinstance(value, Decimal) for value in data):
            return of_decimals(data)
        return statistic(data, *center)

    return compute


def _squares(data):
    average = sum(data) / len(data)
    return sum((value - average) ** 2 for value in data)


mean = _with_decimals(statistics.mean, lambda data: sum(data) / len(data))
variance = _with_decimals(statistics.variance, lambda data: _squares(data) / (len(data) - 1))
pvariance = _with_decimals(statistics.pvariance, lambda data: _squares(data) / len(data))
stdev = _with_decimals(statistics.stdev, lambda data: variance(data).sqrt())
pstdev = _with_decimals(statistics.pstdev, lambda data: pvariance(data).sqrt())


def today():
    return datetime.datetime.now()


def utcfromtimestamp(timestamp):
    return datetime.datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)


def utcnow():
    return datetime.datetime.now(UTC).replace(tzinfo=None)


_IsoCalendarDate = collections.namedtuple("IsoCalendarDate", "year week weekday")


def isocalendar(day):
    return _IsoCalendarDate(*[int(part) for part in day.strftime("%G %V %u").split()])


def itemgetter(*keys):
    if len(keys) == 1:
        return lambda item: item[keys[0]]
    return lambda item: tuple(item[key] for key in keys)


def nlargest(n, iterable, key=None):
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def nsmallest(n, iterable, key=None):
    return sorted(iterable, key=key)[: max(n, 0)]


class StringIO:
    def __init__(self, initial_value="", newline=None):
        self._text = initial_value
        self._position = 0

    def getvalue(self):
        return self._text

    def seek(self, position):
        self._position = position
        return position

    def write(self, text):
        start, self._position = self._position, self._position + len(text)
        self._text = self._text[:start] + text + self._text[self._position :]
        return len(text)

    def read(self, size=-1):
        text = self._text[self._position : None if size < 0 else self._position + size]
        self._position += len(text)
        return text

    def readline(self):
        end = self._text.find("\n", self._position)
        return self.read(-1 if end < 0 else end + 1 - self._position)

    def readlines(self):
        return re.findall(r"[^\n]*\n|[^\n]+", self.read())

    def close(self):
        pass

    def __iter__(self):
        return iter(self.readlines())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return None
