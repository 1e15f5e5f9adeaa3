"""The steps of a run that lead to a model call, and what each stop reason means."""

from __future__ import annotations

import json
import math
import random
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.catalog.tool import Json
from toolcrib.claude import stream
from toolcrib.claude.live_text import LiveReply
from toolcrib.claude.prompt import BROKE_OFF, message_context
from toolcrib.claude.usage import Usage
from toolcrib.errors import Invalid, RateLimited
from toolcrib.ports import Blobs
from toolcrib.runs import entries as e
from toolcrib.runs import output, recap
from toolcrib.runs.attachments import attached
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
from toolcrib.runs.outage import Outages, sound_alarm
from toolcrib.runs.report import abandoned, calls_of, report
from toolcrib.runs.spans import model_span, usage_attributes
from toolcrib.runs.thread import Progress
from toolcrib.targets.content import text_block

if TYPE_CHECKING:
    import anthropic

# The room for a reply. Every model allows this much, and only what is written is billed.
MAX_TOKENS = 64_000
# A worker begins a model call only with nearly all of a function's 15 minutes left, since a call
# that is given up is paid twice.
WORKER_CALL_S = 780
# With the waits between them, these take about three minutes.
MAX_ATTEMPTS = 10
# A job takes this many failures in a row for an outage.
_OUTAGE_FAILURES = 3
# Once a segment's scripts have made this many calls, the next run begins a new one.
_SEGMENT_SCRIPT_CALLS = 2000

_NEW_INSTRUCTIONS = (
    "[The application that you serve has changed its instructions for this conversation. "
    "From here on, these replace the ones that it gave before:\n{}]"
)


def retry_later(run: Progress, cause: str, now: float, at_least_s: float = 0) -> e.Retry | e.Ended:
    backoff_s = min(2 ** len(run.retries), 60) * random.uniform(0.5, 1)
    wait_s = max(backoff_s, at_least_s)
    attempt = max(run.attempts, len(run.retries) + 1)
    if attempt >= MAX_ATTEMPTS:
        return failed(run, f"Gave up after {MAX_ATTEMPTS} attempts. {cause}")
    cause += f" (Attempt {attempt} of {MAX_ATTEMPTS}. The next is in {math.ceil(wait_s)} s.)"
    return e.Retry(run=run.id, cause=cause, not_before=now + wait_s)


def failed(run: Progress, error: str, *, spoiled: bool = False, refused: bool = False) -> e.Ended:
    """A run that fails after it has called tools says what became of each call."""
    text = report(run) if calls_of(run) else None
    return e.Ended(
        run=run.id, status="failed", text=text, error=error, spoiled=spoiled, refused=refused
    )


def ran_out(run: Progress, error: str) -> e.Ended:
    return e.Ended(run=run.id, status="failed", text=report(run), error=error)


