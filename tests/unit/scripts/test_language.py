"""A script means what it means in CPython, or is refused before it has called anything."""

import contextlib
import io

import pytest

from tests.unit.scripts.conftest import drive, script
from toolcrib.scripts.script import MODULES, Finished

SAME_AS_CPYTHON = [
    f"import {', '.join(MODULES)}",
    "d = {'a': 1, 'b': 2}; print(max(d, key=d.get), sorted('bA', key=str.lower), str.upper('a'))",
    "out = []; add = out.append; add(1); print(out, list(map(', '.join, ['ab'])))",
    "print(dict.fromkeys('ab'), set.union({1}, {2}), list(map(dict.fromkeys, ['a'])))",
    "from datetime import date\nprint(list(map(date.fromisoformat, ['2027-01-04']))[0].year)",
    "from datetime import date\nprint(list(map(date.isoformat, [date(2027, 1, 4)])))",
    "print(next(x for x in [1, 2] if x > 1), next((x for x in []), None))",
    "print(any(1 / x for x in [1, 0]), all(a < b for a, b in [(2, 1), (None, 1)]))",
    "import itertools\nprint(next(x * y for x in itertools.count() for y in [1, 2] if x > 2))",
    "import itertools as i\nprint(list(i.islice((x * x for x in i.count()), 3)))",
    "def f(n):\n  return [any(x > m for x in range(n)) for m in range(3)]\nprint(f(3))",
    "g = (x for x in 'abc'); next(g); print(list(g), next(map(str, [1])), next(iter({1: 2})))",
    "try:\n  next(x for x in [])\nexcept StopIteration:\n  print('none')",
    "d = {1: 2, 3: 4}; a = list(range(9)); x = 1\ndel d[1], a[0], a[::2], x\nprint(d, a)",
    "import re\nprint(re.sub('a', lambda m: m[0].upper(), 'éaba', count=1))",
    r"import re; print(re.sub('(A)', r'\1\1', 'a', flags=re.I))",
    "import re\nprint(re.compile('x+').sub(lambda m: '-', 'axb'))",
    "import csv, io\nprint(list(csv.DictReader(io.StringIO('a,b\\n1,\"2\\n3\"\\n'))))",
    "import csv\nfrom io import StringIO\nf = StringIO(); w = csv.DictWriter(f, ['a'])\n"
    "w.writeheader(); w.writerows([{'a': 1}]); print(repr(f.getvalue()))",
    "import io\nf = io.StringIO(); f.write('a\\nb'); f.seek(0); print(f.readline(), f.read())",
    r"import re; print(re.sub('(,)', r'\1\n\\n\t', 'a,b'))",
    "s = [{1, 2}, {2, 3}]; print(set().union(*s), set.intersection(*s), {1, 4}.difference(*s))",
    "import statistics as s\nfrom decimal import Decimal as D\nd = [D('1.5'), D('2.5'), D(2.75)]\n"
    "print(s.mean(d), s.median(d), s.variance(d), round(s.pstdev(d), 9), s.mean([1, 2]))",
    "from datetime import datetime as d\nprint(d.utcfromtimestamp(1e9), d.today().year > 2000)",
    "from operator import itemgetter\nimport heapq\n"
    "print(heapq.nlargest(1, [(1, 2), (2, 1)], key=itemgetter(1)), itemgetter(1, 0)('ab'))",
    "import datetime as d\nw = d.date(2027, 1, 3).isocalendar(); print(w[0], w.week, d.UTC)",
    "from collections import OrderedDict\nprint(list(OrderedDict(a=1).items()))",
    "try:\n  raise ValueError({'a': 1})\nexcept (IOError, ValueError) as e:\n"
    "  print(e, e.__class__.__name__, type(e).__name__)",
    # The script's own names do not get in the prelude's way, or in the check's.
    "json = list = isinstance = type = 1\nd = {1: 2}\ndel d[1]\nprint(d, json)",
    "def next(x):\n  return 'own'\ndef open(x):\n  return x\nprint(next([1]), open(2))",
    "class A:\n  real = 1\n  def translate(self): return 2\n  def sub(self): return 3\n"
    "print(A().real, A().translate(), A().sub())",
    "class A:\n  def f(self): return 1\nclass B(A): pass\nprint(B().f())",
    "import collections as c\np = c.namedtuple('P', 'count, pos')(1, 2)\nprint(p.count, p.pos)",
    "from __future__ import annotations\nimport uuid, os\nfrom collections.abc import Iterable\n"
    "def f(x: Iterable[uuid.UUID]) -> Iterable: return 1\nprint(f(1))",
    "try:\n  import not_a_module as m\nexcept ImportError:\n  m = None\nprint(m)",
    "from math import *\nprint(floor(1.5))",
    "import os.path\nprint(os.path.splitext('a.txt'))",
    "from datetime import datetime, timezone\nprint(datetime.min.replace(tzinfo=timezone.utc))",
    "match {'a': [1, 2]}:\n  case {'a': [x, *rest]}: print(x, rest)",
    "d = {'a': 1.5}; print(f\"{d['a']:>{4}.1f} {max(d, key=d.get)!r} {next(k for k in d)}\")",
    "from dataclasses import dataclass\n@dataclass\nclass A:\n  index: int = 1\nprint(A().index)",
    "if __name__ == '__main__':\n  print(1)",
    "",
]


