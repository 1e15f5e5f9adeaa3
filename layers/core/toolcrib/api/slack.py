"""Slack's routes. Slack waits 3 s, so they only queue a run or record a decision."""

import json
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json
from toolcrib.delivery import slack_questions as asking
from toolcrib.delivery.deliveries import SLACK
from toolcrib.delivery.slack_text import escape, from_slack
from toolcrib.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    RateLimited,
    ToolcribError,
    Unauthenticated,
)
from toolcrib.operations import runs
from toolcrib.runs.models import RunRequest

logger = logging.getLogger(__name__)

_TIMEOUT_S = 2
_INSTRUCTIONS = "You answer in a Slack thread. Be brief, and use no tables: Slack cannot show them."
# The other subtypes are edits, deletions, joins and the like.
_WRITTEN_BY_A_PERSON = (None, "file_share", "thread_broadcast")
# Slackbot counts as a full member, but it repeats what anyone has put in a reminder.
_SLACKBOT = "USLACKBOT"


def routes(app: App) -> APIRouter:
    router = APIRouter(prefix="/slack", tags=["slack"])

    async def read(request: Request) -> bytes:
        return await request.body()

    def signed(request: Request, body: Annotated[bytes, Depends(read)]) -> str:
        from slack_sdk.signature import SignatureVerifier

        if "x-slack-signature" in request.headers:
            secret = app.backend.own_secrets.get("slack_signing_secret")
            if SignatureVerifier(secret).is_valid_request(body, request.headers):
                return body.decode()
        raise Unauthenticated("Slack's signature is missing, wrong or over five minutes old.")

    @router.post("/events")
    def slack_events(body: Annotated[str, Depends(signed)]) -> dict[str, str]:
        """Slack's Events API. It takes Slack's signature in place of a key."""
        match _parse(body):
            case {"type": "url_verification", "challenge": str(challenge)}:
                return {"challenge": challenge}
            case {"type": "event_callback", "event": dict(event)} as envelope:
                _on_event(app, envelope, event)
        return {}

    @router.post("/actions")
    def slack_actions(body: Annotated[str, Depends(signed)]) -> dict[str, str]:
        """Presses of the approval buttons. It takes Slack's signature in place of a key."""
        match _parse(parse_qs(body).get("payload", [""])[0]):
            case {
                "type": "block_actions",
                "user": {"id": str(user)},
                "channel": {"id": str(channel)},
                "message": {"ts": str(ts)} as message,
                "actions": [{"action_id": action, "value": str(value)}],
            } as payload if action in asking.ACTIONS:
                place = _Place(app, channel, message.get("thread_ts"), user)
                _on_press(app, place, ts, action, value, _chosen(payload))
        return {}

    return router


class _Place:
    """Where a person wrote or pressed a button. A notice that fails is logged, and not retried."""

    def __init__(self, app: App, channel: str, thread_ts: str | None, user: str) -> None:
        from toolcrib.delivery.slack import Workspace

        self.workspace = Workspace(app.backend.own_secrets, app.settings.slack_api_url, _TIMEOUT_S)
        self.channel, self.thread_ts, self.user = channel, thread_ts, user

    def tell(self, text: str) -> None:
        with _best_effort():
            self.workspace.whisper(self.channel, self.thread_ts, self.user, escape(text))

    def replace(self, ts: str, message: Json) -> None:
        with _best_effort():
            self.workspace.update(self.channel, ts, message)


def _on_event(app: App, envelope: Json, event: Json) -> None:
    for_us = event.get("type") == "app_mention" or event.get("channel_type") == "im"
    by_a_person = event.get("subtype") in _WRITTEN_BY_A_PERSON and not event.get("bot_id")
    if not (for_us and by_a_person and event.get("user")) or "edited" in event:
        return
    # In a shared channel, the envelope's own team can be the outsider's.
    installation = (envelope.get("authorizations") or [envelope])[0]
    if event["user"] in (installation.get("user_id"), _SLACKBOT):
        return
    channel, thread_ts = event["channel"], event.get("thread_ts") or event["ts"]
    place = _Place(app, channel, event.get("thread_ts"), event["user"])
    text = from_slack(event.get("text") or "", installation.get("user_id"))
    guests_allowed = app.settings.slack_allow_guests
    if not (guests_allowed or place.workspace.is_member(place.user, installation["team_id"])):
        place.tell("I only answer full members of this workspace.")
        return
    try:
        if not text:
            raise Invalid("Write what you need in the message. I cannot read files.")
        request = RunRequest(
            message=text,
            thread_id=f"{channel}-{thread_ts}",
            instructions=_INSTRUCTIONS,
            user=place.user,
            wait_seconds=0,
            # Not the event's id: one message can arrive as two events.
            idempotency_key=f"{channel}-{event['ts']}",
            reply_to=SLACK,
            metadata={"channel": channel, "thread_ts": thread_ts},
        )
        runs.start_run(app, _caller(app), request)
    except (Invalid, RateLimited) as exc:
        place.tell(str(exc))  # Any other failure makes Slack send the event again.


def _on_press(app: App, place: _Place, ts: str, action: str, value: str, chosen: set[str]) -> None:
    run_id, _, key = value.partition("/")
    approvers = app.settings.slack_approvers
    try:
        run = runs.get_run(app, _caller(app), run_id).model_dump()
        question = asking.Questions(app.backend.store).find(run_id, key)
        calls = question.waiting(run)
        if not calls:
            raise Conflict("What this message asked about is no longer waiting.")
        if action.endswith("_chosen"):
            calls = {number: call for number, call in calls.items() if str(number) in chosen}
        decision = _decision(run, list(calls.values()), action, place.user, approvers)
        run = runs.approve(app, _caller(app), run_id, decision).model_dump()
    except (Conflict, Forbidden, Invalid, NotFound) as exc:
        place.tell(str(exc))
        return
    outcome = asking.outcome_text(calls, place.user, action)
    if question.waiting(run):
        place.replace(ts, asking.approval_request(run, question, approvers, news=outcome))
    else:
        place.replace(ts, asking.approval_outcome(question, calls, outcome))


def _decision(
    run: Json, calls: list[Json], action: str, user: str, approvers: Collection[str]
) -> runs.Approval:
    """Return what the press asks for, if this person may ask for it."""
    if not calls:
        raise Invalid("Choose the calls in the menu first.")
    approve = not action.startswith("decline")
    for call in calls:
        if not asking.may_decide(run, call, user, approve, approvers):
            who = "" if call["destructive"] and approve else "the person who asked or "
            raise Forbidden(f"Only {who}a listed approver can do that.")
    return runs.Approval(
        call_ids=[call["call_id"] for call in calls],
        approve=approve,
        user=user,
        allow_tool=calls[0]["tool"] if action == "allow" else None,
        wait_seconds=0,
    )


def _chosen(payload: Json) -> set[str]:
    """Return the numbers that the person has chosen in the message's menu."""
    match payload:
        case {"state": {"values": {asking.MENU: {asking.MENU: {"selected_options": [*options]}}}}}:
            return {option["value"] for option in options}
    return set()


def _caller(app: App) -> Caller:
    return Caller(name=SLACK, role="agent", tools=app.settings.slack_tools)


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise Invalid("The payload is not JSON.") from None


@contextmanager
def _best_effort() -> Iterator[None]:
    try:
        yield
    except ToolcribError as exc:
        logger.warning("Slack did not take a notice", extra={"cause": str(exc)})