class ModelStep:
    def __init__(
        self,
        connect: Callable[[], anthropic.Anthropic],
        discovery: Discovery,
        budgets: Budgets,
        outages: Outages,
        blobs: Blobs,
    ) -> None:
        self._outages = outages
        self._blobs = blobs
        self._connect = connect
        self._discovery = discovery
        self._budgets = budgets

    def take(self, lease: Lease, run: Progress) -> Next:
        """Take the run one step toward its next reply."""
        conversation = lease.thread.conversation
        if calls := conversation.open_calls:
            lease.add(*map(abandoned, calls))
        elif conversation.unfinished and not run.began:
            lease.add(e.BrokeOff(run=run.id, note=BROKE_OFF))
        elif self._needs_segment(conversation, run):
            return self._new_segment(lease, run)
        elif not run.began:
            prefetched = self._discovery.prefetch(run, conversation)
            files = [attached(self._blobs, lease.thread, run)] if run.request.attachments else []
            lease.add(_began(run, lease.thread.instructions), *files, *prefetched)
        elif run.request.tool_search != "toolcrib" and not conversation.offered:
            lease.add(self._discovery.offer(run, conversation))
        else:
            request = request_for(conversation, MAX_TOKENS)
            if run.agent and run.agent.effort:
                request["output_config"] = {"effort": run.agent.effort}
            match self._ask(lease, run, request, _input_tokens(conversation)):
                case Next() as unanswered:
                    return unanswered
                case stream.Answer() as answer:
                    lease.add(*_on_answer(run, conversation, answer))
                case failure:
                    self._on_failure(lease, run, failure)
        return Next.CONTINUE

    def _needs_segment(self, conversation: Conversation, run: Progress) -> bool:
        segment = conversation.segment
        if segment is None or conversation.spoiled or conversation.is_closed_to(run.request.user):
            return True
        if segment.model != run.settings.model or segment.tool_search != run.request.tool_search:
            return True
        if not run.began and not self._may_begin_in(segment, conversation, run):
            return True
        tokens = conversation.tokens + (0 if run.began else estimate_tokens(run.request.message))
        is_full = tokens > run.settings.segment_tokens or not conversation.media.fits_a_request
        if conversation.answered and is_full:
            return True
        return self._discovery.is_outdated(conversation)

    def _may_begin_in(self, segment: e.Segment, conversation: Conversation, run: Progress) -> bool:
        """These are asked only of a new run. One that has begun stays in its segment."""
        return (
            not conversation.awaits_server_tool
            and conversation.script_calls < _SEGMENT_SCRIPT_CALLS
            and _has_instructions(segment, run.settings.instructions)
            and not self._discovery.has_other_tools(run, conversation)
        )

    def _new_segment(self, lease: Lease, run: Progress) -> Next:
        old, settings = lease.thread.conversation, run.settings
        if is_closed := old.is_closed_to(run.request.user):
            old = Conversation()
        record = recap.transcript(old)
        verbatim_bytes = min(recap.VERBATIM_BYTES, settings.segment_tokens)
        if len(record.encode()) > verbatim_bytes:
            text = recap.shortened(record, settings.segment_tokens * BYTES_PER_TOKEN)
            request = recap.summary_request(settings.model, text)
            match self._ask(lease, run, request, estimate_tokens(text), is_recap=True):
                case Next() as unanswered:
                    return unanswered
                case stream.Failure() as failure if failure.kind != "outgrown":
                    self._on_failure(lease, run, failure)
                    return Next.CONTINUE
                case stream.Answer(stop_reason="end_turn", content=content) if text_of(content):
                    record = text_of(content)
                case _:
                    # With no summary to be had, the thread still has to go on.
                    record = recap.shortened(record, verbatim_bytes)
        unfinished_message = (
            f"{_context(run)}\n{text_of(run.request.message)}" if run.began else None
        )
        told = recap.recap(record, old, unfinished_message) if record else None
        instructions = run.request.instructions
        if instructions is None:
            instructions = lease.thread.instructions
        segment = self._discovery.segment(run, instructions, told)
        fields = recap.carried_over(old) | {"operator_instructions": settings.instructions}
        if is_closed:
            fields |= recap.nothing_carried_over()
        lease.add(segment.model_copy(update=fields))
        return Next.CONTINUE

    def _ask(
        self, lease: Lease, run: Progress, request: Json, input_tokens: int, is_recap: bool = False
    ) -> stream.Answer | stream.Failure | Next:
        """Call the model. If the run ends or the time is up first, say what to do instead."""
        if not self._is_within_budgets(lease, run, input_tokens):
            return Next.CONTINUE
        if not lease.has_time(WORKER_CALL_S):
            return Next.HAND_OVER
        outage = self._outages.current() if run.is_job else None
        if outage and not self._outages.claim_try():
            _pause(lease, run, outage.cause, self._outages.pause_s(outage))
            return Next.CONTINUE
        tokens_left = run.settings.run_max_tokens - run.usage.budget_tokens - input_tokens
        request = request | {"max_tokens": min(MAX_TOKENS, tokens_left)}
        lease.add(e.Asked(run=run.id))
        lease.save()
        if lease.is_over(run.id):
            return Next.CONTINUE
        began_at = lease.thread.clock() - run.worked_s

        def overtime() -> str | None:
            return run.settings.overtime(lease.thread.clock() - began_at)

        draft = lease.journal.feed.begin(run.id, lease.thread.head.length)
        given_up = threading.Event()
        reply = stream.Reply() if is_recap else LiveReply(draft.write)
        with model_span(run) as span:
            call = lease.spawn(lambda: stream.ask(self._connect, request, given_up, reply))
            try:
                done = list(
                    lease.completed([call], lambda: lease.is_over(run.id) or bool(overtime()))
                )
            finally:
                given_up.set()
                draft.close()
                reply.hang_up()
                usage = reply.usage
                # A call that is given up is billed too.
                self._budgets.spend(run.caller, usage, run.agent, run.request.user)
            outcome: stream.Answer | stream.Failure | None = call.result() if done else None
            span.attributes |= usage_attributes(usage)
            if not isinstance(outcome, stream.Answer):
                span.error = outcome.kind if outcome else "given_up"
        answered = isinstance(outcome, stream.Answer)
        if answered or usage.tokens:
            lease.add(e.Spent(run=run.id, usage=usage + Usage(model_calls=answered)))
        if outage and answered:
            self._outages.end()
        is_cut = isinstance(outcome, stream.Answer) and outcome.stop_reason == "max_tokens"
        if is_cut and tokens_left < MAX_TOKENS:
            lease.add(ran_out(run, run.settings.out_of_tokens))
            return Next.CONTINUE
        if outcome:
            return outcome
        if error := overtime():
            lease.add(ran_out(run, error))
        return Next.CONTINUE if lease.is_over(run.id) else Next.HAND_OVER

    def _is_within_budgets(self, lease: Lease, run: Progress, input_tokens: int) -> bool:
        """If the run is not, end it. A job waits for its caller's next day instead."""
        if error := run.settings.overspent(run.usage, input_tokens):
            lease.add(ran_out(run, error))
            return False
        try:
            self._budgets.check_tokens(run.caller, run.agent, run.request.user)
        except RateLimited as exc:
            if run.is_job:
                _pause(lease, run, str(exc), exc.retry_after_s)
            else:
                lease.add(ran_out(run, str(exc)))
            return False
        return True

    def _on_failure(self, lease: Lease, run: Progress, failure: stream.Failure) -> None:
        if failure.kind == "account":
            sound_alarm(failure.cause)
        time_left_s = run.settings.run_max_seconds - run.worked_s
        may_retry = failure.kind == "passing" and failure.retry_after_s < time_left_s
        if run.is_job and failure.kind in ("passing", "account"):
            if not may_retry or self._outages.current():
                outage = self._outages.note(failure)
                pause_s = max(self._outages.pause_s(outage), failure.retry_after_s)
                _pause(lease, run, failure.cause, pause_s)
                return
            # This failure still counts, so a job that fails while others pass does end.
            if len(run.retries) + 1 >= _OUTAGE_FAILURES:
                self._outages.note(failure)
        if may_retry:
            entry = retry_later(run, failure.cause, lease.thread.clock(), failure.retry_after_s)
            if isinstance(entry, e.Ended):
                sound_alarm(failure.cause)
            lease.add(entry)
        elif failure.kind == "outgrown":
            lease.add(_outgrown(run, lease.thread.conversation, failure.cause))
        else:
            lease.add(failed(run, failure.cause, spoiled=failure.kind == "rejected"))


