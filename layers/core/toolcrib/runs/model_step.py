"""The steps of a run that lead to a model call, and what each stop reason means."""

from __future__ import annotations

import math
import random
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.catalog.tool import Json
from toolcrib.claude import stream
from toolcrib.claude.prompt import BROKE_OFF
from toolcrib.claude.usage import Usage
from toolcrib.errors import RateLimited
from toolcrib.runs import entries as e
from toolcrib.runs import recap
from toolcrib.runs.budgets import Budgets
from toolcrib.runs.conversation import (
    BYTES_PER_TOKEN,
    Conversation,
    estimate_tokens,
    request_for,
    text_of,
)
from toolcrib.runs.discovery import Discovery
from toolcrib.runs.lease import Lease, Next
from toolcrib.runs.models import INLINE_CALL_S
from toolcrib.runs.thread import Progress

if TYPE_CHECKING:
    import anthropic

# The room for a reply, and for a second try after it was cut. Every model allows the second.
MAX_TOKENS = 16_000
MAX_TOKENS_AGAIN = 64_000
# A worker begins a model call only with this much time left: an abandoned one is paid twice.
WORKER_CALL_S = 180
# With the waits between them, these take about three minutes.
MAX_ATTEMPTS = 10


def retry_later(run: Progress, cause: str, now: float, at_least_s: float = 0) -> e.Retry | e.Ended:
    backoff_s = min(2 ** len(run.retries), 60) * random.uniform(0.5, 1)
    wait_s = max(backoff_s, at_least_s)
    attempt = max(run.attempts, len(run.retries) + 1)
    if attempt >= MAX_ATTEMPTS:
        return failed(run, f"Gave up after {MAX_ATTEMPTS} attempts. {cause}")
    cause += f" (Attempt {attempt} of {MAX_ATTEMPTS}. The next is in {math.ceil(wait_s)} s.)"
    return e.Retry(run=run.id, cause=cause, not_before=now + wait_s)


def failed(run: Progress, error: str, *, spoiled: bool = False, refused: bool = False) -> e.Ended:
    return e.Ended(run=run.id, status="failed", error=error, spoiled=spoiled, refused=refused)


class ModelStep:
    def __init__(
        self, connect: Callable[[], anthropic.Anthropic], discovery: Discovery, budgets: Budgets
    ) -> None:
        self._connect = connect
        self._discovery = discovery
        self._budgets = budgets

    def take(self, lease: Lease, run: Progress) -> Next:
        """Take the run one step toward its next reply."""
        conversation = lease.thread.conversation
        if calls := conversation.open_calls:
            lease.add(*(call.abandon() for call in calls))  # An earlier run ended without them.
        elif conversation.unfinished and not run.began:
            lease.add(e.BrokeOff(run=run.id, note=BROKE_OFF))
        elif self._needs_segment(conversation, run):
            return self._new_segment(lease, run)
        elif not run.began:
            prefetched = self._discovery.prefetch(run, conversation)
            lease.add(e.Began(run=run.id, message=run.request.message), *prefetched)
        elif run.request.tool_search != "toolcrib" and not conversation.offered:
            lease.add(self._discovery.offer(run, conversation))
        else:
            was_cut = any(retry.remedy == "room" for retry in run.retries)
            request = request_for(conversation, MAX_TOKENS_AGAIN if was_cut else MAX_TOKENS)
            match self._ask(lease, run, request):
                case Next() as unanswered:
                    return unanswered
                case stream.Answer() as answer:
                    lease.add(*_on_answer(run, conversation, answer, was_cut))
                case failure:
                    lease.add(_on_failure(lease, run, failure))
        return Next.CONTINUE

    def _needs_segment(self, conversation: Conversation, run: Progress) -> bool:
        segment = conversation.segment
        if segment is None or conversation.spoiled:
            return True
        if segment.model != run.settings.model or segment.tool_search != run.request.tool_search:
            return True
        if not run.began and conversation.awaits_server_tool:
            return True
        tokens = conversation.tokens + (0 if run.began else estimate_tokens(run.request.message))
        is_full = tokens > run.settings.segment_tokens or not conversation.media.fits_a_request
        if conversation.answered and is_full:
            return True
        return self._discovery.is_outdated(conversation)

    def _new_segment(self, lease: Lease, run: Progress) -> Next:
        old, settings = lease.thread.conversation, run.settings
        record = recap.transcript(old)
        verbatim_bytes = min(recap.VERBATIM_BYTES, settings.segment_tokens)
        if len(record.encode()) > verbatim_bytes:
            text = recap.shortened(record, settings.segment_tokens * BYTES_PER_TOKEN)
            match self._ask(lease, run, recap.summary_request(settings.model, text)):
                case Next() as unanswered:
                    return unanswered
                case stream.Failure() as failure if failure.kind != "outgrown":
                    lease.add(_on_failure(lease, run, failure))
                    return Next.CONTINUE
                case stream.Answer(stop_reason="end_turn", content=content) if text_of(content):
                    record = text_of(content)
                case _:
                    # With no summary to be had, the thread still has to go on.
                    record = recap.shortened(record, verbatim_bytes)
        unfinished_message = text_of(run.request.message) if run.began else None
        told = recap.recap(record, old, unfinished_message) if record else None
        instructions = old.segment.instructions if old.segment else run.request.instructions
        segment = self._discovery.segment(run, instructions, told)
        lease.add(segment.model_copy(update=recap.carried_over(old)))
        return Next.CONTINUE

    def _ask(
        self, lease: Lease, run: Progress, request: Json
    ) -> stream.Answer | stream.Failure | Next:
        """Call the model. If the run ends or the time is up first, say what to do instead."""
        if error := self._overspent(run):
            lease.add(failed(run, error))
            return Next.CONTINUE
        has_time = lease.left_s >= INLINE_CALL_S if lease.inline else lease.has_time(WORKER_CALL_S)
        if not has_time:
            return Next.HAND_OVER
        lease.add(e.Asked(run=run.id))
        lease.save()
        if lease.is_over(run.id):
            return Next.CONTINUE
        began_at = lease.thread.clock() - run.worked_s

        def overtime() -> str | None:
            return run.settings.overtime(lease.thread.clock() - began_at)

        given_up, reply = threading.Event(), stream.Reply()
        call = lease.spawn(lambda: stream.ask(self._connect, request, given_up, reply))
        try:
            done = list(lease.completed([call], lambda: lease.is_over(run.id) or bool(overtime())))
        finally:
            given_up.set()
            self._budgets.spend(run.caller, reply.usage)  # A call that is given up is billed too.
        outcome: stream.Answer | stream.Failure | None = call.result() if done else None
        answered = isinstance(outcome, stream.Answer)
        if answered or reply.usage.tokens:
            lease.add(e.Spent(run=run.id, usage=reply.usage + Usage(model_calls=answered)))
        if outcome:
            return outcome
        if error := overtime():
            lease.add(failed(run, error))
        return Next.CONTINUE if lease.is_over(run.id) else Next.HAND_OVER

    def _overspent(self, run: Progress) -> str | None:
        if error := run.settings.overspent(run.usage):
            return error
        try:
            self._budgets.check_tokens(run.caller)
        except RateLimited as exc:
            return str(exc)
        return None


