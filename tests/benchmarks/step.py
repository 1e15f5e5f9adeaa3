"""toolcrib's own time for a model call and a tool call, beside a bare loop on Claude's SDK.

    python -m tests.benchmarks.step

Both sides answer the same messages with the same conversation, by turns, through the same
stand-in and tool server. The stand-in's own time is taken off both. toolcrib's side is whole runs
on SQLite, from accepting the message to its end, with every write flushed to disk.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import anthropic
import httpx2
import numpy as np

import tests.conftest  # noqa: F401 - clears the machine's own credentials
from tests.benchmarks.timed_standin import TimedStandin, clocks
from tests.servers import Echo
from tests.standin import call, say
from toolcrib.access.caller import LOCAL
from toolcrib.bootstrap import App, LocalApp
from toolcrib.catalog.admit import admit
from toolcrib.runs.models import RunRequest
from toolcrib.settings import Settings

CALLS_A_RUN = 4
MESSAGE = "Save the note."
TARGET = 2


class Bench:
    def __init__(self, home, standin, echo, tools):
        self.standin = standin
        self.standin.policy = self._reply
        self.calls_left = 0
        self.claude = anthropic.Anthropic(api_key=standin.api_key, base_url=standin.url)
        self.http = httpx2.Client()
        properties = {"text": {"type": "string"}}
        self.tool = admit(
            echo.tool("save_note", "", properties, requires_approval=False, defer_loading=False)
        )
        # With no embedding model: the search benchmark has that cost.
        settings = Settings(home=home, embedding_model=str(home), caller_starts_per_minute=10**6)
        self.app = App(settings, replace(LocalApp(settings).backend, queue=self))
        self.app.claude_client = lambda: self.claude
        others = (
            self.tool.model_copy(
                update={"name": f"other_{n}", "description": f"Read {n}.", "defer_loading": True}
            )
            for n in range(tools - 1)
        )
        self.app.catalog.put([self.tool, *others])

    def send(self, task, delay_s=0):
        """Stands for the queue: each run is worked here and now."""

    def toolcrib(self, thread_id):
        run = self.app.runs.start(LOCAL, RunRequest(message=MESSAGE, thread_id=thread_id))
        self.app.driver.advance(run.id, time.time() + 900)
        assert self.app.runs.summary(LOCAL, run.id).run.text == "Done."

    def bare(self, messages):
        messages.append({"role": "user", "content": MESSAGE})
        while True:
            with self.claude.messages.stream(
                model=self.app.settings.model,
                max_tokens=16_000,
                tools=[self.tool.definition()],
                messages=messages,
            ) as stream:
                reply = stream.get_final_message()
            messages.append({"role": "assistant", "content": [b.to_dict() for b in reply.content]})
            if reply.stop_reason != "tool_use":
                return
            use = reply.content[-1]
            text = self.http.post(self.tool.target.url, json=use.input).text
            result = {"type": "tool_result", "tool_use_id": use.id, "content": text}
            messages.append({"role": "user", "content": [result]})

    def step_ms(self, run, thread, calls=CALLS_A_RUN):
        self.calls_left, self.standin.spent_s, start = calls, 0, clocks()
        run(thread)
        own_s = clocks() - start - self.standin.spent_s
        assert self.calls_left == -1 and not self.standin.rejected, self.standin.rejected
        self.standin.requests.clear()
        return 1000 * own_s / (calls + 1)

    def compare(self, turns, rounds):
        """Return each side's median wall and CPU milliseconds for a step, from the given turn."""
        thread_id, history, times = f"{turns} turns", [], []
        for _ in range(turns - 1):
            self.step_ms(self.toolcrib, thread_id, calls=0)
            self.step_ms(self.bare, history, calls=0)
        for _ in range(rounds):
            own = self.step_ms(self.toolcrib, thread_id if history else None)
            times.append((own, self.step_ms(self.bare, history or [])))
        return np.median(times, axis=0)

    def _reply(self, request):
        self.calls_left -= 1
        return call("save_note", {"text": "Milk."}) if self.calls_left >= 0 else say("Done.")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.step")
    parser.add_argument("--tools", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--turns", type=int, nargs="+", default=[1, 200])
    options, worst = parser.parse_args(), 0
    print(" tools  turn  toolcrib ms  bare SDK ms  ratio  CPU ratio")
    for tools in options.tools:
        with tempfile.TemporaryDirectory() as home, TimedStandin() as standin, Echo() as echo:
            bench = Bench(Path(home), standin, echo, tools)
            for turns in options.turns:
                own, bare = bench.compare(turns, rounds=60 if turns == 1 else 7)
                wall, cpu = own / bare
                worst = max(worst, wall)
                print(f"{tools:6} {turns:5} {own[0]:12.1f} {bare[0]:12.1f} {wall:6.2f} {cpu:10.2f}")
    return bool(worst > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