def _pause(lease: Lease, run: Progress, cause: str, seconds: float) -> None:
    """Have a job wait, for at most as long as threads are kept."""
    days = run.settings.thread_days
    if run.paused_since and lease.thread.clock() > run.paused_since + days * 86_400:
        lease.add(failed(run, f"Gave up after {days:g} days (TOOLCRIB_THREAD_DAYS). {cause}"))
        return
    if not run.is_paused:
        lease.add(e.Retry(run=run.id, cause=f"{cause} (The job waits.)", remedy="pause"))
    lease.pause(seconds)


def _input_tokens(conversation: Conversation) -> int:
    """Estimate the next request's input. It counts in full, since the cache may miss."""
    tokens = conversation.tokens
    if conversation.segment and not conversation.answered:
        tokens += estimate_tokens(conversation.segment.system)
        tokens += estimate_tokens(conversation.segment.tools)
    return tokens


def _has_instructions(segment: e.Segment, operator_instructions: str) -> bool:
    if segment.operator_instructions is None:
        return operator_instructions in segment.system
    return segment.operator_instructions == operator_instructions


def _context(run: Progress) -> str:
    context = message_context(run.accepted.at, run.request.timezone, run.request.user_name)
    schema = run.output_schema
    return context if schema is None else f"{context}\n{output.request_for_output(schema)}"


