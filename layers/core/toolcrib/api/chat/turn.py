"""One request of a chat: it starts a run or answers a wait, and the run's text is its reply."""

import hashlib
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from toolcrib.access.caller import Caller
from toolcrib.api.chat.places import Places
from toolcrib.api.chat.request import ChatRequest, Message
from toolcrib.api.chat.waits import Answer, Waits, without_codes
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json
from toolcrib.claude.media import MAX_FILES
from toolcrib.claude.usage import Usage
from toolcrib.errors import Conflict, Invalid, NotFound, ToolcribError
from toolcrib.operations.connections import Confirmation, confirm_connection
from toolcrib.operations.runs import settle
from toolcrib.runs import recap
from toolcrib.runs.agents import DEFAULT
from toolcrib.runs.conversation import BYTES_PER_TOKEN
from toolcrib.runs.files import File
from toolcrib.runs.models import Decision, Run, RunRequest

# API Gateway ends a reply that is silent for five minutes, and OpenAI's SDKs send it again at ten.
_LONGEST_SILENCE_S = 280
_DISCARDED = "\n\n*(That reply broke off. Please disregard it.)*"


class RunFailed(Exception):
    """The run has failed. Its calls may have been made, so the request must not be repeated."""


@dataclass(frozen=True)
class Origin:
    """What a front end says of a request in its headers."""

    user: str | None
    chat: str | None
    task: str | None


class _ChatRun(RunRequest):
    """A request with the fields that only a chat sets. `entries.Request` describes them."""

    earlier: str | None = None
    without_tools: bool = False


