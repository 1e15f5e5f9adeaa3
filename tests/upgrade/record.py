"""Have release 0.1.0 write one of everything, and keep that in 0.1.0/.

`make record-release` runs this on the release's code, which never changes, so it may reach into
that code. The scenario is played once, on SQLite. The release's DynamoDB store then writes the same
items to an emulator, so that both backends hold the same ids and must give the same answers.
"""

import json
import logging
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import anthropic
import boto3
from fastapi.testclient import TestClient

import toolcrib
from tests.standin import Standin, builtin_search, call, calls, fail, say
from tests.upgrade.outside import LESSON, Outside, obey, tool, use
from tests.upgrade.recording import FOLDER, create_aws, write_rows

# isort: off
# These are the release's modules, whatever has become of them since.
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.agent.entries import Entry
from toolcrib.agent.run import RunRequest
from toolcrib.api.app import create_api
from toolcrib.backends.aws.blobs import S3Blobs
from toolcrib.backends.aws.queue import SqsQueue
from toolcrib.backends.aws.store import DynamoStore
from toolcrib.backends.local.store import SqliteStore
from toolcrib.bootstrap import LocalApp
from toolcrib.errors import Unavailable
from toolcrib.ports import Delete, Put, Task
from toolcrib.settings import Settings
from toolcrib.sources.source import SourceSettings

ROOT = Path(__file__).parents[2]

# Every partition that the release's source names. The last two exist only in DynamoDB.
PARTITIONS = [
    *("alarms", "budgets/.+", "catalog/log", "catalog/tools", "claims/.+", "deliveries"),
    *("destinations", "entries", "imports", "index/v2", "index/v2/.+", "journal/.+", "keys"),
    *("learned/v1", "learned/v1/.+", "records", "runs", "runs/all", "runs/waiting"),
    *("slack/posted", "sources", "threads/.+", "catalog/wake", "spills/.+"),
]

# With these limits lowered, small values are cut or spilled, and the files stay small.
SMALL_LIMITS = {
    "toolcrib.agent.results.MAX_RESULT_BYTES": 2000,
    "toolcrib.client.loop.MAX_RESULT_BYTES": 2000,
    "toolcrib.backends.aws.store.MAX_INLINE_BYTES": 1300,
    "toolcrib.backends.aws.store.MAX_TRANSACTION_BYTES": 38_000,
}

ANIMALS = "ant bee cat dog eel fox gnu hen jay koi owl pig ram yak".split()  # noqa: SIM905
TOOLS = [
    tool("get_order", "Look up an order.", read_only=True),
    tool("read_log", "Read the log of the warehouse.", read_only=True),
    tool("get_time", "Tell the time.", read_only=True, defer_loading=False),
    tool("refund", "Give a customer their money back.", destructive=True),
    tool("ship", "Send a parcel.", requires_approval=False),
    tool("set_price", "Set an item's price.", requires_approval=False, idempotent=True),
    tool("files.list", "List files.", read_only=True),
    tool("retired", "Nobody uses this.", enabled=False),
    tool("deleted", "This is deleted again."),
    {"name": "ask_clerk", "input_schema": {"type": "object"}, "read_only": True},
    {"type": "web_search_20250305", "name": "web_search"},
    # With more than 20 tools, Claude has to search.
    *(tool(f"feed_{animal}", f"Feed the {animal}.") for animal in ANIMALS),
]
OPENAPI = {
    "openapi": "3.0.3",
    "info": {"title": "Stock", "version": "1"},
    "servers": [{"url": "http://shop.invalid"}],
    "paths": {"/stock": {"get": {"operationId": "count", "summary": "Count the stock."}}},
}


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def cli(*arguments):
    subprocess.run([sys.executable, "-m", "toolcrib", *arguments], check=True)


def write_json(name, value):
    (FOLDER / name).write_text(json.dumps(value, indent=1) + "\n")


