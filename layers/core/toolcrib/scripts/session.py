"""One script at work in one Monty process."""

import ast
import os
import signal
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

import pydantic_monty as monty
from pydantic_core import from_json

from toolcrib.catalog.values import deeper_than
from toolcrib.errors import Unavailable
from toolcrib.scripts import script as limits
from toolcrib.scripts.check import NO_OUTSIDE, check
from toolcrib.scripts.features import Features
from toolcrib.scripts.history import TOO_MUCH, unpack
from toolcrib.scripts.names import GIVEN_MODULES, Names
from toolcrib.scripts.rewrite import PRELUDE, rewrite
from toolcrib.scripts.script import Finished, Paused, Script, ScriptCall

# Monty stops for each call, sleep and question of the check. This only backs the other limits.
_MAX_SUSPENSIONS = 20 * limits.MAX_CALLS
_MAX_PROBLEMS = 8
_MAX_ERROR_CHARS = 2_000
_MAX_QUOTE_CHARS = 200
# Well within what pydantic will serialise, with the journal's own levels around it.
_MAX_ARGUMENT_DEPTH = 64

_TOO_SLOW = (
    f"The script computed for more than {limits.MAX_SECONDS} s. "
    "Look for a loop that does not end, or do less in one script."
)
_TOO_BIG = (
    f"The script needs more than {limits.MAX_MEMORY_BYTES // 10**6} MB of memory. "
    "Keep only the fields that you need."
)
_TOO_LOUD = (
    f"The script printed more than {limits.MAX_OUTPUT_CHARS} characters. "
    "Print only totals, or the fields that you need."
)
_DIVERGED = (
    "The script was replayed in order to go on, and made other calls than it had before. "
    "It was stopped. Write a new script for what is left."
)


class Crashed(Exception):
    """The process died, for a reason that may or may not be the script."""


class _Stop(Exception):
    """Ends the script with this error. The script cannot catch it."""


def send(name: str, arguments: str, line: int) -> None:
    """Stands for the way out of the sandbox. Monty stops at each call of it, and never runs it."""


