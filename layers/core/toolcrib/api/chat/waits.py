"""A wait as text with a code, and the user's answer to it.

The code is made after Claude has written, and is taken out of any history that Claude is sent. So
neither Claude nor a tool can write an answer, and only a user's whole message is read as one.
"""

import json
import re
import secrets
from dataclasses import dataclass

from pydantic import BaseModel

from toolcrib.api.chat.request import ChatRequest
from toolcrib.bootstrap import App
from toolcrib.claude.usage import Usage
from toolcrib.runs.assent import is_assent
from toolcrib.runs.models import Pending, Run
from toolcrib.tables import SpreadTable
from toolcrib.targets.connections.sign_ins import SIGN_IN_CODE
from toolcrib.text import visible

# Nobody checks more by eye. Calls that find no room are asked about next.
_MAX_SHOWN_CHARS = 8000
# Without vowels, and without those that look alike.
_LETTERS = "BCDFGHJKMNPQRSTVWXZ23456789"
_CODE_CHARS = 6
_CODE = f"[{_LETTERS}]{{{_CODE_CHARS}}}"
_OFFERED = re.compile(rf"`decline ({_CODE})`")
_ANSWER = re.compile(r"[`*]*(approve|decline|continue) +(\w+)[`*.!]*", re.IGNORECASE)
_SIGN_IN = "then reply with the code that the page shows"
_SIGN_IN_LINK = re.compile(r"/connect/[0-9a-f]{32}")


class Wait(BaseModel):
    run_id: str
    # The calls that were shown whole. An approval covers no others.
    call_ids: list[str]
    is_sign_in: bool
    # How far the chat has been told of the run, and of its tokens.
    cursor: str | None
    usage: Usage


@dataclass(frozen=True)
class Answer:
    wait: Wait
    # `approve`, `decline` or `continue`. An answer that lacks the right code counts as the last.
    verb: str
    sign_in_code: str | None = None
    # Whether the message only looked like an answer, as "yes" does.
    is_near_miss: bool = False


class Waits:
    def __init__(self, app: App, scope: str) -> None:
        self._table = SpreadTable(app.backend.store, "chats/waits", Wait)
        self._scope = scope
        self._expires_at = app.clock() + app.settings.thread_s

    def ask(self, run: Run, cursor: str | None) -> str:
        """Return the text that says what the run waits for, and how to answer."""
        code = "".join(secrets.choice(_LETTERS) for _ in range(_CODE_CHARS))
        shown = _fitting([call for call in run.pending if _is_for_the_user(call)])
        ids = [call.call_id for call in shown]
        is_sign_in = not shown and any(call.kind == "sign_in" for call in run.pending)
        wait = Wait(
            run_id=run.id, call_ids=ids, is_sign_in=is_sign_in, cursor=cursor, usage=run.usage
        )
        self._table.save(f"{self._scope}/{code}", wait, expires_at=self._expires_at)
        return _question(shown, run, code) if shown else _notice(run, code)

    def answer_in(self, request: ChatRequest) -> Answer | None:
        """Return the user's answer, if the last reply asked for one and the new message is one."""
        codes = _OFFERED.findall(request.history[-1].text) if request.history else []
        message, *others = request.new
        if not codes or others or message.files:
            return None
        # toolcrib's text ends the reply, so any code before the last is Claude's invention.
        if (wait := self._table.get(f"{self._scope}/{codes[-1]}")) is None:
            return None
        if wait.is_sign_in and (found := SIGN_IN_CODE.search(message.text)):
            return Answer(wait, "continue", sign_in_code=found[0])
        given = _ANSWER.fullmatch(message.text)
        if given and given[2].upper() == codes[-1]:
            return Answer(wait, given[1].lower())
        is_only_the_code = message.text.strip("`*.! \n").upper() == codes[-1]
        is_near = given or is_only_the_code or is_assent(message.text)
        return Answer(wait, "continue", is_near_miss=True) if is_near else None


def without_codes(text: str, request: ChatRequest) -> str:
    """Take out every code that the request quotes, for a text that Claude will read."""
    codes = {code for message in request.messages for code in _OFFERED.findall(message.text)}
    if any(_SIGN_IN in message.text for message in request.messages):
        text = SIGN_IN_CODE.sub("(code)", text)
        # Whoever has a link can get a code for an account of their own.
        text = _SIGN_IN_LINK.sub("/connect/(left out)", text)
    return re.sub("|".join(codes), "(code)", text, flags=re.IGNORECASE) if codes else text


def _is_for_the_user(call: Pending) -> bool:
    return call.kind == "approval" and call.approvers is None


def _fitting(calls: list[Pending]) -> list[Pending]:
    fitting, room = [], _MAX_SHOWN_CHARS
    for call in calls:
        if (needed := len(_shown(call))) <= room:
            fitting.append(call)
            room -= needed
    return fitting


def _question(calls: list[Pending], run: Run, code: str) -> str:
    title = "This call needs" if len(calls) == 1 else f"These {len(calls):,} calls need"
    others = len(run.pending) - len(calls)
    more = f" After that, {others:,} more will be waiting." if others else ""
    listed = "\n".join(map(_shown, calls))
    return (
        f"**{title} your approval:**\n\n{listed}\n\n"
        f"Reply `approve {code}` or `decline {code}`.{more}"
    )


def _notice(run: Run, code: str) -> str:
    """Say what the run waits for, when that is no approval that the user can give here."""
    needs = dict.fromkeys(_need(call, run) for call in run.pending)
    state = "\n\n".join(needs) or "**The run is still at work.**"
    return f"{state}\n\nReply `continue {code}` to go on, or `decline {code}` to cancel the run."


def _need(call: Pending, run: Run) -> str:
    tool = f"`{call.tool}`"
    if call.kind == "sign_in":
        return f"**To use `{call.source}` as you, [sign in]({call.url})**, {_SIGN_IN}."
    if call.kind == "tool_result":
        return f"**The run `{run.id}` waits for an application to run {tool}.**"
    who = ", ".join(f"`{name}`" for name in call.approvers or ()) or "an admin"
    return f"**A call of {tool} must be approved by {who}**, outside this chat: run `{run.id}`."


def _shown(call: Pending) -> str:
    """Return a line of a Markdown code block, in which no argument can act as markup."""
    arguments = visible(json.dumps(call.input, ensure_ascii=False))
    # With a `>`, an argument could end a comment that Claude's text has begun, and hide the call.
    arguments = re.sub(r"[<>`]", lambda found: f"\\u{ord(found[0]):04x}", arguments)
    return f"    {call.tool}{' (destructive)' if call.destructive else ''} {arguments}"
