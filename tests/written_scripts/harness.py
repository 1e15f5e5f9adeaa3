"""Runs model-written scripts in the sandbox and in CPython, and compares them.

    python -m tests.written_scripts.harness brief    what a writer is shown, and nothing else
    python -m tests.written_scripts.harness          the verdicts on scripts/01.txt and the rest

CPython runs each script with no sandbox, so read a new one first.
"""

import ast
import asyncio
import contextlib
import inspect
import io
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from tests.unit.scripts.conftest import drive
from tests.written_scripts.world import TOOLS, WRITES, World
from toolcrib.scripts.local import LocalSandbox
from toolcrib.scripts.script import RUN_SCRIPT, Script, ScriptCall

HERE = Path(__file__).parent


def brief():
    lines = [f"You have the tool run_script(code):\n\n{RUN_SCRIPT.description}\n\nThe catalog:\n"]
    for name in TOOLS:
        tool = getattr(World(), name)
        lines.append(f"{name}{inspect.signature(tool)}: {' '.join(tool.__doc__.split())}")
    lines.append("\nFor each request, write the code that you would pass to run_script:\n")
    tasks = (HERE / "tasks.txt").read_text().splitlines()
    return "\n".join(lines + [f"{number:02}. {task}" for number, task in enumerate(tasks, 1)])


def in_cpython(code):
    """Return the output, the calls and the exception, if there was one."""
    world, calls = World(), []

    async def call(name, arguments=None, headers=False):
        calls.append(ScriptCall(tool=name, input=json.loads(json.dumps(arguments or {}))))
        answer = world.answer(calls[-1])
        await asyncio.sleep(0)
        if answer.is_error:
            raise RuntimeError(answer.text)
        result = answer.text
        with contextlib.suppress(ValueError):
            result = json.loads(result)
        return (result, answer.headers) if headers else result

    scope = {
        "__name__": "__main__",
        "asyncio": asyncio,
        "json": json,
        "call": call,
        "stored": lambda id: call("read_result", {"id": id}),
        "_show": lambda value: value is None or print(value),
    }
    error = None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            tree = ast.parse(code)
            if isinstance(last := tree.body[-1], ast.Expr):
                last.value = ast.Call(ast.Name("_show", ast.Load()), [last.value], [])
            ast.fix_missing_locations(tree)
            compiled = compile(tree, "script", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if coroutine := eval(compiled, scope):
                asyncio.run(coroutine)
        except SystemExit as exc:
            error = exc if exc.code else None
        except Exception as exc:  # noqa: BLE001
            error = exc
    return printed.getvalue().removesuffix("\n"), calls, error


def judge(sandbox, path):
    """Return a verdict and its evidence. The process's time zone must be UTC."""
    code = path.read_text()
    script = Script(id=path.name, code=code, now=time.time(), timezone="UTC")
    end, rounds = drive(sandbox, script, World().answer)
    calls = [call for answered in rounds for call, _ in answered]
    output, expected_calls, error = in_cpython(code)
    if error and end.error:
        return "fails in CPython too", f"{error!r}\n{end.error}"
    if end.error:
        has_written = any(call.tool in WRITES for call in calls)
        return "stopped after a write" if has_written else "stopped before any write", end.error
    if error or end.output != output:
        return "differs", f"CPython: {error or output}\nSandbox: {end.output}"
    if Counter(map(repr, calls)) != Counter(map(repr, expected_calls)):
        return "differs", "The calls are not the same."
    return "same", ""


def main():
    os.environ["TZ"] = "UTC"
    time.tzset()
    verdicts = Counter()
    with contextlib.closing(LocalSandbox()) as sandbox:
        for path in sorted((HERE / "scripts").glob("*.txt")):
            verdict, evidence = judge(sandbox, path)
            verdicts[verdict] += 1
            if evidence:
                print(f"{path.name}: {verdict}\n{evidence}\n")
    print(dict(verdicts) or "There are no scripts.")


if __name__ == "__main__":
    print(brief()) if sys.argv[1:] == ["brief"] else main()