@pytest.mark.parametrize("code", SAME_AS_CPYTHON)
def test_a_script_prints_what_cpython_prints(sandbox, code):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {"__name__": "__main__"})

    expected = Finished(output=printed.getvalue().removesuffix("\n"))
    assert sandbox.advance(script(code), []) == expected


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import uuid; uuid.uuid4()", "random.getrandbits"),
        ("from zoneinfo import ZoneInfo; ZoneInfo('UTC')", "timedelta"),
        ("import pandas as pd; pd.DataFrame()", "plain Python"),
        ("import statistics; statistics.correlation([], [])", "plain Python"),
        ("from datetime import date; date.fromisocalendar(1, 1, 1)", "plain Python"),
        ("asyncio.Semaphore(5)", "asyncio.gather"),
        ("'a'.translate({})", "str.replace"),
        ("{1}.difference_update({1})", "operators"),
        ("def f(): yield 1", "Append to a list"),
        ("class Gone(Exception): pass", "built-in exceptions"),
        ("async with a: pass", "asyncio.gather"),
        ("call('write', {})", "Put `await` before"),
        ("[call('write', {}) for _ in 'ab']", "Put `await` before"),
        ("x = {'a': true}", "Write `True`"),
        ("re.findall('a', 'a')", "Add `import re`"),
        ("await get_order(id=1)", 'await call("get_order"'),
        ("await call('write', id=1)", '{"argument": value}'),
        ("open('notes.txt')", "no files"),
        ("import os; os.environ", "no files, environment"),
        ("import socket; socket.socket()", "or network"),
        ("x = = 1", "SyntaxError"),
        ("del call.x", "plain functions"),
    ],
)
def test_a_gap_is_found_before_the_first_call(sandbox, code, advice):
    end, rounds = drive(sandbox, script(f"await call('write', {{}})\n{code}"))

    assert rounds == []
    assert end.error.startswith("Line 2: ")
    assert advice in end.error


def test_gather_can_return_exceptions(sandbox):
    code = """
from asyncio import gather
results = await gather(call("a", {"n": 1}), call("fail"), return_exceptions=True)
[str(r) if isinstance(r, Exception) else r for r in results]
"""
    end, rounds = drive(sandbox, script(code))

    assert end == Finished(output="[{'n': 1}, 'It is gone.']")
    assert len(rounds) == 1


@pytest.mark.parametrize(
    "ending", ["import sys; sys.exit(0)", "exit()", "raise SystemExit", "return"]
)
def test_a_script_can_end_early(sandbox, ending):
    code = f"print(1)\nif True:\n  {ending}\nprint(2)"

    assert sandbox.advance(script(code), []) == Finished(output="1")


def test_an_error_names_the_scripts_own_line_and_keeps_the_output(sandbox):
    code = "# A comment.\n\nx = [\n  1,\n]\nprint('so far')\ndef f():\n\n  return {}['id']\nf()"

    end = sandbox.advance(script(code), [])

    assert end == Finished(output="so far", error="Line 9: return {}['id']\nKeyError: id")


def test_a_gathered_call_that_fails_names_its_line(sandbox):
    end, _ = drive(sandbox, script("a = call('a')\nb = call('fail')\nawait asyncio.gather(a, b)"))

    assert end.error.startswith("Line 2: b = call('fail')\nRuntimeError: It is gone.")


def test_calls_that_were_not_awaited_are_reported(sandbox):
    forgotten, _ = drive(sandbox, script("calls = [call('a'), call('b')]"))
    abandoned, rounds = drive(
        sandbox, script("t = asyncio.create_task(call('a'))\nawait asyncio.sleep(0)")
    )

    assert "not made: 2" in forgotten.output
    assert "Await every task" in abandoned.error
    assert rounds == []
