"""What is left to do for Slack's requests once they have been acknowledged.

Slack waits only 3 s, which a cold function may need to start. So whatever calls Slack is stored
here for a worker. Each Slack thread has an inbox of its own, which is worked in order.
"""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ValidationError

from toolcrib.access.caller import Caller
from toolcrib.alarms import clear_alarm, set_alarm
from toolcrib.catalog.tool import Json
from toolcrib.delivery.deliveries import SLACK
from toolcrib.delivery.slack_api import Workspace
from toolcrib.delivery.slack_context import Surroundings
from toolcrib.delivery.slack_text import escape
from toolcrib.errors import (
    Conflict,
    Invalid,
    NotFound,
    RateLimited,
    ToolcribError,
    Unavailable,
    explain,
)
from toolcrib.ports import Backend, Task
from toolcrib.runs.agents import Agents
from toolcrib.runs.assent import is_assent
from toolcrib.runs.journal import Journal
from toolcrib.runs.models import RunRequest
from toolcrib.runs.runs import Runs
from toolcrib.runs.thread import Thread
from toolcrib.settings import Settings
from toolcrib.tables import SpreadTable, Table
from toolcrib.targets.connections.sign_ins import SIGN_IN_CODE

_INSTRUCTIONS = "You answer in a Slack thread. Be brief, and use no tables: Slack cannot show them."
_TIMEOUT_S = 10
# From the first time on, each sweep tries a message again. After the second it is given up.
_RETRY_AFTER_S, _GIVE_UP_AFTER_S = 15, 3600
_STILL_WAITING = "I am still waiting, and have not passed that on."
_HOW_TO_GO_ON = {
    "approval": "Press Approve to go ahead. To change something, press Decline and write again.",
    "sign_in": "Sign in with the link above, and enter its code in the field there.",
}

log = logging.getLogger(__name__)


class Place(BaseModel):
    """Where a person wrote or pressed a button."""

    channel: str
    thread_ts: str | None
    user: str


class Message(BaseModel):
    """A person's message, which becomes a run if that person may ask."""

    kind: Literal["message"] = "message"
    ts: str
    text: str
    team_id: str
    bot_id: str | None = None
    # The event's `files`, and its `attachments`, which hold forwarded messages.
    extras: Json = {}


class Notice(BaseModel):
    """Text for that person alone."""

    kind: Literal["notice"] = "notice"
    text: str


class Update(BaseModel):
    """The new content of one of the bot's messages."""

    kind: Literal["update"] = "update"
    ts: str
    message: Json


class _Item(BaseModel):
    place: Place
    job: Message | Notice | Update
    at: float


class _Seen(BaseModel):
    """The Slack thread's messages that its latest run brought, as a span of Slack's times."""

    run_id: str
    after: str
    up_to: str


def slack_caller(settings: Settings) -> Caller:
    return Caller(name=SLACK, role="agent", tools=settings.slack_tools)