class Session:
    def __init__(self, pool: monty.Monty, script: Script) -> None:
        self.script = script
        # How many rounds the script has been given, and the last of them.
        self.rounds = 0
        self.last_round = b""
        self.outcome: Paused | Finished = Paused(calls=[])

        self._pool = pool
        self._exit = ExitStack()
        self._pid: int | None = None
        self._blocked: monty.FutureSnapshot | None = None
        # The script's own line for each line of the code that runs.
        self._lines: dict[int, int] = {}
        self._printed = ""
        # What the script waits for, by Monty's id: calls with their lines, and sleeps.
        self._calls: dict[int, tuple[ScriptCall, int]] = {}
        self._sleeps: dict[int, float] = {}
        # The line of the call that failed, by the text of its error.
        self._failed_lines: dict[str, int] = {}
        self._is_replay = False

        self._call_count = 0
        self._argument_bytes = 0
        self._history_bytes = 0
        self._packed_bytes = 0
        self._slept_s = 0.0

    def step(self, packed_round: bytes | None, is_replay: bool) -> None:
        """Start the script or answer its calls, and run it to its next outcome."""
        self._is_replay = is_replay
        try:
            state = self._start() if packed_round is None else self._answer(packed_round)
            self.outcome = self._run(state)
        except _Stop as exc:
            self.outcome = self._finished(str(exc))
        except monty.MontyCrashedError as exc:
            if not (exc.timed_out or self._printed_too_much()):
                raise Crashed(str(exc)) from exc
            self.outcome = self._finished(_TOO_SLOW)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as exc:
            self.outcome = self._finished(self._explain(exc))
        except monty.MontyError as exc:
            self.outcome = self._finished(str(exc))

    def ended_early(self) -> Finished:
        """Return the outcome of a replay that ended while there were rounds left."""
        error = self.outcome.error if isinstance(self.outcome, Finished) else None
        return self._finished(error or _DIVERGED)

    def close(self) -> None:
        self._exit.close()

    def _start(self) -> monty.SyncSnapshot:
        if refusal := self.script.refusal():
            raise _Stop(refusal)
        try:
            self._monty = self._exit.enter_context(self._checkout())
        except ValueError as exc:
            raise _Stop(f"The script's clock cannot be set: {exc}") from exc
        except (OSError, RuntimeError, monty.MontyCrashedError) as exc:
            raise Unavailable(f"Cannot start the sandbox: {exc}") from exc
        self._pid = self._monty.worker_pid
        # The prelude is the only file that there ever is, and only during this feed.
        state = self._monty.feed_start(
            f"import {PRELUDE}, {', '.join(GIVEN_MODULES)}\n"
            f"{PRELUDE}.state['send'] = _send\n"
            f"call, stored = {PRELUDE}.call, {PRELUDE}.stored",
            inputs={"_send": send},
            os=monty.OSAccess([monty.MemoryFile(f"/{PRELUDE}.py", _prelude_source())]),
        )
        while not isinstance(state, monty.MontyComplete):
            state = state.resume_auto()
        return self._monty.feed_start(self._prepare(), print_callback=self._print)

    def _checkout(self) -> monty.MontySession:
        return self._pool.checkout(
            limits={
                "max_feed_duration_secs": limits.MAX_SECONDS,
                "max_memory": limits.MAX_MEMORY_BYTES,
                "max_suspensions": _MAX_SUSPENSIONS,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(self.script.now, UTC),
                "timezone": self.script.timezone,
                "sleep": "call_host",
                "random_start": {"seed": self.script.id},
            },
            assert_message_annotations=False,
        )

    def _prepare(self) -> str:
        """Return the code to run, if the script passes the check."""
        features = Features(self._attempt)
        try:
            tree = ast.parse(self.script.code)
            names = Names(tree)
            if problems := check(tree, names, features)[:_MAX_PROBLEMS]:
                found = [f"Line {line}: {problem}" for line, problem in problems]
                raise _Stop("\n".join([*found, "The script was not run."]))
            code, self._lines = rewrite(tree, names, features)
        except SyntaxError as exc:
            problem = f"SyntaxError: {exc.msg}."
            if "f-string" in exc.msg:
                problem += " Inside its braces, use the other kind of quote and no backslash."
            raise _Stop(self._at_line(exc.lineno, problem)) from None
        except (ValueError, RecursionError, MemoryError) as exc:
            raise _Stop(f"The script cannot be read: {exc}. Write it more simply.") from None
        return code

    def _attempt(self, statements: str) -> BaseException | None:
        # A function, so that its imports do not become the script's variables.
        try:
            self._monty.feed_run(f"def _attempt(): {statements}\n_attempt()")
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as exc:
            return exc.exception()
        return None

    def _answer(self, packed_round: bytes) -> monty.SyncSnapshot:
        self.rounds += 1
        self.last_round = packed_round
        answered, size_bytes = unpack(packed_round)
        self._history_bytes += size_bytes
        self._packed_bytes += len(packed_round)
        if (
            self._history_bytes > limits.MAX_HISTORY_BYTES
            or self._packed_bytes > limits.MAX_PACKED_BYTES
        ):
            raise _Stop(TOO_MUCH)
        waiting, self._calls = self._calls, {}
        if [call for call, _ in answered] != [call for call, _ in waiting.values()]:
            raise _Stop(_DIVERGED)
        results: dict[int, monty.ExternalSettledResult] = {}
        for (call_id, (_, line)), (_, answer) in zip(waiting.items(), answered, strict=True):
            headers = {name.lower(): value for name, value in answer.headers.items()}
            results[call_id] = {"return_value": (answer.text, answer.is_error, headers)}
            if answer.is_error:
                self._failed_lines[answer.text] = line
        assert self._blocked
        return self._blocked.resume(results)

    def _run(self, state: monty.SyncSnapshot) -> Paused | Finished:
        while not isinstance(state, monty.MontyComplete):
            if isinstance(state, monty.NameLookupSnapshot):
                state = state.resume()
            elif isinstance(state, monty.FunctionSnapshot):
                state = self._serve(state)
            elif self._sleeps:
                state = self._wake(state)
            elif self._printed_too_much():
                raise _Stop(_TOO_LOUD)
            elif self._calls:
                self._blocked = state
                return Paused(calls=[call for call, _ in self._calls.values()])
            else:
                raise _Stop("The script's tasks wait for each other. Use `asyncio.gather`.")
        if self._calls:
            _, line = next(iter(self._calls.values()))
            problem = "The script ended before this call was made. Await every task."
            raise _Stop(self._at_line(line, problem))
        return self._finished(None)

    def _serve(self, request: monty.FunctionSnapshot) -> monty.SyncSnapshot:
        match request.is_os_function, request.function_name, request.args:
            case False, send.__name__, (str(name), str(arguments), int(line)):
                self._calls[request.call_id] = self._admit(name, arguments, line), line
                return request.resume({"future": ...})
            case True, "asyncio.sleep", (float(seconds),):
                self._sleeps[request.call_id] = seconds
                return request.resume({"future": ...})
            case True, "time.sleep", (float(seconds),):
                self._sleep(seconds)
                return request.resume({"return_value": None})
            case True, name, _ if name != "import":
                return request.resume({"exception": PermissionError(NO_OUTSIDE)})
        return request.resume_auto()  # It raises NameError or ModuleNotFoundError in the script.

    def _admit(self, name: str, arguments: str, line: int) -> ScriptCall:
        self._call_count += 1
        self._argument_bytes += len(name.encode()) + len(arguments.encode())
        if self._call_count > limits.MAX_CALLS:
            problem = f"A script may make {limits.MAX_CALLS} calls. Use larger pages, or split it."
        elif self._argument_bytes > limits.MAX_ARGUMENT_BYTES:
            megabytes = limits.MAX_ARGUMENT_BYTES // 10**6
            problem = f"The calls' arguments are over {megabytes} MB. Send less in one script."
        else:
            try:
                parsed = from_json(arguments, allow_inf_nan=False)
                if not deeper_than(parsed, _MAX_ARGUMENT_DEPTH):
                    return ScriptCall(tool=name, input=parsed)
            except ValueError:
                pass
            problem = f"Pass a dict of JSON values, at most {_MAX_ARGUMENT_DEPTH} levels deep."
        raise _Stop(self._at_line(line, problem))

    def _wake(self, blocked: monty.FutureSnapshot) -> monty.SyncSnapshot:
        """End the shortest sleeps. All end before the script pauses, so calls stay in one round."""
        seconds = min(self._sleeps.values())
        self._sleep(seconds)
        due = [call_id for call_id, left in self._sleeps.items() if left <= seconds]
        self._sleeps = {id: left - seconds for id, left in self._sleeps.items() if left > seconds}
        return blocked.resume({call_id: {"return_value": None} for call_id in due})

    def _sleep(self, seconds: float) -> None:
        self._slept_s += seconds
        if self._slept_s > limits.MAX_SLEEP_SECONDS:
            raise _Stop(
                f"A script may sleep for {limits.MAX_SLEEP_SECONDS} s in all. "
                "Leave the waiting out, and look again in a later script."
            )
        if not self._is_replay:
            time.sleep(seconds)

    def _print(self, stream: str, text: str) -> None:
        if self._printed_too_much():
            return
        self._printed += text[: limits.MAX_OUTPUT_CHARS + 1 - len(self._printed)]
        if self._printed_too_much() and self._pid:
            # Monty would hold back an exception from here until the script next stops.
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)

    def _printed_too_much(self) -> bool:
        return len(self._printed) > limits.MAX_OUTPUT_CHARS

    def _explain(self, exc: monty.MontyRuntimeError | monty.MontySyntaxError) -> str | None:
        cause, text = exc.exception(), exc.display("msg")
        if isinstance(cause, SystemExit) and text in ("", "0", "None"):
            return None
        if isinstance(cause, TimeoutError) and "time limit exceeded" in text:
            return _TOO_SLOW
        problem = exc.display("type-msg")[:_MAX_ERROR_CHARS]
        if isinstance(cause, MemoryError):
            problem = _TOO_BIG
        elif "'coroutine'" in text:
            problem += ". Put `await` before the call."
        elif isinstance(cause, NotImplementedError) or "not yet support" in text:
            problem += ". Write this with plain functions, loops, lists and dicts."
        elif text in self._failed_lines:
            problem += "\nTo go on after a failed call, catch RuntimeError."
        own_lines = [f.line for f in exc.traceback() if f.filename.startswith("<python-input")]
        line = self._lines.get(own_lines[-1]) if own_lines else self._failed_lines.get(text)
        return self._at_line(line, problem)

    def _at_line(self, line: int | None, problem: str) -> str:
        lines = self.script.code.split("\n")
        if not line or not 0 < line <= len(lines):
            return problem
        return f"Line {line}: {lines[line - 1].strip()[:_MAX_QUOTE_CHARS]}\n{problem}"

    def _finished(self, error: str | None) -> Finished:
        if self._printed_too_much():
            error = _TOO_LOUD
        output = self._printed[: limits.MAX_OUTPUT_CHARS].removesuffix("\n")
        return Finished(output=output, error=error)


@cache
def _prelude_source() -> str:
    return files(__package__).joinpath("prelude.py").read_text(encoding="utf-8")
