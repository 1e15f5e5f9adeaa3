"""Slack's routes. Slack waits 3 s, so they never call Slack, and leave that to a worker."""

import json
from collections.abc import Collection
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request

from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json
from toolcrib.delivery import slack_questions as asking
from toolcrib.delivery import slack_sign_in as signing_in
from toolcrib.delivery.slack_inbox import Message, Notice, Place, Update, slack_caller
from toolcrib.delivery.slack_text import from_slack
from toolcrib.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Unauthenticated,
)
from toolcrib.operations import connections, runs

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
            } as payload:
                place = Place(channel=channel, thread_ts=message.get("thread_ts"), user=user)
                if action in asking.ACTIONS:
                    _on_press(app, place, ts, action, value, _chosen(payload))
                elif action in (signing_in.ENTER_CODE, signing_in.DISCONNECT):
                    app.slack_inbox.add(place, _on_sign_in(app, place.user, ts, action, value))
        return {}

    return router


def _on_event(app: App, envelope: Json, event: Json) -> None:
    for_us = event.get("type") == "app_mention" or event.get("channel_type") == "im"
    by_a_person = event.get("subtype") in _WRITTEN_BY_A_PERSON and not event.get("bot_id")
    if not (for_us and by_a_person and event.get("user")) or "edited" in event:
        return
    # In a shared channel, the envelope's own team can be the outsider's.
    installation = (envelope.get("authorizations") or [envelope])[0]
    if event["user"] in (installation.get("user_id"), _SLACKBOT):
        return
    place = Place(channel=event["channel"], thread_ts=event.get("thread_ts"), user=event["user"])
    text = from_slack(event.get("text") or "", installation.get("user_id"))
    message = Message(
        ts=event["ts"],
        text=text,
        team_id=installation["team_id"],
        bot_id=installation.get("user_id"),
        extras={key: event[key] for key in ("files", "attachments") if event.get(key)},
    )
    app.slack_inbox.add(place, message)


def _on_press(app: App, place: Place, ts: str, action: str, value: str, chosen: set[str]) -> None:
    run_id, _, key = value.partition("/")
    caller, approvers = slack_caller(app.settings), app.settings.slack_approvers
    try:
        run = runs.get_run(app, caller, run_id).model_dump()
        question = asking.Questions(app.backend.store).find(run_id, key)
        calls = question.waiting(run)
        if not calls:
            raise Conflict("What this message asked about is no longer waiting.")
        if action.endswith("_chosen"):
            calls = {number: call for number, call in calls.items() if str(number) in chosen}
        decision = _decision(run, list(calls.values()), action, place.user, approvers)
        run = runs.approve(app, caller, run_id, decision).model_dump()
    except (Conflict, Forbidden, Invalid, NotFound) as exc:
        app.slack_inbox.add(place, Notice(text=str(exc)))
        return
    outcome = asking.outcome_text(calls, place.user, action)
    if question.waiting(run):
        message = asking.approval_request(run, question, approvers, news=outcome)
    else:
        message = asking.approval_outcome(question, calls, outcome)
    app.slack_inbox.add(place, Update(ts=ts, message=message))


def _on_sign_in(app: App, user: str, ts: str, action: str, value: str) -> Notice | Update:
    caller = slack_caller(app.settings)
    try:
        if action == signing_in.DISCONNECT:
            connections.delete_connection(app, caller, value, user)
            return Notice(text=f"I no longer have your account for {value}.")
        code = connections.Confirmation(code=value[:100], user=user)
        made = connections.confirm_connection(app, caller, code)
    except (Invalid, NotFound) as exc:
        return Notice(text=str(exc))
    return Update(ts=ts, message=signing_in.sign_in_outcome(user, made.source))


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


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise Invalid("The payload is not JSON.") from None
