"""The stand-in itself: judge a request, take the script's next step, and answer."""

import itertools
import json
import threading
import time
from collections import deque

import httpx2

from .blocks import THINKING_TYPES
from .cache import Cache, find_breakpoints
from .envelope import COUNT_TOKENS, check_workspace, read_betas, read_body
from .errors import Rejected, error_body
from .messages import check_messages, read_turns
from .models import check_parameters, find_model, thinks
from .prompt import Prompt, fingerprint
from .request import Request
from .script import Reply
from .search import search_blocks
from .server import Server
from .shapes import check_body
from .streaming import error_stream, message_stream, with_hold, with_pings
from .thinking import Signer, check_manual_thinking
from .tools import check_tools

_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu"}


class Standin:
    """Use it in `with` for a server at `url`, or hand `transport()` to an httpx2 client.

    `context_window` overrides every model's window. `clock` gives the seconds that cache entries
    age by.
    """

    def __init__(self, context_window=None, clock=time.monotonic):
        self.url = "http://standin.invalid"  # Enough for `transport()`; `with` sets a real one.
        self.api_key = "standin-key"
        self.workspace_id = None  # If it is set, the key is one that has to name its workspace.
        self.policy = None  # Answers once the script is empty.
        self.requests = []
        self.rejected = []
        self._context_window = context_window
        self._steps = deque()
        self._lock = threading.Lock()
        self._cache = Cache(clock)
        self._signer = Signer()
        self._request_numbers = itertools.count(1)
        self._call_numbers = itertools.count(1)
        self._own_blocks = set()  # Fingerprints: a script may send blocks that the SDK lacks.
        self._paused = set()  # Bindings of the conversations that ended in pause_turn.

    def __enter__(self):
        self._server = Server(self._answer)
        self.url = self._server.url
        return self

    def __exit__(self, *exc_info):
        self._server.stop()

    def script(self, *steps):
        """Append steps, each a Reply or a function from Request to Reply. A request takes one."""
        self._steps.extend(steps)

    def transport(self):
        def handle(request):
            status, headers, content = self._answer(
                request.method, request.url.path, request.headers, request.content
            )
            return httpx2.Response(status, headers=headers, content=content)

        return httpx2.MockTransport(handle)

    def _answer(self, method, path, headers, raw):
        request_id = f"req_{next(self._request_numbers):06}"
        try:
            status, extra, content = self._serve(method, path, headers, raw, request_id)
        except Exception as exc:  # noqa: BLE001
            # Also a failed assertion in a step: a 500 would be retried, and the test would miss it.
            error = exc if isinstance(exc, Rejected) else Rejected(f"stand-in failed: {exc!r}")
            self.rejected.append(str(error))
            status, extra = error.status, {}
            content = error_body(status, str(error), error.code, request_id)
        kind = "text/event-stream"
        if isinstance(content, dict):
            kind, content = "application/json", json.dumps(content).encode()
        return status, {"content-type": kind, "request-id": request_id, **extra}, content

    def _serve(self, method, path, headers, raw, request_id):
        body = read_body(method, path, headers, raw, self.api_key)
        check_workspace(headers, self.workspace_id)
        counting = path == COUNT_TOKENS
        model, prompt, breakpoints = self._judge(body, read_betas(headers), counting)
        if counting:
            return 200, {}, {"input_tokens": prompt.tokens}

        request = Request(body, raw, headers, list(prompt.loaded))
        reply = self._next_reply(request)
        message = {
            "id": request_id.replace("req", "msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "stop_reason": reply.stop_reason,
            "stop_sequence": None,
            "stop_details": reply.stop_details,
            "usage": {"input_tokens": prompt.tokens, "service_tier": "standard"},
        }
        if failure := reply.failure:
            error = error_body(failure.status, failure.message, failure.error_code, request_id)
            if failure.in_stream and body.get("stream"):
                return 200, {}, error_stream(message, error)
            advice = {"retry-after": failure.retry_after, "x-should-retry": failure.should_retry}
            extra = {name: str(v).lower() for name, v in advice.items() if v is not None}
            return failure.status, extra, error

        usage, input_tokens = message["usage"], prompt.tokens
        with self._lock:
            usage |= self._cache.account(prompt, breakpoints, model.cache_minimum)
        message["content"] = self._write(reply, request, model, prompt)
        usage["output_tokens"] = reply.tokens or max(prompt.tokens - input_tokens, 1)
        if reply.tokens > body["max_tokens"]:
            usage["output_tokens"], message["stop_reason"] = body["max_tokens"], "max_tokens"
        request.usage = usage
        if not body.get("stream"):
            return 200, {}, message
        stream = message_stream(message, reply.cut)
        if reply.hold:
            return 200, {}, with_hold(stream, *reply.hold)
        if reply.thinking_s:
            return 200, {}, with_pings(stream, reply.thinking_s, request)
        return 200, {}, stream

    def _judge(self, body, betas, counting):
        check_body(body, counting=counting, betas=betas, is_own_block=self._is_own_block)
        model = find_model(body["model"])
        check_parameters(body, model)
        check_tools(body, model)
        turns = read_turns(body["messages"])
        check_messages(body, turns)
        check_manual_thinking(body, turns)
        prompt = Prompt(body, model, turns)
        self._signer.verify(body, model, turns, prompt)
        breakpoints = find_breakpoints(body, prompt.positions)
        if counting:
            return model, prompt, breakpoints
        if turns[-1].role == "assistant" and not (model.prefill or prompt.binding in self._paused):
            raise Rejected(
                "This model does not support assistant message prefill. "
                "The conversation must end with a user message."
            )
        window = self._context_window or model.window
        if prompt.tokens > window:
            raise Rejected(f"prompt is too long: {prompt.tokens} tokens > {window} maximum")
        return model, prompt, breakpoints

    def _is_own_block(self, value):
        return isinstance(value, dict) and fingerprint(value) in self._own_blocks

    def _next_reply(self, request):
        with self._lock:
            step = self._steps.popleft() if self._steps else self.policy
            if step is None:
                raise Rejected("script exhausted")
            self.requests.append(request)
        reply = step(request) if callable(step) else step  # Unlocked: a step may block.
        if not isinstance(reply, Reply):
            raise TypeError(f"a step must give a Reply, not {reply!r}")
        return reply

    def _write(self, reply, request, model, prompt):
        """Complete the reply's blocks, extending the prompt as the model would."""
        blocks, tools = [], request.body.get("tools", [])
        for query in reply.searches:
            blocks += search_blocks(query, tools, self._new_id("srvtoolu", request))
        blocks += map(dict, reply.content)
        if blocks and thinks(request.body, model) and blocks[0]["type"] not in THINKING_TYPES:
            blocks.insert(0, {"type": "thinking", "thinking": ""})
        for block in blocks:
            if block["type"] in _ID_PREFIXES and "id" not in block:
                block["id"] = self._new_id(_ID_PREFIXES[block["type"]], request)
                block.setdefault("caller", {"type": "direct"})
            if block["type"] in THINKING_TYPES:
                self._signer.sign(block, prompt.binding)
            self._own_blocks.add(fingerprint(block))
            prompt.append("assistant", block)
        if reply.stop_reason == "pause_turn":
            self._paused.add(prompt.binding)
        return blocks

    def _new_id(self, prefix, request):
        """Skip ids that an earlier stand-in gave to this conversation."""
        ids = (f"{prefix}_{number:06}" for number in self._call_numbers)
        return next(each for each in ids if each.encode() not in request.raw)
