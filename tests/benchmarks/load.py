"""Many callers at once over HTTP, while a fifth of Claude's replies fail.

    python -m tests.benchmarks.load

Each run calls one tool that is not safe to repeat, and has to answer with that call's result.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tests.conftest  # noqa: F401 - clears the machine's own credentials
from tests.servers import Echo, LiveServer
from tests.standin import Standin, call, cut_stream, fail, say
from toolcrib.bootstrap import LocalApp
from toolcrib.catalog.admit import admit
from toolcrib.settings import Settings

FAILING_SHARE = 0.2


def load(server, claude, echo, runs, callers):
    """Return a count of the runs by outcome, and the number of replies that failed."""
    chance, failed = random.Random(0), []

    def reply(request):
        booking = call("book", {"ticket": request.user_text})
        if chance.random() >= FAILING_SHARE:
            return say(request.result_text) if request.results else booking
        failures = [fail(429, retry_after=1), fail(500), fail(529), fail(529, in_stream=True)]
        failed.append(chance.choice([*failures, cut_stream(booking)]))
        return failed[-1]

    def caller(number):
        http, ended = server.http(server.key(f"caller{number}")), {}
        for ticket in range(number, runs, callers):
            # Five runs to a thread.
            body = {"message": f"T{ticket}", "thread_id": str(ticket // callers // 5)}
            run = http.post("/v1/runs", json=body).raise_for_status().json()
            while run["status"] in ("queued", "running"):
                time.sleep(0.5)
                run = http.get(f"/v1/runs/{run['id']}").raise_for_status().json()
            ended[body["message"]] = run
        return ended

    claude.policy = reply
    echo.replies["/book"] = lambda arguments: f"Booked {arguments['ticket']}."
    server.app.catalog.put([admit(echo.tool("book", requires_approval=False))])
    with ThreadPoolExecutor(callers) as pool:
        ended = [item for each in pool.map(caller, range(callers)) for item in each.items()]
    booked = Counter(received.arguments["ticket"] for received in echo.received)
    outcomes = Counter(
        "completed with one call"
        if (run["text"], booked[ticket]) == (f"Booked {ticket}.", 1)
        else f"{run['status']} with {booked[ticket]} calls: {run['error'] or run['text']}"
        for ticket, run in ended
    )
    return outcomes, len(failed)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.load")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--callers", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Standin() as claude, Echo() as echo:
        os.environ.update(ANTHROPIC_BASE_URL=claude.url, ANTHROPIC_API_KEY=claude.api_key)
        with LiveServer(LocalApp(Settings(home=Path(home), embedding_model=home))) as server:
            start = time.monotonic()
            outcomes, failed = load(server, claude, echo, options.runs, options.callers)
            print(f"{options.callers} callers, {time.monotonic() - start:.0f} s")
    print(f"{failed:,} of {len(claude.requests):,} replies failed; {len(claude.rejected)} rejected")
    for outcome, times in outcomes.most_common():
        print(f"{times:6,}  {outcome}")
    return outcomes["completed with one call"] != options.runs


if __name__ == "__main__":
    raise SystemExit(main())
