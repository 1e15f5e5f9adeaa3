"""The sandbox on this machine."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime

import pydantic_monty as monty

from toolcrib.scripts import script as limits
from toolcrib.scripts.script import Finished, Paused, Round, Script, ScriptCall

_PRELUDE = """
import asyncio, json
async def call(name, arguments=None, headers=False):
    text, is_error, found = await _host(name, json.dumps(arguments or {}))
    if is_error:
        raise RuntimeError(text)
    try:
        result = json.loads(text)
    except ValueError:
        result = text
    return (result, found) if headers else result
async def stored(id):
    return await call("read_result", {"id": id})
"""


class LocalSandbox:
    def advance(self, script: Script, rounds: Sequence[Round]) -> Paused | Finished:
        printed = monty.CollectString()
        checkout = {
            "limits": {
                "max_feed_duration_secs": limits.MAX_SECONDS,
                "max_memory": limits.MAX_MEMORY_BYTES,
                "max_suspensions": 3 * limits.MAX_CALLS,
            },
            "os_policy": {
                "datetime": datetime.fromtimestamp(script.now, UTC),
                "timezone": script.timezone,
                "sleep": "zero",
                "random_start": {"seed": hashlib.sha256(script.id.encode()).digest()},
            },
        }
        with monty.Monty() as pool, pool.checkout(**checkout) as session:  # type: ignore[arg-type]
            try:
                session.feed_run(_PRELUDE)
                state = session.feed_start(script.code, print_callback=printed)
                pending: dict[int, ScriptCall] = {}
                remaining = iter(rounds)
                while not isinstance(state, monty.MontyComplete):
                    if isinstance(state, monty.FutureSnapshot):
                        calls = list(pending.values())
                        if (answered := next(remaining, None)) is None:
                            return Paused(calls=calls)
                        if [call for call, _ in answered] != calls:
                            return Finished(output="", error="The replay made other calls.")
                        answers = [(a.text, a.is_error, a.headers) for _, a in answered]
                        results = zip(pending, answers, strict=True)
                        state = state.resume({id: {"return_value": a} for id, a in results})
                        pending = {}
                    elif isinstance(state, monty.FunctionSnapshot) and (
                        state.function_name == "_host"
                    ):
                        name, arguments = state.args
                        pending[state.call_id] = ScriptCall(tool=name, input=json.loads(arguments))
                        state = state.resume({"future": ...})
                    else:
                        state = state.resume_auto()
            except monty.MontyError as exc:
                return Finished(output=printed.output, error=str(exc))
            last = "" if state.output is None else str(state.output)
            return Finished(output=printed.output + last)

    def close(self) -> None:
        """End the sandbox's processes."""
