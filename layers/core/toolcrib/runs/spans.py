"""A run's spans. Its trace is named in the journal, so every worker adds to the same one."""

from contextlib import AbstractContextManager

from toolcrib import tracing
from toolcrib.claude.usage import Usage
from toolcrib.runs import entries as e
from toolcrib.runs.thread import Progress, Thread


def parent_of(thread: Thread, run: Progress) -> tracing.Parent:
    # A thread's name is the caller's text, so the journal's id stands for it.
    ids = {"gen_ai.conversation.id": thread.id, "toolcrib.run.id": run.id}
    return tracing.Parent(run.accepted.traceparent, ids | {"gen_ai.agent.name": run.request.agent})


def model_span(run: Progress) -> AbstractContextManager[tracing.Span]:
    return tracing.span(f"chat {run.settings.model}", _operation("chat", run), is_client=True)


def usage_attributes(usage: Usage) -> tracing.Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.tokens - usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }


def end_run_spans(thread: Thread) -> None:
    """Send the span of each run that the entries just saved have ended."""
    for entry in thread.unsaved:
        run = thread.runs.get(entry.run)
        if not (isinstance(entry, e.Ended) and run and run.accepted.traceparent):
            continue
        name, attributes = "direct_call", dict(parent_of(thread, run).attributes)
        if not run.accepted.call:
            name = f"invoke_agent {run.request.agent or ''}".strip()
            attributes |= {**_operation("invoke_agent", run), **usage_attributes(run.usage)}
        root = tracing.Parent(run.accepted.traceparent, attributes)
        error = None if entry.status == "completed" else entry.status
        tracing.end_root(root, name, entry.at - run.accepted.at, error)


def _operation(name: str, run: Progress) -> tracing.Attributes:
    return {
        "gen_ai.operation.name": name,
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": run.settings.model,
    }