@contextmanager
def dying_at(is_fatal):
    """Fail the writes that `is_fatal` picks, which leaves what a killed process would."""
    write, refused = SqliteStore.write, []

    def dying(store, writes):
        if any(map(is_fatal, writes)):
            refused.append(writes)
            raise Unavailable("The process has died.")
        write(store, writes)

    with patch.object(SqliteStore, "write", dying):
        yield
        until(lambda: refused)


def holds_entry(kind, write):
    return f'"type":"{kind}"'.encode() in getattr(write, "value", b"")


class Scenario:
    def __init__(self, claude, outside):
        self.claude, self.outside = claude, outside
        self.runs, self.requests = {}, {}
        self.open()
        self.keys = {"ops": self.app.keys.create(Caller(name="ops", role="admin"))[1]}

    def open(self, **settings):
        self.app = LocalApp(Settings(**{"prefetch": False} | settings))
        self.http = TestClient(create_api(self.app))

    def reopen(self, **settings):
        self.app.close()
        self.open(**settings)

    def api(self, method, path, body=None, key="ops", **headers):
        headers["Authorization"] = f"Bearer {self.keys[key]}"
        response = self.http.request(method, f"/v1/{path}", json=body, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def ask(self, name, message, status, **fields):
        body = {"message": message, "thread_id": name, "idempotency_key": name} | fields
        run = self.api("POST", "runs", body, "bot")
        assert status in (None, run["status"]), run
        self.runs[name], self.requests[name] = run["id"], body
        return run

    def start(self, name, message, **fields):
        return self.ask(name, message, None, wait_seconds=0, **fields)

    def answer(self, run, route, **body):
        body["call_id"] = run["pending"][0]["call_id"]
        return self.api("POST", f"runs/{run['id']}/{route}", body, "bot")

    def make_keys(self):
        for name in ("bot", "rotated", "revoked"):
            self.keys[name] = self.api("POST", "keys", {"name": name, "role": "agent"})["key"]
        finder = {"name": "finder", "role": "search", "tools": ["billing__*"]}
        self.keys["finder"] = self.api("POST", "keys", finder)["key"]
        self.keys["overlapping"] = self.keys["rotated"]
        rotated = self.api("POST", "keys/rotated/rotate", {"overlap_seconds": 3600})
        self.keys["rotated"] = rotated["key"]
        self.api("DELETE", "keys/revoked")

    def fill_catalog(self):
        assert not self.api("POST", "tools", {"tools": TOOLS})["refused"]
        self.api("PATCH", "tools/get_order", {"hints": ["where is my parcel"]})
        self.api("DELETE", "tools/deleted")

        billing = [tool(name, f"{name.title()} an invoice.") for name in ("pay", "void", "copy")]
        billing.append(tool("show", "Show an invoice.", read_only=True))
        self.outside.replies["/billing.json"] = 200, billing
        settings = {
            "location": "http://shop.invalid/billing.json",
            "auth": {"type": "bearer", "secret": "shop"},
            "sync_minutes": 60,
        }
        self.api("PUT", "sources/billing", {"settings": settings})
        self.api("PATCH", "tools/billing__show", {"description": "Show a bill."})
        self.api("DELETE", "tools/billing__copy")
        billing[1]["requires_approval"] = False
        assert self.api("POST", "sources/billing/sync", {})["held"]

        self.outside.replies["/stock.json"] = 200, OPENAPI
        self.api(
            "PUT", "sources/stock", {"settings": {"location": "http://shop.invalid/stock.json"}}
        )
        server = {"type": "mcp", "url": "http://desk.invalid/mcp"}
        self.api("PUT", "sources/remote", {"settings": {"server": server}})
        # Not from a file, whose folder would be stored as the place for the server to work in.
        stdio = {"type": "stdio", "command": "python", "args": ["-m", "tests.upgrade.desk"]}
        self.app.imports.load(LOCAL, "desk", SourceSettings(server=stdio))
        cli("reindex")
        return billing

    def end_runs(self):
        self.ask("completed", use("get_order", id=1), "completed", user="U1", metadata={"n": 1})
        self.ask("long", use("read_log"), "completed", instructions="Be brief.")
        self.answer(self.ask("approved", use("refund", id=2), "waiting"), "approvals", approve=True)
        run = self.ask("declined", use("refund", id=3), "waiting")
        self.answer(run, "approvals", approve=False, reason="Too late.")
        run = self.ask("cancelled", use("refund", id=4), "waiting")
        self.api("POST", f"runs/{run['id']}/cancel")
        self.ask("after_cancel", "Hello.", "completed", thread_id="cancelled")
        search = call("search_tools", {"query": LESSON})
        self.claude.script(search, call("get_order"), say("Soon."))
        self.ask("taught", "Hello.", "completed")
        self.claude.script(fail(403))
        self.ask("failed", "Hello.", "failed")
        self.claude.script(builtin_search("order", call("get_order", {"id": 5})), say("Found."))
        self.ask("builtin", "Hello.", "completed", tool_search="tool_search_tool_bm25_20251119")
        job = self.app.runs.start(Caller(name="@queue", role="agent"), RunRequest(message="Hi."))
        self.runs["job"] = job.id
        self.app.driver.advance(job.id, time.time() + 60)

        self.reopen(model="claude-haiku-4-5")
        self.ask("first_segment", use("get_order", id=6), "completed", thread_id="segments")
        self.reopen(prefetch=True)
        self.ask("second_segment", use("get_order", id=7), "completed", thread_id="segments")
        self.ask("prefetched", "Look up an order.", "completed")
        self.reopen()

    def call_directly(self):
        for name, called in {"direct": "ship", "direct_waiting": "refund"}.items():
            body, key = {"input": {"id": name}}, {"Idempotency-Key": name}
            self.runs[name] = self.api("POST", f"tools/{called}/call", body, "bot", **key)["run_id"]

    def save_loops(self):
        """Save one loop between two turns, and one while a call of its latest reply is open."""
        saved, claude = {}, anthropic.Anthropic()

        def turn():
            request = {"system": loop.system, "tools": loop.tools, "messages": messages}
            reply = claude.messages.create(model=self.app.settings.model, max_tokens=999, **request)
            messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
            return reply.stop_reason == "tool_use"

        def save(name):
            state = {"saved": loop.save(), "system": loop.system, "tools": loop.tools}
            saved[name] = state | {"messages": list(messages)}

        def pause(pending):
            save("mid_call")
            raise InterruptedError

        bot = self.app.keys.authenticate(self.keys["bot"])
        with patch("toolcrib.client.connection.LOCAL", bot), toolcrib.Client() as client:
            loop = client.loop(approve=pause, entries=False)
            messages = [{"role": "user", "content": use("read_log")}]
            while turn():
                messages.append({"role": "user", "content": loop.results(messages)})
            save("between_turns")
            messages.append({"role": "user", "content": "Ship one order and refund another."})
            self.claude.script(
                call("search_tools", {"query": "^(ship|refund)$", "mode": "regex"}),
                calls(("ship", {"id": "loop"}), ("refund", {"id": "loop"})),
            )
            with suppress(InterruptedError):
                while turn():
                    messages.append({"role": "user", "content": loop.results(messages)})
        assert len(saved) == 2
        write_json("loops.json", saved)
        self.runs["loop"] = self.api("GET", "runs?status=waiting")["runs"][0]["id"]

    def leave_waiting(self):
        self.ask("approval", use("refund", id=8), "waiting", user="U1")
        self.start("behind", use("get_order", id=9), thread_id="approval", user="U2")
        self.ask("tool_result", use("ask_clerk"), "waiting")
        run = self.ask("claimed", use("ask_clerk"), "waiting")
        assert self.answer(run, "claims")["granted"]

    def leave_deliveries(self):
        hook = {"type": "webhook", "url": "http://hooks.invalid/hook", "secret": "hook"}
        self.api("PUT", "destinations/hook", hook)
        queue = {"type": "queue", "url": "https://sqs.invalid/000000000000/replies"}
        self.api("PUT", "destinations/replies", queue)

        def errors():
            return sum(bool(each["error"]) for each in self.api("GET", "deliveries")["deliveries"])

        self.outside.replies["/hook"] = 410, ""
        self.ask("delivery_failed", "Hello.", "completed", reply_to="hook")
        until(lambda: errors() == 1)
        self.outside.replies["/hook"] = 503, ""
        self.ask("delivery_pending", "Hello.", "completed", reply_to="hook")
        until(lambda: errors() == 2)

        place = {"channel": "C1", "thread_ts": "1.000001"}
        request = RunRequest(message="Hello.", reply_to="@slack", metadata=place)
        with dying_at(lambda write: isinstance(write, Delete) and write.partition == "deliveries"):
            run = self.app.runs.start(Caller(name="@slack", role="agent"), request)
            self.app.driver.advance(run.id, time.time() + 60)
        self.runs["slack"] = run.id

    def leave_half_done(self):
        self.claude.script(fail(529, retry_after=30))
        run = self.start("retrying", use("get_order", id=10))
        until(lambda: "retry" in str(self.api("GET", f"runs/{run['id']}/events")["events"]))

        for name, called in {"write_started": "ship", "repeatable_started": "set_price"}.items():
            with dying_at(partial(self.follows_call, called, name)):
                self.start(name, use(called, id=name))
        with dying_at(partial(holds_entry, "replied")):
            self.start("model_call_begun", use("get_order", id=11))

        self.ask("erased", use("read_log"), "completed", thread_id="half_erased")
        survivor = self.ask("half_erased", "Hello.", "completed")["id"]
        with dying_at(lambda write: isinstance(write, Delete) and write.key == survivor):
            self.http.delete("/v1/threads/half_erased", headers=self.bearer("bot"))
        self.app.close()  # From here on, no worker takes a task.
        self.start("queued", use("get_order", id=12))

    def follows_call(self, called, id, write):
        return {"id": id} in self.outside.bodies(f"/{called}") and holds_entry("result", write)

    def bearer(self, key):
        return {"Authorization": f"Bearer {self.keys[key]}"}

    def listings(self):
        paths = ["tools", "entries", "export", "sources", "keys", "destinations", "deliveries"]
        paths += ["runs", "runs?status=waiting", "insights"]
        for run in self.api("GET", "runs")["runs"]:
            paths += [f"runs/{run['id']}", f"runs/{run['id']}/events"]
        for owner in ("bot", "@queue", "@slack"):
            paths.append(f"threads?owner={owner}")
            for thread in self.api("GET", paths[-1])["threads"]:
                paths.append(f"threads/{thread['thread_id']}?owner={owner}")
        return [[path, self.api("GET", path)] for path in paths]

    def signatures(self):
        """Return the signature of the last thinking block in each run that has one."""
        found = {}
        for name, run_id in self.runs.items():
            record = self.app.journal.records.get(run_id)
            if record and (thread := self.app.journal.load(record.thread)):
                for _, entries in self.app.journal.pages(thread.id, 0, thread.head.length):
                    replies = [e for e in entries if e.type == "replied" and e.run == run_id]
                    blocks = [block for reply in replies for block in reply.content]
                    if signed := [block for block in blocks if "signature" in block]:
                        found[name] = signed[-1]["signature"]
        return found

    def play(self):
        self.make_keys()
        billing = self.fill_catalog()
        self.end_runs()
        self.call_directly()
        self.save_loops()
        self.leave_waiting()
        cli("export", FOLDER / "export.json")
        self.leave_deliveries()
        self.leave_half_done()
        write_rows("listings.jsonl", self.listings())
        [repeatable] = [each for each in self.outside.received if each.path == "/set_price"]
        facts = {"clock": time.time(), "keys": self.keys, "runs": self.runs}
        facts |= {"requests": self.requests, "billing": billing, "signatures": self.signatures()}
        facts["model"] = self.app.settings.model
        facts["repeatable_key"] = repeatable.headers["Idempotency-Key"]
        write_json("facts.json", facts)


def keep_home(home):
    with closing(sqlite3.connect(home / "toolcrib.db")) as database:
        rows = database.execute("SELECT * FROM items ORDER BY partition, key").fetchall()
        schema = [sql for (sql,) in database.execute("SELECT sql FROM sqlite_master") if sql]
        for pragma in ("journal_mode", "user_version"):
            [(value,)] = database.execute(f"PRAGMA {pragma}")
            schema.append(f"PRAGMA {pragma} = {value}")
    (FOLDER / "schema.sql").write_text("".join(f"{statement};\n" for statement in schema))
    write_rows("sqlite.jsonl", rows)
    shutil.copytree(home / "blobs", FOLDER / "blobs")
    return rows


@contextmanager
def emulator():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = Path(os.environ.get("STACK_DIR", ROOT / ".tools/stack")) / "ministack"
    command = [ROOT / "infra/stack/ministack.sh", folder]
    subprocess.run([*command, "install"], check=True)
    os.environ.update(MINISTACK_PORT=str(port), AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(listens)
            yield
        finally:
            process.terminate()


def keep_aws(rows):
    dynamodb, s3 = boto3.client("dynamodb"), boto3.client("s3")
    create_aws(dynamodb, s3, "table", "catalog-table", "bucket")
    blobs = S3Blobs("bucket")
    store = DynamoStore("table", "catalog-table", blobs)
    for partition, key, version, expires_at, value in rows:
        if partition.startswith("budgets/"):
            store.add(partition, key, int(value), expires_at)
        else:
            store.write([Put(partition, key, value, expires_at=expires_at, version=version)])
    SqsQueue("", "", store).send(Task("index"))
    for path in filter(Path.is_file, (FOLDER / "blobs").rglob("*")):
        blobs.put(path.relative_to(FOLDER / "blobs").as_posix(), path.read_bytes())

    partitions = set()
    for table in ("table", "catalog-table"):
        pages = dynamodb.get_paginator("scan").paginate(TableName=table)
        items = sorted(pages.search("Items"), key=lambda row: (row["pk"]["S"], row["sk"]["S"]))
        assert any("spill" in row for row in items), f"Nothing has spilled from {table}."
        write_rows(f"{table}.jsonl", items)
        partitions |= {row["pk"]["S"] for row in items}
    keys = s3.get_paginator("list_objects_v2").paginate(Bucket="bucket").search("Contents[].Key")
    write_rows("bucket.jsonl", [[key, blobs.get(key)] for key in keys])
    return partitions


def check(rows, partitions, home):
    for kind in PARTITIONS:
        assert any(re.fullmatch(kind, each) for each in partitions), f"No row is in {kind}."
    for partition in partitions:
        assert re.fullmatch("|".join(PARTITIONS), partition), f"{partition} is not listed."
    journal = b"".join(row[-1] for row in rows if row[0].startswith("journal/"))
    for entry in get_args(get_args(Entry)[0]):
        kind = entry.model_fields["type"].default
        assert f'"type":"{kind}"'.encode() in journal, f"No journal has the entry {kind}."
    alarms = {row[1].split("/")[1] for row in rows if row[0] == "alarms"}
    assert alarms == {"run", "thread", "delivery", "sync"}
    for path in FOLDER.glob("*.json*"):
        for local in (str(ROOT), str(home), sys.prefix, "127.0.0.1"):
            assert local not in path.read_text(), f"{path.name} holds {local}."


def main():
    for variable in list(os.environ):
        if variable.startswith(("ANTHROPIC_", "TOOLCRIB_", "AWS_")):
            del os.environ[variable]
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    logging.disable()  # The staged deaths would print tracebacks.
    for name, value in SMALL_LIMITS.items():
        patch(name, value).start()
    with tempfile.TemporaryDirectory() as home, Standin() as claude, Outside() as outside:
        os.environ.update(
            outside.environment(),
            TOOLCRIB_HOME=home,
            ANTHROPIC_BASE_URL=claude.url,
            ANTHROPIC_API_KEY=claude.api_key,
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        claude.policy = obey
        Scenario(claude, outside).play()
        assert claude.rejected == []
        rows = keep_home(Path(home))
        with emulator():
            check(rows, keep_aws(rows), home)
    print(f"Recorded {len(rows)} rows.")


if __name__ == "__main__":
    main()