def _on_answer(
    run: Progress, conversation: Conversation, answer: stream.Answer, was_cut: bool
) -> list[e.Entry]:
    reply = e.Replied(run=run.id, content=answer.content, tokens=answer.usage.tokens)
    kinds = {block["type"] for block in answer.content} - {"thinking", "redacted_thinking"}
    match answer.stop_reason:
        case "tool_use" if "tool_use" in kinds:
            return [reply]
        case "pause_turn" if "tool_use" not in kinds:
            return [reply] if kinds else []
        case "end_turn" | "stop_sequence":
            end = e.Ended(run=run.id, status="completed", text=text_of(answer.content))
            return [reply, end] if kinds else [end]
        case "max_tokens" if not was_cut:
            return [e.Retry(run=run.id, cause="The reply hit max_tokens.", remedy="room")]
        case "max_tokens":
            return [failed(run, f"Claude's reply hit max_tokens ({MAX_TOKENS_AGAIN:,}).")]
        case "model_context_window_exceeded":
            return [_outgrown(run, conversation, "The model's context window was exceeded.")]
        case "refusal":
            details = (answer.stop_details.get(key) for key in ("category", "explanation"))
            why = ": ".join(["Claude's reply was a refusal", *filter(None, details)])
            return [failed(run, why, spoiled=True, refused=True)]
        case other:
            return [failed(run, f"Claude's reply is unusable. Its stop reason is {other}.")]


def _on_failure(lease: Lease, run: Progress, failure: stream.Failure) -> e.Entry:
    time_left_s = run.settings.run_max_seconds - run.worked_s
    if failure.kind == "passing" and failure.retry_after_s < time_left_s:
        return retry_later(run, failure.cause, lease.thread.clock(), failure.retry_after_s)
    if failure.kind == "outgrown":
        return _outgrown(run, lease.thread.conversation, failure.cause)
    return failed(run, failure.cause, spoiled=failure.kind == "rejected")


def _outgrown(run: Progress, conversation: Conversation, cause: str) -> e.Entry:
    if conversation.answered:
        return e.Retry(run=run.id, cause=cause, remedy="segment")
    return failed(run, cause, spoiled=True)
