"""Rounds, replay, limits and processes."""

import base64
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.unit.scripts.conftest import drive, echo, script
from toolcrib.errors import Unavailable
from toolcrib.scripts import script as limits
from toolcrib.scripts.local import MAX_KEPT, LocalSandbox
from toolcrib.scripts.remote import RemoteSandbox, serve
from toolcrib.scripts.script import Answer, Finished, ScriptCall

THREE_ROUNDS = "[(await call('a', {'n': n}))['n'] for n in range(3)]"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")


class Watched(Sequence):
    def __init__(self, rounds):
        self.rounds, self.read = rounds, set()

    def __len__(self):
        return len(self.rounds)

    def __getitem__(self, index):
        self.read.add(range(len(self))[index])
        return self.rounds[index]


class Forgetful:
    """A sandbox that loses its memory before every round."""

    def __init__(self, sandbox):
        self.sandbox = sandbox

    def advance(self, script, rounds):
        self.sandbox.close()
        return self.sandbox.advance(script, rounds)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def workers(parent="self"):
    tasks = Path(f"/proc/{parent}/task").glob("*/children")
    children = {int(pid) for task in tasks for pid in task.read_text().split()}
    running = filter(is_running, children)
    return {pid for pid in running if Path(f"/proc/{pid}/comm").read_text() == "monty\n"}