class SlackInbox:
    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        runs: Runs,
        journal: Journal,
        agents: Agents,
        clock: Callable[[], float],
    ) -> None:
        self._backend = backend
        self._settings = settings
        self._runs = runs
        self._journal = journal
        self._seen = SpreadTable(backend.store, "slack/seen", _Seen)
        self._agents = agents
        self._clock = clock

    def add(self, place: Place, job: Message | Notice | Update) -> None:
        thread = _thread_id(place, job.ts if isinstance(job, Message) else "")
        key = f"{time.time_ns():020d}-{secrets.token_hex(4)}"
        item, task = _Item(place=place, job=job, at=self._clock()), Task("slack", f"{thread}/{key}")
        alarm = set_alarm(task, item.at + _RETRY_AFTER_S)
        self._backend.store.write([self._items(thread).put(key, item), alarm])
        self._send(task)

    def work(self, task_id: str) -> None:
        """Empty the task's inbox. Several workers may do so at once, since a run starts once."""
        thread = task_id.partition("/")[0]
        items = self._items(thread)
        for row in items.scan():
            item, job = row.value, row.value.job
            try:
                reply = self._start(item.place, job) if isinstance(job, Message) else job
            except ToolcribError as exc:
                if self._clock() < item.at + _GIVE_UP_AFTER_S:
                    log.warning("Slack message put off", extra={"cause": str(exc)})
                    return
                log.error("Slack message given up", extra={"cause": str(exc)})
                reply = Notice(text="I could not take your message. Please send it again.")
            alarm = clear_alarm(Task("slack", f"{thread}/{row.key}"), item.at + _RETRY_AFTER_S)
            with suppress(Conflict):  # Only the worker that removes the item replies.
                self._backend.store.write([items.delete(row.key, row.version), alarm])
                if reply:
                    self._reply(item.place, reply)

    def _start(self, place: Place, message: Message) -> Notice | None:
        """Start the message's run, and return what its writer alone must be told."""
        caller, thread_id = slack_caller(self._settings), _thread_id(place, message.ts)
        # Not the event's id: one message can arrive as two events.
        key = f"{place.channel}-{message.ts}"
        if self._runs.has_started(caller, key):
            return None
        speaker = self._workspace().person(place.user, message.team_id)
        if not (speaker.is_member or self._settings.slack_allow_guests):
            return Notice(text="I only answer full members of this workspace.")
        thread = self._journal.find(caller.id, thread_id)
        waits_for = _waits_for(thread) if thread else set()
        remembers = thread is not None and not thread.conversation.is_closed_to(place.user)
        if thread:
            self._journal.keep(thread)
        advice = [how for kind, how in _HOW_TO_GO_ON.items() if kind in waits_for]
        has_code = "sign_in" in waits_for and SIGN_IN_CODE.search(message.text)
        if advice and (has_code or is_assent(message.text)):
            return Notice(text=" ".join([_STILL_WAITING, *advice]))

        around = Surroundings(self._workspace(), message.team_id, message.bot_id)
        around.add_own(message.extras)
        seen_up_to = self._seen_up_to(thread_id) if remembers else "0"
        is_caught_up = place.thread_ts is None or around.add_earlier(
            place.channel, place.thread_ts, seen_up_to, message.ts
        )
        attachments = around.attachments()
        if not (message.text or attachments):
            return Notice(text="Write what you need in the message.")
        try:
            request = RunRequest(
                message=message.text,
                attachments=attachments,
                thread_id=thread_id,
                agent=self._agents.name_in_channel(place.channel),
                instructions=_INSTRUCTIONS,
                user=place.user,
                user_name=speaker.name,
                timezone=speaker.timezone,
                idempotency_key=key,
                reply_to=SLACK,
                metadata={
                    "channel": place.channel,
                    "thread_ts": place.thread_ts or message.ts,
                    "ts": message.ts,
                },
            )
            run = self._runs.start(caller, request)
        except ValidationError as exc:
            return Notice(text=explain(exc.errors()))
        except (Invalid, NotFound, RateLimited) as exc:
            # Another worker may have been first, and have found the thread a little different.
            return None if self._runs.has_started(caller, key) else Notice(text=str(exc))
        self._send(Task("run", run.id))
        if is_caught_up:
            seen = _Seen(run_id=run.id, up_to=message.ts, after=seen_up_to)
            expires_at = self._clock() + self._settings.thread_s
            with suppress(Unavailable):  # Claude then gets some messages twice.
                self._seen.save(thread_id, seen, expires_at=expires_at)
        return Notice(text="\n".join(around.problems)) if around.problems else None

    def _seen_up_to(self, thread_id: str) -> str:
        """Return the time up to which Claude has, or will get, the Slack thread's messages."""
        seen = self._seen.get(thread_id)
        summary = self._journal.summaries.get(seen.run_id) if seen else None
        if not (seen and summary):
            return "0"
        ended_unread = summary.run.ended and not summary.run.usage.model_calls
        return seen.after if ended_unread else seen.up_to

    def _reply(self, place: Place, reply: Notice | Update) -> None:
        try:
            if isinstance(reply, Update):
                self._workspace().update(place.channel, reply.ts, reply.message)
            else:
                text = escape(reply.text)
                self._workspace().whisper(place.channel, place.thread_ts, place.user, text)
        except ToolcribError as exc:
            log.warning("Slack did not take a notice", extra={"cause": str(exc)})

    def _send(self, task: Task) -> None:
        with suppress(Unavailable):  # The task has its alarm.
            self._backend.queue.send(task)

    def _workspace(self) -> Workspace:
        return Workspace(self._backend.own_secrets, self._settings.slack_api_url, _TIMEOUT_S)

    def _items(self, thread: str) -> Table[_Item]:
        return Table(self._backend.store, f"slack/inbox/{thread}", _Item)


def _thread_id(place: Place, ts: str) -> str:
    """A message that is in no Slack thread begins one."""
    return f"{place.channel}-{place.thread_ts or ts}"


def _waits_for(thread: Thread) -> set[str]:
    return {call.kind for call in thread.pending(thread.queue[0])} if thread.queue else set()
