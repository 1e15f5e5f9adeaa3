"""Streams through `toolcrib serve` beside a bare proxy, each in a process of its own.

    python -m tests.benchmarks.streaming

The two are timed in turns, so that whatever else the machine does slows both alike.
"""

import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from statistics import median

import httpx2

import tests.conftest  # noqa: F401 - clears the machine's own credentials
from tests.benchmarks.invented import invented_query, invented_tools
from tests.benchmarks.timings import served
from tests.servers import eventually
from tests.standin import Standin, held, say
from tests.standin.envelope import API_VERSION
from toolcrib.operations import keys

STREAMS, REPLIES, SEARCHES = 200, 30, 200
BODY = {
    "model": "claude-sonnet-5-6",
    "max_tokens": 1000,
    "messages": [{"role": "user", "content": "Hello."}],
}


@contextmanager
def bare_proxy(claude):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.benchmarks.bare_proxy", str(port), claude.url]
    process = subprocess.Popen(command)
    headers = {"x-api-key": claude.api_key, "anthropic-version": API_VERSION}
    try:
        with connect(f"http://127.0.0.1:{port}", headers) as http:

            def is_up():
                with suppress(httpx2.ConnectError):
                    return http.get("/")

            eventually(is_up)
            yield http
    finally:
        process.terminate()
        process.wait()


def connect(url, headers):
    return httpx2.Client(base_url=url, headers=headers, limits=httpx2.Limits(), timeout=60)


def first_text_s(claude, open_stream):
    """Return the time from the stand-in's first text to the reader's."""
    go_on, asked = threading.Event(), len(claude.requests)
    claude.script(held(go_on, say("Hello there."), deltas=0))
    with open_stream() as response:
        eventually(lambda: len(claude.requests) > asked)
        time.sleep(0.1)  # By now all is quiet, as it is while Claude thinks.
        start, lines = time.perf_counter(), response.iter_lines()
        go_on.set()
        next(line for line in lines if "text_delta" in line)
        seconds = time.perf_counter() - start
        list(lines)
    return seconds


def medians(times, *works):
    rounds = [[work() for work in works] for _ in range(times)]
    return [median(column) for column in zip(*rounds, strict=True)]


def timed(send):
    start = time.perf_counter()
    send().raise_for_status()
    return time.perf_counter() - start


def row(label, ours_s, bare_s):
    print(f"| {label} | {ours_s * 1e3:.1f} ms | {bare_s * 1e3:.1f} ms | {ours_s / bare_s:.2f} |")


def compare(claude, client, ours, bare):
    chance = random.Random(0)

    def our_stream():
        path = f"/v1/runs/{client.start('Hello.').id}/events"
        return ours.stream("GET", path, headers={"Accept": "text/event-stream"})

    def bare_stream():
        return bare.stream("POST", "/v1/messages", json=BODY | {"stream": True})

    def search():
        query = {"query": invented_query(chance), "mode": "bm25"}
        return timed(lambda: ours.post("/v1/search", json=query))

    def forward():
        counted = {name: BODY[name] for name in ("model", "messages")}
        return timed(lambda: bare.post("/v1/messages/count_tokens", json=counted))

    print("| Median | toolcrib | Bare proxy | Ratio |\n|---|--:|--:|--:|")
    firsts = (lambda: first_text_s(claude, our_stream), lambda: first_text_s(claude, bare_stream))
    row("First text", *medians(REPLIES, *firsts))
    row("A search, with no stream", *medians(SEARCHES, search, forward))

    go_on, asked = threading.Event(), len(claude.requests)
    claude.policy = held(go_on, say("Hello there."))
    with ExitStack() as streams:
        streams.callback(go_on.set)
        for _ in range(STREAMS):
            streams.enter_context(our_stream())
            streams.enter_context(bare_stream())
        eventually(lambda: len(claude.requests) == asked + 2 * STREAMS)
        row(f"A search, with {STREAMS} runs and their streams", *medians(SEARCHES, search, forward))


def main():
    with tempfile.TemporaryDirectory() as home, Standin() as claude:
        os.environ.update(ANTHROPIC_BASE_URL=claude.url, ANTHROPIC_API_KEY=claude.api_key)
        with served(home, embedding_model=home) as (client, _), bare_proxy(claude) as bare:
            client.add(*invented_tools(1000, claude.url))
            key = client.connection.send(keys.create_key, keys.KeyRequest(name="bot", role="admin"))
            with connect(client.connection._url, {"Authorization": f"Bearer {key.key}"}) as ours:
                compare(claude, client, ours, bare)


if __name__ == "__main__":
    main()