class Turn:
    def __init__(self, app: App, caller: Caller, request: ChatRequest, origin: Origin) -> None:
        """Start the run, or pass the user's answer on to it."""
        self._app, self._caller, self._request = app, caller, request
        self._user = caller.acting_for(origin.user or request.user or request.safety_identifier)
        self._is_background = bool(origin.task) or _is_open_webui_task(request)
        self._agent = None if request.model == DEFAULT else request.model
        agent = app.agents.for_caller(self._agent, caller) if self._agent else None
        # JSON is sent only once it has been checked, and with no other text.
        self._wants_json = request.output_schema is not None or bool(agent and agent.output_schema)
        self._is_live = request.stream and not self._wants_json

        scope = hashlib.sha256(to_json([caller.id, self._user, origin.chat])).hexdigest()
        self._places, self._waits = Places(app, scope), Waits(app, scope)
        self._cursor: str | None = None
        self._earlier_usage = Usage()
        self._remark = ""
        answer = None if self._is_background else self._waits.answer_in(request)
        thread_id = None if self._is_background else self._places.claim(request.history)
        try:
            run = self._answer(answer) if answer else self._start(thread_id)
        except Exception:
            if thread_id:
                self._places.release(request.history)
            raise
        # An answer that is regenerated tells of its run again, but the thread may have moved on.
        self._ends_its_thread = answer is None or thread_id == run.thread_id
        self.run = settle(app, caller, run, 0)

    @property
    def usage(self) -> Usage:
        """The tokens that the run has used since the chat's last reply."""
        earlier = dict(self._earlier_usage)
        return Usage(**{name: count - earlier[name] for name, count in self.run.usage})

    async def reply(self) -> AsyncGenerator[str]:
        """Yield the reply's text in pieces, and an empty one now and then if there is none."""
        pieces = [self._remark]
        yield self._remark
        async with aclosing(self._follow(has_text=bool(self._remark))) as texts:
            async for text in texts:
                pieces.append(text)
                yield text
        yield await run_in_threadpool(self._finish, "".join(pieces))

    def stop(self) -> None:
        """Cancel the run if it is at work, since its reader has left."""
        with suppress(ToolcribError):
            if not self._app.runs.summary(self._caller, self.run.id).run.settled:
                self._app.runs.cancel(self._caller, self.run.id)

    def _start(self, thread_id: str | None) -> Run:
        request = self._request
        if thread_id and not self._app.journal.names(self._caller.id).get(thread_id):
            thread_id = None  # It has expired or been deleted.
        message = "\n\n".join(message.text for message in request.new)
        files = [part.attachment() for message in request.new for part in message.files]
        earlier = None
        if request.history and not thread_id:
            room_bytes = self._app.settings.segment_tokens * BYTES_PER_TOKEN // 2
            earlier, earlier_files = _retold(request, room_bytes, MAX_FILES - len(files))
            files = earlier_files + files
        run = _ChatRun(
            message=without_codes(message, request),
            attachments=files,
            thread_id=thread_id,
            agent=self._agent,
            output_schema=request.output_schema,
            instructions=without_codes(request.instructions, request),
            user=self._user,
            user_name=request.new[-1].name,
            earlier=earlier,
            without_tools=self._is_background or request.tool_choice == "none",
        )
        return self._app.runs.start(self._caller, run)

    def _answer(self, answer: Answer) -> Run:
        runs, wait = self._app.runs, answer.wait
        self._cursor, self._earlier_usage = wait.cursor, wait.usage
        if answer.is_near_miss:
            self._note("That was no answer to the wait, and I have not passed it on.")
        if answer.sign_in_code:
            confirmation = Confirmation(code=answer.sign_in_code, user=self._user)
            try:
                confirm_connection(self._app, self._caller, confirmation)
            except Invalid as exc:
                self._note(str(exc))
        if answer.verb == "decline" and not wait.call_ids:
            return runs.cancel(self._caller, wait.run_id)
        if answer.verb != "continue" and wait.call_ids:
            decision = Decision(approve=answer.verb == "approve", user=self._user)
            try:
                return runs.decide(self._caller, wait.run_id, wait.call_ids, decision)
            except (Conflict, NotFound):
                self._note("Your answer changed nothing, because the wait was over.")
        return runs.summary(self._caller, wait.run_id).run

    def _note(self, remark: str) -> None:
        if not self._wants_json:
            self._remark = f"*({remark})*"

    async def _follow(self, *, has_text: bool) -> AsyncGenerator[str]:
        """Yield Claude's text until the run ends or waits, or the time for a reply is up."""
        longest_s = self._app.longest_reply_s
        if not self._request.stream:
            longest_s = min(longest_s, _LONGEST_SILENCE_S)
        until = time.monotonic() + longest_s
        follow = self._app.follow
        follower = await run_in_threadpool(follow, self._caller, self.run.id, self._cursor)
        gap = "\n\n" if has_text else ""
        async with aclosing(follower.async_batches()) as batches:
            async for batch in batches:
                text = ""
                for event in batch:
                    self._cursor = event.cursor
                    if event.type == "text_delta":
                        text += f"{gap}{event.text}"
                        gap, has_text = "", True
                    elif event.type == "text_discard":
                        text += _DISCARDED  # The protocol has no way to take text back.
                    elif event.type == "model_call" and has_text:
                        gap = "\n\n"
                self.run = follower.run
                yield text if self._is_live else ""
                if time.monotonic() > until and not self.run.settled:
                    return

    def _finish(self, sent: str) -> str:
        """Return the end of the reply, and leave a place for the chat's next request."""
        run = self.run
        if run.status == "failed":
            raise RunFailed("\n\n".join(filter(None, [run.error, run.text])))
        endings = [] if self._is_live else [run.text or run.explanation]
        if run.status == "cancelled":
            endings.append(f"*({run.error})*")
        elif not run.ended:
            endings.append(self._waits.ask(run, self._cursor))
        ending = "\n\n".join(filter(None, endings))
        if sent and ending:
            ending = f"\n\n{ending}"
        if not self._is_background:
            reply = Message.model_validate({"role": "assistant", "content": sent + ending})
            thread_id = run.thread_id if self._ends_its_thread else None
            self._places.leave([*self._request.said, reply], thread_id)
        return ending


def _retold(request: ChatRequest, room_bytes: int, room_files: int) -> tuple[str, list[File]]:
    """Return the history as a transcript for a new thread, and the latest of its files."""
    lines: list[Json] = []
    files: list[File] = []
    for message in reversed(request.history):
        for part in reversed(message.files):
            name = "(left out)"
            # A file that was refused at the time must not stop the rest of the chat.
            with suppress(Invalid, ValidationError):
                if len(files) < room_files:
                    file = part.attachment()
                    file.check()
                    name = f"earlier-{len(files) + 1}-{file.name[:200]}"
                    files.append(file.model_copy(update={"name": name}))
            lines.append({"file": name})
        lines.append({message.role: message.text})
    record = "\n".join(json.dumps(line, ensure_ascii=False) for line in reversed(lines))
    return recap.shortened(without_codes(record, request), room_bytes), files[::-1]


def _is_open_webui_task(request: ChatRequest) -> bool:
    """Its prompts for titles, tags and suggestions quote all that the chat has asked for."""
    text = request.new[-1].text
    return text.startswith("### Task:") and "<chat_history>" in text
