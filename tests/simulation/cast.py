"""The tools, Claude's whims and the people. Each call has a number `n`, by which it is traced."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

from tests.simulation.scheduler import Crash, Process
from tests.standin import call, calls, cut_stream, fail, say
from toolcrib.catalog.admit import admit
from toolcrib.errors import Conflict, NotFound, Unavailable
from toolcrib.operations import runs, threads
from toolcrib.runs.models import RunRequest
from toolcrib.scripts.script import Finished, Paused, ScriptCall
from toolcrib.search.search import Found
from toolcrib.targets.result import ToolResult

_TARGET = {"target": {"type": "http", "method": "POST", "url": "http://tools.invalid/"}}
POLICIES = {
    "look": _TARGET | {"read_only": True},
    "put": _TARGET | {"idempotent": True, "requires_approval": False},
    "send": _TARGET | {"requires_approval": False},
    "pay": _TARGET,
    "local": {"requires_approval": False},
    "sign": {},
}
REPEATABLE = {"look", "put"}
NEED_APPROVAL = {"pay", "sign"}


@cache
def tool(name, argument="note"):
    properties = {"n": {"type": "integer"}, argument: {"type": "string"}}
    schema = {"type": "object", "properties": properties}
    return admit({"name": name, "description": name, "input_schema": schema} | POLICIES[name])


class Tools:
    """Stands for the targets, and for search."""

    def __init__(self, world):
        self._world = world

    def call(self, tool, arguments, context):
        self._world.did(tool.name, arguments["n"], context.idempotency_key)
        padding = "x" * self._world.random.choices([0, 1500, 60_000], [20, 4, 1])[0]
        return ToolResult(content=f"done {arguments['n']} {padding}")

    def overview(self, caller):
        return SimpleNamespace(count=100, hot=["pay", "send", "put"], first=[], groups=[])

    def find(self, caller, query, *args):
        found = self._world.app.catalog.get_many(query.split()).values()
        return Found([(tool, 1) for tool in found], note=None, more=False, words_only=False)

    find_for_model = find

    def prefetch(self, caller, message):
        return [tool for tool, _ in self.find(caller, message).tools]

    def learn(self, caller, query, tool_name):
        pass


def reply(world, request):
    """Claude's next reply, whatever the conversation."""
    random = world.random
    if random.random() < world.claude_fails:
        cut = cut_stream(call("send", {"n": world.number(never=True)}))
        passing = [fail(529), fail(500), fail(429, retry_after=20), fail(529, in_stream=True), cut]
        unusable = [
            call("send", {"n": world.number(never=True)}, stop_reason=reason)
            for reason in ("max_tokens", "refusal", "model_context_window_exceeded")
        ]
        return random.choice([*passing, *passing, *unusable, fail(401), fail(400), say("")])
    if "tools" not in request.body:
        return say("A summary.")
    if random.random() < (0.6 if request.results else 0.1):
        return say("Well.", stop_reason=random.choices(["end_turn", "pause_turn"], [9, 1])[0])
    names = random.choices([*POLICIES, "pay", "send"], k=random.choice([1, 1, 2, 3]))
    if random.random() < 0.3:
        return call("run_script", {"code": script(world)})
    return calls(
        *(
            (name, {"n": world.number()})
            if name in request.loaded
            else ("search_tools", {"query": name})
            for name in names
        )
    )


def script(world):
    """A script as `Sandbox` reads it: rounds of calls that are gathered, each with its number."""
    random = world.random
    sizes = random.choices([1, 1, 2, 4], k=random.choice([1, 2, 3]))
    names = [*POLICIES, "pay", "send"]
    return json.dumps([[(random.choice(names), world.number()) for _ in range(n)] for n in sizes])


