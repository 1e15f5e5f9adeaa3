"""The time of a tool call from a script, beside the same call made directly."""

import os
import statistics
import tempfile
import time
from unittest import mock

import toolcrib
from tests.servers import Echo
from tests.standin import Standin, call, calls, say

CALLS = 100
ROUNDS = 7
_TOGETHER = f"""\
import asyncio
await asyncio.gather(*[call("look_up", {{"n": n}}) for n in range({CALLS})])"""


def call_cost_table():
    with (
        tempfile.TemporaryDirectory() as home,
        Standin() as claude,
        Echo() as echo,
        mock.patch.dict(
            os.environ,
            ANTHROPIC_BASE_URL=claude.url,
            ANTHROPIC_API_KEY=claude.api_key,
            TOOLCRIB_CALLER_STARTS_PER_MINUTE="1000000",
        ),
        toolcrib.Client(home=home) as client,
    ):
        properties = {"n": {"type": "integer"}}
        client.add(echo.tool("look_up", "", properties, read_only=True))
        client.add(echo.tool("save", "", properties, requires_approval=False))

        def run(reply):
            claude.script(reply, say("Done."))
            assert client.ask("Look them up.").text == "Done."

        def call_ms(work):
            echo.received.clear()
            start = time.perf_counter()
            work()
            spent_s = time.perf_counter() - start
            assert len(echo.received) == CALLS
            return 1000 * spent_s / CALLS

        def in_turn(tool):
            code = f'for n in range({CALLS}):\n    await call("{tool}", {{"n": n}})'
            return (
                lambda: run(call("run_script", {"code": code})),
                lambda: [client.call(tool, {"n": n}) for n in range(CALLS)],
            )

        pairs = {
            "Writes in turn, beside `Client.call`": in_turn("save"),
            "Reads in turn, beside `Client.call`": in_turn("look_up"),
            "Gathered reads, beside one reply that makes them all": (
                lambda: run(call("run_script", {"code": _TOGETHER})),
                lambda: run(calls(*(("look_up", {"n": n}) for n in range(CALLS)))),
            ),
        }
        rows = [[f"{CALLS} calls", "From a script", "Direct", "Ratio"]]
        for label, pair in pairs.items():
            times = [[call_ms(work) for work in pair] for _ in range(ROUNDS)]
            script, direct = map(statistics.median, zip(*times, strict=True))
            rows.append([label, f"{script:.1f} ms", f"{direct:.1f} ms", f"{script / direct:.2f}"])
        return rows
