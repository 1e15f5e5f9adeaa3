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
from toolcrib.delivery.slack import Workspace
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
from toolcrib.runs.models import RunRequest
from toolcrib.runs.runs import Runs
from toolcrib.settings import Settings
from toolcrib.tables import Table

_INSTRUCTIONS = "You answer in a Slack thread. Be brief, and use no tables: Slack cannot show them."
_TIMEOUT_S = 10
# From the first time on, each sweep tries a message again. After the second it is given up.
_RETRY_AFTER_S, _GIVE_UP_AFTER_S = 15, 3600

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


def slack_caller(settings: Settings) -> Caller:
    return Caller(name=SLACK, role="agent", tools=settings.slack_tools)


class SlackInbox:
    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        runs: Runs,
        agents: Agents,
        clock: Callable[[], float],
    ) -> None:
        self._backend = backend
        self._settings = settings
        self._runs = runs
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
        """Start the message's run, or return the reason why there is none."""
        guests_allowed = self._settings.slack_allow_guests
        if not (guests_allowed or self._workspace().is_member(place.user, message.team_id)):
            return Notice(text="I only answer full members of this workspace.")
        if not message.text:
            return Notice(text="Write what you need in the message. I cannot read files.")
        try:
            request = RunRequest(
                message=message.text,
                thread_id=_thread_id(place, message.ts),
                agent=self._agents.name_in_channel(place.channel),
                instructions=_INSTRUCTIONS,
                user=place.user,
                # Not the event's id: one message can arrive as two events.
                idempotency_key=f"{place.channel}-{message.ts}",
                reply_to=SLACK,
                metadata={"channel": place.channel, "thread_ts": place.thread_ts or message.ts},
            )
            run = self._runs.start(slack_caller(self._settings), request)
        except ValidationError as exc:
            return Notice(text=explain(exc.errors()))
        except (Invalid, NotFound, RateLimited) as exc:
            return Notice(text=str(exc))
        self._send(Task("run", run.id))
        return None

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
