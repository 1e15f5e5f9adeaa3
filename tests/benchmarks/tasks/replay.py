"""Plays a solution as the stand-in's replies, and checks and counts what comes of it."""

import json
from dataclasses import astuple, dataclass

from tests.benchmarks.tasks.service import PREFIX, input_tokens
from tests.benchmarks.tasks.tasks import QUERIES
from tests.standin import calls, say
from tests.standin.blocks import inner_blocks, text_of


@dataclass(frozen=True)
class Cost:
    model_calls: int = 0
    input_tokens: int = 0
    decisions: int = 0

    def __add__(self, other):
        return Cost(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __str__(self):
        return f"{self.model_calls} / {self.input_tokens:,} / {self.decisions}"


class Player:
    """A policy for the stand-in. `solve` takes the player, and returns a solution."""

    def __init__(self, solve):
        self.request = None
        self._solution = solve(self)

    def __call__(self, request):
        texts = None if self.request is None else self._texts(request)
        self.request = request
        try:
            self._calls = self._solution.send(texts)
        except StopIteration as end:
            return say(json.dumps(end.value))
        unseen = {name for name, _ in self._calls} - set(request.loaded)
        assert not unseen, f"The model has not been shown {unseen}."
        return calls(*self._calls)

    def _texts(self, request):
        texts = [text_of(inner_blocks(result)) for result in request.results]
        assert len(texts) == len(self._calls)
        assert not any(result.get("is_error") for result in request.results), texts
        return texts

    def load(self, operations):
        """Search in plain words for the tools that are not loaded. A miss takes another search."""
        for is_retry in (False, True):
            missing = [each for each in operations if PREFIX + each not in self.request.loaded]
            if missing:
                yield [("search_tools", self._query(each, is_retry)) for each in missing]
        assert all(PREFIX + each in self.request.loaded for each in operations), operations

    def _query(self, operation, is_retry):
        if f"{PREFIX}{operation}:" in json.dumps(self.request.messages):
            return {"query": PREFIX + operation}  # It was named among a search's runners-up.
        return {"query": QUERIES[operation], **({"limit": 15} if is_retry else {})}


def by_direct_calls(task, player):
    yield from player.load(task.operations)
    return (yield from task.direct())


def by_script(task, player):
    yield from player.load(task.operations)
    [text] = yield [("run_script", {"code": f"{task.code}\nprint(json.dumps(answer))"})]
    return json.loads(text.splitlines()[0])


def replay(task, solve, service, claude, project):
    """Return what the task costs when `solve` plays the model. Raises if the outcome is wrong."""
    claude.requests.clear()
    claude.policy = Player(lambda player: solve(task, player))
    run, decisions = service.ask(task.message)
    changes = project.take_changes()
    assert not claude.rejected, claude.rejected
    assert run["status"] == "completed", run
    assert json.loads(run["text"]) == task.answer, (task.message, run["text"])
    assert changes == task.changes, (task.message, changes)
    return Cost(len(claude.requests), input_tokens(claude.requests), decisions)
