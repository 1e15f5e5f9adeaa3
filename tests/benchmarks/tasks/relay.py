"""Lets a person or a model play Claude from the requests alone, on five held-out tasks.

    python -m tests.benchmarks.tasks.relay

It seeds a Gitea, prints how to play, and approves every call. After the last task it prints the
score and ends.
"""

import json
import queue
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

from tests.benchmarks.tasks.held_out import HELD_OUT
from tests.benchmarks.tasks.outcomes import seeded
from tests.benchmarks.tasks.service import input_tokens, serving
from tests.standin import Standin, calls, say
from tests.standin.blocks import as_blocks, inner_blocks, references_in, text_of
from tests.standin.server import Server

HOW_TO_PLAY = """\
Read the request that waits:
  curl -s {url}/next
Reply with calls, or with text alone to end a task. This prints the next request:
  curl -s {url}/reply --data-binary @- <<'END'
  {{"text": "Optional.", "calls": [{{"name": "TOOL", "input": {{}}}}]}}
  END"""
PING_S = 5


class PatientStandin(Standin):
    """Sends pings until there is a reply, since toolcrib gives up on a silent stream."""

    def _answer(self, *request):
        pool = ThreadPoolExecutor(1)
        answer = pool.submit(super()._answer, *request)
        pool.shutdown(wait=False)
        if wait([answer], PING_S).done:
            return answer.result()

        def stream():
            while not wait([answer], PING_S).done:
                yield b'event: ping\ndata: {"type": "ping"}\n\n'
            yield answer.result()[2]

        return 200, {"content-type": "text/event-stream"}, stream()


class Relay:
    """A policy for the stand-in, which shows each request at `url` and waits for its reply."""

    def __init__(self):
        self.errors = 0
        self._earlier = self._request = self._shown = None
        self._is_ready = threading.Event()
        self._replies = queue.Queue()
        self._server = Server(self._serve)
        self.url = self._server.url

    def __call__(self, request):
        self.errors += sum(bool(result.get("is_error")) for result in request.results)
        self._request = request
        self.show(render(request, self._earlier))
        self._earlier = request
        return self._replies.get()

    def begin_task(self):
        self.errors, self._earlier = 0, None

    def show(self, text):
        self._shown = text
        self._is_ready.set()

    def close(self):
        self._server.stop()
        self._replies.put(say("The relay has stopped."))

    def _serve(self, method, path, headers, raw):
        self._is_ready.wait()
        if path == "/reply" and self._request:
            try:
                reply = _read_reply(raw, self._request.loaded)
            except (ValueError, KeyError, TypeError, AttributeError) as exc:
                self.errors += 1
                return 400, {}, f"That reply was not sent: {exc!r}\n".encode()
            self._request = None
            self._is_ready.clear()
            self._replies.put(reply)
            self._is_ready.wait()
        return 200, {}, f"{self._shown}\n".encode()


def _read_reply(raw, loaded):
    reply = json.loads(raw, strict=False)
    pairs = [(call["name"], dict(call["input"])) for call in reply.get("calls", [])]
    if unseen := [name for name, _ in pairs if name not in loaded]:
        raise ValueError(f"These tools are not loaded: {', '.join(unseen)}")
    return calls(*pairs, text=reply.get("text")) if pairs else say(reply["text"].strip())


def render(request, earlier=None):
    """Return what the model would read, leaving out what it read or wrote with `earlier`."""
    tools = {tool["name"]: tool for tool in request.body["tools"]}
    messages, parts = request.messages, []
    if earlier and _first_text(earlier) == _first_text(request):
        messages = messages[len(earlier.messages) + 1 :]
    else:
        parts.append("=== A new conversation. Only the tools shown from here on are loaded. ===")
        parts += [_definition(tool) for tool in tools.values() if not tool.get("defer_loading")]
        parts.append(f"[system]\n{text_of(as_blocks(request.body.get('system')))}")
    for message in messages:
        for block in as_blocks(message["content"]):
            if block["type"] == "text":
                parts.append(f"[{message['role']}]\n{block['text']}")
            elif block["type"] == "tool_use":
                parts.append(f"[assistant calls {block['name']}]\n{json.dumps(block['input'])}")
            elif block["type"] == "tool_result":
                kind = "error" if block.get("is_error") else "result"
                parts.append(f"[tool {kind}]\n{text_of(inner_blocks(block))}".strip())
                parts += [_definition(tools[name]) for name in references_in(block)]
    return "\n\n".join(parts)


def _first_text(request):
    return text_of(as_blocks(request.messages[0]["content"]))


def _definition(tool):
    schema = json.dumps(tool["input_schema"], ensure_ascii=False)
    return f"[tool {tool['name']}]\n{tool.get('description', '')}\nInput: {schema}"


def play(relay, service, claude, project):
    """Yield a line of the score for each task."""
    for number, task in enumerate(HELD_OUT, 1):
        relay.begin_task()
        claude.requests.clear()
        run, decisions = service.ask(task.message)
        is_right = task.is_done(run["text"] or "", project.take_changes())
        yield (
            f"Task {number}: {'right' if is_right else 'wrong'}, {run['status']}, "
            f"{len(claude.requests)} model calls, {input_tokens(claude.requests):,} input tokens, "
            f"{decisions} decisions, {relay.errors} errors. Answer: {run['text']!r}"
        )


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with (
        seeded() as project,
        PatientStandin() as claude,
        serving(project.gitea, claude, TOOLCRIB_RUN_MAX_SECONDS="7200") as service,
    ):
        claude.policy = relay = Relay()
        print(HOW_TO_PLAY.format(url=relay.url), flush=True)
        try:
            score = []
            for line in play(relay, service, claude, project):
                print(line, flush=True)
                score.append(line)
            relay.show("\n".join(["=== That was the last task. ===", *score]))
        except BaseException:
            relay.close()
            raise


if __name__ == "__main__":
    main()