class Sandbox:
    """Replays a script each time. The script sends a call again whose outcome is unknown."""

    def __init__(self, world):
        self._world = world

    def advance(self, script, rounds):
        self._world.scheduler.point("before a script's step")
        plan = [[ScriptCall(tool=t, input={"n": n}) for t, n in c] for c in json.loads(script.code)]
        for answered in rounds:
            assert [made for made, _ in answered] == plan.pop(0)
            for made, answer in answered:
                assert answer.is_error or answer.text.startswith(f"done {made.input['n']} ")
            again = [c for c, a in answered if "unknown" in a.text and c.tool not in REPEATABLE]
            plan = [again, *plan] if again else plan
        return Paused(calls=plan[0]) if plan else Finished(output="Finished.")


class Person:
    """Sends one message or direct call, and follows its run until it ends or they lose interest."""

    def __init__(self, world, number):
        self._world, self._random, self._app = world, world.random, world.app
        self._name = f"person {number}"

    def live(self):
        self._world.scheduler.sleep(self._random.choice([0, 0, 0.1, 2, 10, 100]))
        run = self._start()
        for _ in range(8):
            self._world.scheduler.sleep(self._random.choice([0.01, 0.5, 2, 10, 70]))
            run = self._request(runs.get_run, run.id) or run
            whim = self._random.random()
            if run.ended:
                if whim < 0.2:
                    self._world.deleted.add(run.thread_id)
                    self._request(threads.delete_thread, run.thread_id)
                return
            if whim < 0.05:
                self._request(runs.cancel, run.id)
            for pending in run.pending:
                if self._random.random() < 0.8:
                    self._answer(run, pending)

    def _start(self):
        """Ask until there is an answer, as a client with an idempotency key does."""
        request = RunRequest(
            message=f"{self._name} {self._random.choice(['', *POLICIES])}",
            thread_id=self._random.choice(["a", "a", "a", "b"]),
            user=self._random.choice(["u", "v"]),
            on_approval=self._random.choices(["wait", "decline"], [9, 1])[0],
            reply_to=self._random.choice(["replies", "replies", None]),
            idempotency_key=self._name,
            wait_seconds=0,
        )
        direct = None
        if self._random.random() < 0.15:
            name, arguments = self._random.choice(["send", "pay"]), {"n": self._world.number()}
            direct = {"type": "tool_use", "id": "call", "name": name, "input": arguments}
            request = request.model_copy(update={"thread_id": None})

        def start(app, caller):
            return runs.settle(app, caller, app.runs.start(caller, request, direct), 0)

        if self._random.random() < 0.2:
            self._world.scheduler.start(Process("twin"), lambda: self._request(start))
        while not (run := self._request(start)):
            self._world.scheduler.sleep(1)
        self._world.accepted.add(run.id)
        return run

    def _answer(self, run, pending):
        n, fields = pending.input["n"], {"call_id": pending.call_id, "wait_seconds": 0}
        if pending.kind == "approval":
            if approve := self._random.random() < 0.8:
                self._world.approved.add(n)
            operation, body = runs.approve, runs.Approval(approve=approve, **fields)
        else:
            if n not in self._world.done:
                self._world.did(pending.tool, n, "the caller")
            operation, body = runs.tool_result, runs.CallerResult(content=f"done {n} ", **fields)
        for _ in range(self._random.choice([1, 1, 2])):  # A double click.
            self._request(operation, run.id, body)

    def _request(self, operation, *args):
        """Each request has a process of its own, and gives None if it fails."""
        actor = self._world.scheduler.current
        own, actor.process = actor.process, replace(actor.process)
        with suppress(Crash, Unavailable, Conflict, NotFound):
            try:
                return operation(self._app, self._world.caller, *args)
            finally:
                actor.process = own


def admin(world):
    """Change a schema, which begins a segment, or delete a tool or revoke the key."""
    world.scheduler.sleep(world.random.choice([0.5, 3, 20, 80]))
    name = world.random.choice(list(POLICIES))
    with suppress(Unavailable):
        match world.random.choices(["change", "delete", "revoke"], [4, 1, 1]):
            case ["change"]:
                world.app.catalog.put([tool(name, "memo")])
            case ["delete"]:
                world.app.catalog.delete([name])
            case _:
                world.app.keys.revoke(world.caller.name)
