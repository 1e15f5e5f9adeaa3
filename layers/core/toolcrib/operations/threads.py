"""Listing, reading and deleting threads. An admin reaches another caller's with `owner`."""

import heapq
import re
from itertools import repeat

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.access.keys import ID_MARK
from toolcrib.bootstrap import App
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import operation, page, position
from toolcrib.runs.conversation import text_of
from toolcrib.runs.entries import Accepted
from toolcrib.runs.thread import Thread
from toolcrib.runs.thread_names import ThreadName, order_key

_THREADS_A_PAGE = 200
_SEARCHED_A_PAGE = 1000


class ThreadInfo(BaseModel):
    thread_id: str
    created_at: float
    first_message: str
    # The user who began it.
    user: str | None
    # Names its caller alone, where a name may stand for several keys.
    owner: str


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
    user: str | None = None,
) -> ThreadList:
    """List a caller's threads, newest first, or only those that `user` began."""
    if not 1 <= limit <= _THREADS_A_PAGE:
        raise Invalid(f"limit must be from 1 to {_THREADS_A_PAGE}.")
    if not re.fullmatch(r"[0-9a-f-]{0,100}", cursor or ""):
        raise Invalid("That cursor is not one that this list gave.")
    lists = [
        zip(app.journal.names(id).latest(cursor or None, limit + 1), repeat(shown))
        for id, shown in _owners(app, caller, owner).items()
    ]
    newest_first = heapq.merge(*lists, key=lambda pair: order_key(pair[0]), reverse=True)
    threads: list[ThreadInfo] = []
    for searched, (name, shown) in enumerate(newest_first):
        if len(threads) == limit or searched == _SEARCHED_A_PAGE:
            return ThreadList(threads=threads, next_cursor=cursor)
        thread, cursor = _info(app, shown, name), order_key(name)
        if user in (None, thread.user):
            threads.append(thread)
    return ThreadList(threads=threads, next_cursor=None)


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


def _info(app: App, owner: str, name: ThreadName) -> ThreadInfo:
    if name.first_message is None:
        name = name.with_opening(entry for _, entry in app.journal.messages(name.id, 0, 1))
    return ThreadInfo(**name.model_dump(), owner=owner)


def _message(entry: Accepted) -> Message:
    text = text_of(entry.request.message)
    return Message(run_id=entry.run, message=text, user=entry.request.user, at=entry.at)


def _owners(app: App, caller: Caller, owner: str | None) -> dict[str, str]:
    """Return the ids of the callers that `owner` stands for, each with the way to name it alone."""
    if owner is None or caller.role != "admin":
        if owner not in (None, caller.name, caller.id):
            raise NotFound(f"There are no threads of {owner!r}.")
        return {caller.id: caller.id}
    if ID_MARK in owner:
        return {owner.removesuffix(ID_MARK): owner}
    ids = app.keys.ids_of(owner)
    # An id from 0.1.0 is a bare name, so it needs the mark once later keys have had that name.
    return {id: id + ID_MARK if id == owner and len(ids) > 1 else id for id in ids}


def _find(app: App, caller: Caller, thread_id: str, owner: str | None) -> Thread:
    owners = _owners(app, caller, owner)
    found = {
        shown: each for id, shown in owners.items() if (each := app.journal.find(id, thread_id))
    }
    if len(found) > 1:
        raise Conflict(f"Several keys have that thread. Give one as `owner`: {', '.join(found)}")
    if found:
        return found.popitem()[1]
    advice = " Each caller has its own: name another as `owner`." if caller.role == "admin" else ""
    raise NotFound(f"There is no thread {thread_id!r}.{'' if owner else advice}")
