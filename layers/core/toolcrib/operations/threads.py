"""Listing, reading and deleting threads. An admin reaches another caller's with `owner`."""

import re

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.errors import Invalid, NotFound
from toolcrib.operations import operation, page, position
from toolcrib.runs.conversation import text_of
from toolcrib.runs.entries import Accepted
from toolcrib.runs.thread import Thread
from toolcrib.runs.thread_names import ThreadName, opening

_THREADS_A_PAGE = 200


class ThreadInfo(BaseModel):
    thread_id: str
    created_at: float
    first_message: str


class ThreadList(BaseModel):
    threads: list[ThreadInfo]
    next_cursor: str | None


class Message(BaseModel):
    run_id: str
    message: str
    user: str | None
    at: float


class History(BaseModel):
    thread_id: str
    messages: list[Message]
    next_cursor: str | None
    # The cursor with which to ask for messages that arrive after this reply.
    later_cursor: str


class DeletedThread(BaseModel):
    thread_id: str


@operation("GET", "/v1/threads", "agent")
def list_threads(
    app: App,
    caller: Caller,
    owner: str | None = None,
    cursor: str | None = None,
    limit: int = _THREADS_A_PAGE,
) -> ThreadList:
    """List a caller's threads, newest first, each with the start of its first message."""
    if not 1 <= limit <= _THREADS_A_PAGE:
        raise Invalid(f"limit must be from 1 to {_THREADS_A_PAGE}.")
    if not re.fullmatch(r"[0-9a-f-]{0,100}", cursor or ""):
        raise Invalid("That cursor is not one that this list gave.")
    names, next_cursor = app.journal.names(_owner(caller, owner)).latest(cursor or None, limit)
    return ThreadList(threads=[_info(app, name) for name in names], next_cursor=next_cursor)


@operation("GET", "/v1/threads/{thread_id}", "agent")
def get_thread(
    app: App, caller: Caller, thread_id: str, owner: str | None = None, cursor: str | None = None
) -> History:
    """List a thread's messages, each with its run."""
    thread = _find(app, caller, thread_id, owner)
    accepted = app.journal.messages(thread.id, position(cursor), thread.head.length)
    messages, next_cursor = page(
        ((str(number + 1), _message(entry)) for number, entry in accepted), thread.head.length
    )
    return History(
        thread_id=thread_id,
        messages=messages,
        next_cursor=next_cursor,
        later_cursor=str(thread.head.length),
    )


@operation("DELETE", "/v1/threads/{thread_id}", "agent")
def delete_thread(
    app: App, caller: Caller, thread_id: str, owner: str | None = None
) -> DeletedThread:
    """Delete a thread with its runs, journal and stored results."""
    app.runs.delete_thread(_find(app, caller, thread_id, owner))
    return DeletedThread(thread_id=thread_id)


def _info(app: App, name: ThreadName) -> ThreadInfo:
    text = name.first_message or opening(entry for _, entry in app.journal.messages(name.id, 0, 1))
    return ThreadInfo(thread_id=name.thread_id, created_at=name.created_at, first_message=text)


def _message(entry: Accepted) -> Message:
    text = text_of(entry.request.message)
    return Message(run_id=entry.run, message=text, user=entry.request.user, at=entry.at)


def _owner(caller: Caller, owner: str | None) -> str:
    if owner and owner != caller.name and caller.role != "admin":
        raise NotFound(f"There are no threads of {owner!r}.")
    return owner or caller.name


def _find(app: App, caller: Caller, thread_id: str, owner: str | None) -> Thread:
    if thread := app.journal.find(_owner(caller, owner), thread_id):
        return thread
    advice = " Each caller has its own: name another as `owner`." if caller.role == "admin" else ""
    raise NotFound(f"There is no thread {thread_id!r}.{'' if owner else advice}")
