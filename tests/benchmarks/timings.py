"""Time each feature through each interface, on the local backend: `make timings`."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import httpx2

from tests.benchmarks.invented import invented_query, invented_tools
from tests.benchmarks.timed_standin import TimedStandin
from tests.servers import Echo
from tests.standin import call, say
from toolcrib import Client
from toolcrib.access.caller import LOCAL
from toolcrib.bootstrap import App
from toolcrib.operations import keys, sources, tools
from toolcrib.ports import Task
from toolcrib.runs.models import RunRequest

TOOLCRIB = [sys.executable, "-m", "toolcrib"]
MESSAGE = "Please take care of the next item."
WORDS_ONLY = "import without embedding"
chance = random.Random(0)


def play_claude(request):
    """Search, call the first tool that was found, and answer: three model calls."""
    # Beside a search's result, the latest text may be toolcrib's own remark.
    if not request.results and request.user_text != MESSAGE:
        return say("Noted.")
    if not request.results:
        return call("search_tools", {"query": invented_query(chance), "limit": 1})
    if '"path"' in request.result_text:
        return say("Done.")
    return call((request.references or re.findall(r"\w+__\w+", request.result_text))[0], {})


def cli(*arguments, **settings):
    environment = os.environ | {f"TOOLCRIB_{k.upper()}": str(v) for k, v in settings.items()}
    subprocess.run(
        [*TOOLCRIB, *map(str, arguments)], env=environment, check=True, capture_output=True
    )


@contextmanager
def served(home, **settings):
    """Yield a client of a real `toolcrib serve`, and a function that calls its /mcp."""
    with Client(home=home) as local:
        request = keys.KeyRequest(name=f"k{time.time_ns()}", role="admin")
        key = local.connection.send(keys.create_key, request).key
    settings = {f"TOOLCRIB_{k.upper()}": str(v) for k, v in (settings | {"home": home}).items()}
    with (Path(home) / "log").open("w+") as log:
        command = [*TOOLCRIB, "serve", "--port", "0"]
        process = subprocess.Popen(command, env=os.environ | settings, stderr=log)
        try:
            while not (url := re.search(r"http://\S+", Path(log.name).read_text())):
                time.sleep(0.01)
            headers = {"Authorization": f"Bearer {key}", "Accept": "application/json"}
            with Client(url[0], key) as client, httpx2.Client(headers=headers) as http:

                def mcp(method, **params):
                    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                    result = http.post(f"{url[0]}/mcp", json=body, timeout=60).json()["result"]
                    assert not result.get("isError"), result

                yield client, mcp
        finally:
            process.terminate()
            process.wait()


class Table:
    def __init__(self, claude):
        self.claude = claude
        self.rows = defaultdict(list)

    def time(self, feature, interface, work, times=1):
        if times > 1:
            work()
        seconds = []
        for _ in range(times):
            start = time.perf_counter() - self.claude.spent_s[0]
            work()
            seconds.append(time.perf_counter() - self.claude.spent_s[0] - start)
        took = median(seconds)
        cell = f"{took:.1f} s" if took >= 1 else f"{took * 1000:.{1 if took < 0.01 else 0}f} ms"
        self.rows[feature, interface].append(cell)
        print(feature, interface, cell, file=sys.stderr)

    def print(self, sizes):
        print(f"| Feature | Interface | {' | '.join(f'{size:,} tools' for size in sizes)} |")
        print("|---|---|" + "--:|" * len(sizes))
        features = list(dict.fromkeys(feature for feature, _ in self.rows))
        for key in sorted(self.rows, key=lambda key: features.index(key[0])):
            print(f"| {' | '.join([*key, *self.rows[key]])} |")


def time_imports(table, folder, file):
    """Only the first has the embedding model, whose cost is the same for each interface."""
    whole = {"home": folder / "whole"}
    table.time("import", "CLI", lambda: cli("import", file, "--source", "s", **whole))
    words_only, sync = {"embedding_model": folder}, sources.sync_source
    os.environ["TOOLCRIB_EMBEDDING_MODEL"] = str(folder)
    with Client(home=folder / "library") as client:
        table.time(WORDS_ONLY, "library", lambda: client.import_file(file, "s"))
        table.time("sync, no change", "library", lambda: client.connection.send(sync, "s"))
    del os.environ["TOOLCRIB_EMBEDDING_MODEL"]
    settings = words_only | {"home": folder / "cli"}
    table.time(WORDS_ONLY, "CLI", lambda: cli("import", file, "--source", "s", **settings))
    table.time("sync, no change", "CLI", lambda: cli("sources", "sync", "s", **settings))
    with served(folder / "http", **words_only) as (client, _):
        for feature in (WORDS_ONLY, "sync, no change"):
            table.time(feature, "HTTP", lambda: client.import_file(file, "s"))


def time_requests(table, home, name):
    with Client(home=home) as library, served(home) as (http, mcp):
        local = library.connection.app
        worker = App(local.settings, replace(local.backend, queue=SimpleNamespace(send=print)))

        def job(thread_id, message=MESSAGE):
            run = worker.runs.start(LOCAL, RunRequest(message=message, thread_id=thread_id))
            worker.work(Task("run", run.id), time.time() + 900)
            return worker.runs.summary(LOCAL, run.id).run

        def completes(run):
            assert run.status == "completed", run

        for interface, client in (("library", library), ("HTTP", http)):
            page = lambda c=client: c.connection.send(tools.list_tools, limit=100)  # noqa: E731
            table.time("list 100", interface, page, 20)
            for mode in ("hybrid", "bm25", "regex"):
                find = lambda c=client, m=mode: c.search(invented_query(chance, m), m)  # noqa: E731
                table.time(f"search, {mode}", interface, find, 40)
            table.time("direct call", interface, lambda c=client: c.call(name), 40)
        table.time("list all", "CLI", lambda: cli("tools", "list", home=home))
        for mode in ("hybrid", "bm25", "regex"):
            feature, query = f"search, {mode}", lambda m=mode: invented_query(chance, m)
            over_mcp = lambda m=mode, q=query: mcp(  # noqa: E731
                "tools/call", name="search_tools", arguments={"query": q(), "mode": m}
            )
            table.time(feature, "MCP", over_mcp, 40)
            cold = lambda m=mode, q=query: cli("search", q(), "--mode", m, home=home)  # noqa: E731
            table.time(feature, "CLI, cold", cold, 3)
        calling = {"name": "call_tool", "arguments": {"name": name}}
        table.time("direct call", "MCP", lambda: mcp("tools/call", **calling), 40)
        table.time("direct call", "CLI, cold", lambda: cli("call", name, home=home), 3)

        for _ in range(199):
            completes(job("long", "Keep this in mind. " * 20))
        for turn, thread in ((1, None), (200, "long")):
            feature = f"run of 3 model calls, turn {turn}"
            table.time(feature, "library", lambda t=thread: completes(library.ask(MESSAGE, t)), 5)
            table.time(feature, "HTTP", lambda t=thread: completes(http.ask(MESSAGE, t)), 5)
            table.time(feature, "queue", lambda t=thread: completes(job(t)), 5)
            options = ["--thread", thread] if thread else []
            table.time(feature, "CLI, cold", lambda o=options: cli("ask", MESSAGE, *o, home=home))

    def first_search():
        with served(home) as (client, _):
            client.search(invented_query(chance))

    table.time("start, search and stop `serve`", "HTTP", first_search)


def main():
    sizes = [int(size) for size in sys.argv[1:]] or [100, 10_000, 100_000]
    for variable in [name for name in os.environ if name.startswith(("ANTHROPIC_", "TOOLCRIB_"))]:
        del os.environ[variable]
    with TimedStandin() as claude, Echo() as echo:
        table = Table(claude)
        claude.policy = lambda request: (claude.requests.clear(), play_claude(request))[1]
        os.environ.update(ANTHROPIC_BASE_URL=claude.url, ANTHROPIC_API_KEY=claude.api_key)
        os.environ["TOOLCRIB_PREFETCH"] = "false"  # So that each run takes the same steps.
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                folder, definitions = Path(scratch), invented_tools(size, echo.url)
                (folder / "tools.json").write_text(json.dumps(definitions))
                time_imports(table, folder, folder / "tools.json")
                time_requests(table, folder / "whole", f"s__{definitions[0]['name']}")
    table.print(sizes)


if __name__ == "__main__":
    main()