def _began(run: Progress, old_instructions: str | None) -> e.Began:
    """A caller may change its instructions with every message, so they cost no new segment."""
    instructions, message = run.request.instructions, run.request.message
    if run.request.earlier:
        message = [recap.earlier(run.request.earlier), *message]
    if instructions is None or instructions.strip() == (old_instructions or "").strip():
        return e.Began(run=run.id, message=message, context=_context(run))
    note = text_block(_NEW_INSTRUCTIONS.format(instructions.strip() or "(none)"))
    return e.Began(
        run=run.id, message=[note, *message], context=_context(run), instructions=instructions
    )


def _on_answer(run: Progress, conversation: Conversation, answer: stream.Answer) -> list[e.Entry]:
    reply = e.Replied(run=run.id, content=answer.content, tokens=answer.usage.tokens)
    kinds = {block["type"] for block in answer.content} - {"thinking", "redacted_thinking"}
    match answer.stop_reason:
        case "tool_use" if "tool_use" in kinds:
            return [reply]
        case "pause_turn" if "tool_use" not in kinds:
            return [reply] if kinds else []
        case "end_turn" | "stop_sequence" if text := text_of(answer.content):
            return [reply, _on_final_text(run, text)]
        case "end_turn" | "stop_sequence":
            was_nudged = any(retry.remedy == "nudge" for retry in run.retries)
            if was_nudged or conversation.awaits_server_tool:
                return [failed(run, "Claude ended its turn with an empty reply.")]
            return [e.Retry(run=run.id, cause="Claude's reply was empty.", remedy="nudge")]
        case "max_tokens":
            return [failed(run, f"Claude's reply hit max_tokens ({MAX_TOKENS:,}).")]
        case "model_context_window_exceeded":
            return [_outgrown(run, conversation, "The model's context window was exceeded.")]
        case "refusal":
            details = (answer.stop_details.get(key) for key in ("category", "explanation"))
            why = ": ".join(["Claude's reply was a refusal", *filter(None, details)])
            return [failed(run, why, spoiled=True, refused=True)]
        case other:
            return [failed(run, f"Claude's reply is unusable. Its stop reason is {other}.")]


def _on_final_text(run: Progress, text: str) -> e.Ended | e.Retry:
    schema = run.output_schema
    try:
        value = None if schema is None else output.read_output(text, schema)
    except Invalid as exc:
        if run.misfits + 1 < output.MAX_ANSWERS:
            return e.Retry(run=run.id, cause=str(exc), remedy="output")
        return failed(run, f"None of {output.MAX_ANSWERS} answers fit output_schema. {exc}")
    if schema is not None:
        text = json.dumps(value, ensure_ascii=False)  # Claude's own may have a fence around it.
    return e.Ended(run=run.id, status="completed", text=text, output=value)


def _outgrown(run: Progress, conversation: Conversation, cause: str) -> e.Entry:
    if conversation.answered:
        return e.Retry(run=run.id, cause=cause, remedy="segment")
    return failed(run, cause, spoiled=True)