def wait_until(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(params=["local", "remote"])
def either(request, sandbox):
    if request.param == "local":
        return sandbox

    def invoke(payload):
        reply = serve(sandbox, payload)
        assert max(len(payload), len(reply)) < 6_000_000
        return reply

    return RemoteSandbox(invoke)


def test_gathered_calls_are_one_round(either):
    code = """
async def chain(n):
    await asyncio.sleep(n / 1000)
    first = await call("read", {"n": n})
    return await call("write", first)
print(await asyncio.gather(*[chain(n) for n in range(3)]))
await stored("abc")
"""
    end, rounds = drive(either, script(code))

    tools = [[call.tool for call, _ in calls] for calls in rounds]
    assert tools == [["read"] * 3, ["write"] * 3, ["read_result"]]
    assert end == Finished(output="[{'n': 0}, {'n': 1}, {'n': 2}]\n{'id': 'abc'}")


def test_a_call_gives_headers_text_or_an_error_to_catch(either):
    code = """
result, headers = await call("a", {"n": 1}, headers=True)
print(result, headers["x-total-count"], await call("text"))
try:
    await call("fail")
except RuntimeError as exc:
    print(exc)
"""

    def answer(call):
        return Answer(text="plain \ud83d") if call.tool == "text" else echo(call)

    assert drive(either, script(code), answer)[0].output == "{'n': 1} 7 plain ?\nIt is gone."


def test_a_replay_makes_the_same_calls_and_output(sandbox):
    code = """
import datetime, random, time
async def chain(name):
    for _ in range(random.randint(1, 4)):
        now = datetime.datetime.now().isoformat()
        print(await call(name, {"r": random.random(), "at": [now, time.time(), hash(name)]}))
await asyncio.gather(*[chain(name) for name in {"a", "b", "c", "d"}])
"""
    tokyo = script(code, timezone="Asia/Tokyo")

    end, rounds = drive(sandbox, tokyo)

    assert "2027-01-05T01:00:00" in end.output
    assert drive(Forgetful(sandbox), tokyo) == (end, rounds)
    assert drive(sandbox, script(code, "another", "Asia/Tokyo"))[0] != end


def test_only_the_last_round_is_read_while_the_script_is_in_memory(either, sandbox):
    end, rounds = drive(either, script(THREE_ROUNDS))
    paused = either.advance(script(THREE_ROUNDS), rounds[:2])

    again, warm, cold = Watched(rounds[:2]), Watched(rounds), Watched(rounds)
    assert either.advance(script(THREE_ROUNDS), again) == paused
    assert either.advance(script(THREE_ROUNDS), warm) == end
    assert either.advance(script(THREE_ROUNDS), cold) == end
    assert (again.read, warm.read, cold.read) == ({1}, {2}, {0, 1, 2})


def test_a_replay_that_differs_from_the_rounds_is_stopped(either):
    _, rounds = drive(either, script(THREE_ROUNDS))
    other = [(ScriptCall(tool="a", input={"n": 9}), Answer(text="{}"))]

    for history in ([rounds[0], other], [*rounds, other]):
        assert "made other calls" in either.advance(script(THREE_ROUNDS), history).error


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("while True: pass", "computed for more than"),
        ("while True:\n try:\n  sum(range(10**12))\n except BaseException: pass", "computed for"),
        ("'a' * 10**10", "256 MB of memory"),
        ("x = []\nwhile True: x.append('a' * 10**7 + str(len(x)))", "256 MB of memory"),
        ("def f(): f()\nf()", "RecursionError"),
        ("while True:\n try:\n  await call('a')\n except BaseException: pass", "1000 calls"),
        ("await asyncio.gather(*[call('a') for _ in range(5000)])", "1000 calls"),
        ("await call('a', {'text': 'a' * 3_000_000})", "over 2 MB"),
        ("x = {}\nfor _ in range(99): x = {'x': x}\nawait call('a', x)", "levels deep"),
        ("await call('a', {'n': float('nan')})", "not JSON compliant"),
        ("while True: print('a' * 1000)", "printed more than"),
        ("'a' * 10**7", "printed more than"),
        ("raise ValueError('a' * 10**7)", "ValueError: aaa"),
        ("await asyncio.sleep(3600)", "may sleep for 10 s"),
        ("import time; time.sleep(3600)", "may sleep for 10 s"),
        ("import pathlib; pathlib.Path('notes.txt').read_text()", "no files"),
        ("import os; getattr(os, 'getenv')('HOME')", "no files, environment"),
        ("exec('import socket')", "No module named"),
        ("#" * 7_000_000, "over 50000 characters"),
        ("1" + "+1" * 20_000, "Write it more simply"),
        ("'\0'", "null bytes"),
        ("'\ud83d'", "surrogate"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_runaway_ends_in_a_clear_error(either, code, cause, monkeypatch):
    if "computed" in cause:
        monkeypatch.setattr(limits, "MAX_SECONDS", 0.2)

    end, rounds = drive(either, script(code))

    assert cause in end.error
    assert len(end.error) < 3000
    assert len(end.output) <= limits.MAX_OUTPUT_CHARS
    assert sum(map(len, rounds)) <= limits.MAX_CALLS


@pytest.mark.parametrize(
    "text",
    ["a" * 7_000_000, base64.b64encode(random.Random(0).randbytes(1_500_000)).decode()],
    ids=["large", "incompressible"],
)
def test_results_are_limited_so_that_a_replay_can_always_be_sent(either, sandbox, text):
    endless = script("while True: await call('a')")

    end, rounds = drive(either, endless, lambda call: Answer(text=text))

    assert "Ask for fewer records" in end.error
    assert len(rounds) == 3
    assert either.advance(endless, rounds[:2]).calls
    sandbox.close()
    assert either.advance(endless, rounds) == end


def test_many_threads_share_a_sandbox(sandbox):
    def run(number):
        code = f"sum([(await call('a', {{'n': {number % 12}}}))['n'] for _ in range(5)])"
        return drive(sandbox, script(code))[0].output

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(run, range(32))) == [str(5 * (n % 12)) for n in range(32)]


def test_an_unknown_time_zone_is_the_scripts_error(sandbox):
    assert "Mars/Olympus" in sandbox.advance(script("1", timezone="Mars/Olympus"), []).error


def test_a_sandbox_that_cannot_start_is_unavailable(tmp_path):
    with pytest.raises(Unavailable, match="Cannot start the sandbox"):
        LocalSandbox(tmp_path / "missing").advance(script("1"), [])


def test_one_script_too_many_does_not_make_all_of_them_replay(monkeypatch):
    monkeypatch.setattr("toolcrib.scripts.local._SURE_S", 60)  # However slow the machine is.
    sandbox = LocalSandbox()
    histories = {script(THREE_ROUNDS, id=str(number)): [] for number in range(MAX_KEPT + 1)}
    replayed = set()
    for _ in range(3):
        for each, rounds in histories.items():
            watched = Watched(rounds)
            calls = sandbox.advance(each, watched).calls
            rounds.append([(call, echo(call)) for call in calls])
            if len(watched.read) > 1:
                replayed.add(each.id)
    sandbox.close()

    assert replayed == {str(MAX_KEPT)}


@on_linux
def test_waiting_scripts_hold_few_processes_and_not_for_long(sandbox):
    others = workers()
    for number in range(2 * MAX_KEPT):
        sandbox.advance(script(THREE_ROUNDS, id=str(number)), [])
    wait_until(lambda: len(workers() - others) == MAX_KEPT)
    sandbox.close()

    brief = LocalSandbox(keep_s=0.1)
    brief.advance(script(THREE_ROUNDS), [])
    wait_until(lambda: not workers() - others)
    brief.close()


@on_linux
def test_a_script_goes_on_after_its_process_was_killed(sandbox):
    others = workers()

    def answer(call):
        for pid in workers() - others:
            assert Path(f"/proc/{pid}/environ").read_bytes() == b""
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: not is_running(pid))
        return echo(call)

    assert drive(sandbox, script(THREE_ROUNDS), answer)[0] == Finished(output="[0, 1, 2]")


@on_linux
@pytest.mark.parametrize("is_killed", [True, False])
def test_the_processes_end_with_their_parent(is_killed):
    program = """
import sys
from toolcrib.scripts.local import LocalSandbox
from toolcrib.scripts.script import Script
sandbox = LocalSandbox()
sandbox.advance(Script(id="a", code="await call('a')", now=0, timezone="UTC"), [])
print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        parent.stdout.readline()
        (worker,) = workers(parent.pid)
        if is_killed:
            parent.kill()

    assert parent.returncode == (-signal.SIGKILL if is_killed else 0)
    wait_until(lambda: not is_running(worker))


def test_the_interface_and_the_remote_sandbox_do_not_load_monty():
    program = "import sys, toolcrib.bootstrap, toolcrib.scripts.remote; print(*sys.modules)"

    assert "monty" not in subprocess.check_output([sys.executable, "-c", program], text=True)
