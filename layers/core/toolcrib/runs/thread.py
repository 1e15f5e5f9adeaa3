"""A thread's state, which is nothing but its journal folded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pydantic import BaseModel

from toolcrib.access.caller import QUEUE_CALLER, SLACK_CALLER, Caller
from toolcrib.catalog.tool import Json
from toolcrib.claude.usage import Usage
from toolcrib.ports import ABSENT, Task
from toolcrib.runs import entries as e
from toolcrib.runs.agents import SavedAgent, narrowed
from toolcrib.runs.call_log import CallLog
from toolcrib.runs.conversation import PREFETCH_ID, Call, Conversation, text_of
from toolcrib.runs.models import Pending, Run, RunStatus
from toolcrib.runs.run_settings import RunSettings
from toolcrib.targets.result import ToolResult

# No step takes longer, so a longer gap in the journal is an outage and not the run's own time.
_LONGEST_STEP_S = 600


class Head(BaseModel):
    """Every write to a thread replaces its head on condition, so writes have one order."""

    # The id of its caller.
    owner: str
    thread_id: str
    # The pages from `start` up to `length` hold all that the next step needs.
    start: int = 0
    length: int = 0
    # New with each write by a worker, while a caller's write leaves it alone.
    lease: str = ""
    leased_until: float = 0
    # A job's pause is prolonged here, so that a long one does not grow the journal.
    paused_until: float = 0
    alarm: tuple[Task, int] | None = None
    deleted: bool = False


class Searched(BaseModel):
    query: str
    by_pattern: bool
    prefetch: bool
    found: list[str]
    # Those of them that were then called with success.
    used: list[str] = []


@dataclass
class Progress:
    """How far one run has come."""

    accepted: e.Accepted
    settings: RunSettings
    first_page: int
    began: bool = False
    has_waited: bool = False
    ended: e.Ended | None = None
    usage: Usage = field(default_factory=Usage)
    worked_s: float = 0
    last_at: float = 0
    # Since the last reply: the model calls begun, and the steps that failed.
    attempts: int = 0
    retries: list[e.Retry] = field(default_factory=list)
    # Whether the latest entry is a pause, and when the first pause since the last reply began.
    is_paused: bool = False
    paused_since: float | None = None
    # Every call of the run, by id.
    calls: dict[str, Call] = field(default_factory=dict)
    searches: list[Searched] = field(default_factory=list)
    called: list[str] = field(default_factory=list)
    script_calls: int = 0
    result: ToolResult | None = None
    # The text of the latest reply.
    said: str = ""
    # The tools that a person has allowed for the rest of the run, each with its route at the time.
    allowed_routes: dict[str, str] = field(default_factory=dict)

    # How many of Claude's answers did not fit the output schema.
    misfits: int = 0
    # Whether a call has waited for the agent's approvers, who may read the run from then on.
    has_asked_approvers: bool = False
    call_log: CallLog = field(default_factory=CallLog)
    # Who asked, with the tools that the run may use now.
    caller: Caller = field(init=False)

    def __post_init__(self) -> None:
        self.act_as(self.accepted.caller)

    def act_as(self, caller: Caller) -> None:
        """Go by these globs, narrowed by the agent's. A key's may be edited while its run waits."""
        self.caller = narrowed(caller, self.agent)
        if self.request.without_tools:
            self.caller = caller.model_copy(update={"within": ("!*",)})

    @property
    def id(self) -> str:
        return self.accepted.run

    @property
    def agent(self) -> SavedAgent | None:
        return self.settings.agent

    @property
    def output_schema(self) -> Json | None:
        if self.request.output_schema is None and self.agent:
            return self.agent.output_schema
        return self.request.output_schema

    @property
    def approvers(self) -> list[str] | None:
        """Who alone may approve a destructive call, if the agent says so. Never whoever asked."""
        if not (self.agent and self.agent.approvers):
            return None
        asker = self.request.user if self.caller.name == SLACK_CALLER else self.caller.name
        return [name for name in self.agent.approvers if name != asker]

    def approvers_of(self, held: e.Held) -> list[str] | None:
        return self.approvers if held.kind == "approval" and held.destructive else None

    @property
    def request(self) -> e.Request:
        return self.accepted.request

    @property
    def is_job(self) -> bool:
        return self.caller.name == QUEUE_CALLER

    def apply(self, entry: e.Entry, call: Call | None, waiting: bool) -> None:
        was_paused = self.is_paused
        self.is_paused = isinstance(entry, e.Retry) and entry.remedy == "pause"
        if call:
            self.calls[call.id] = call
        if self.began and not (waiting or was_paused or self.is_paused):
            self.worked_s += min(entry.at - self.last_at, _LONGEST_STEP_S)
        self.last_at = entry.at
        match entry:
            case e.Began():
                self.began = True
            case e.Asked():
                self.attempts += 1
            case e.Spent():
                self.usage += entry.usage
            case e.Retry(remedy="pause"):
                self.attempts = len(self.retries)
                self.paused_since = self.paused_since or entry.at
            case e.Retry():
                self.retries.append(entry)
                self.misfits += entry.remedy == "output"
            case e.Replied():
                self.attempts, self.retries, self.paused_since = 0, [], None
                self.said = text_of(entry.content)
            case e.Allowed():
                self.allowed_routes[entry.tool] = entry.route
            case e.ScriptCalled():
                self.retries = []
                self.script_calls += len(entry.calls)
            case e.Held():
                self.has_waited = True
                self.has_asked_approvers |= bool(self.approvers_of(entry))
            case e.Result() if call:
                self._note(call, entry)
            case e.Ended():
                self.ended = entry

    def _note(self, call: Call, result: e.Result) -> None:
        if self.accepted.call and not call.script:
            self.result = ToolResult.model_validate(result, from_attributes=True)
        if result.found is not None:
            search = Searched(
                query=call.input["query"],
                by_pattern=call.input.get("mode") == "regex",
                prefetch=call.id.startswith(PREFETCH_ID),
                found=result.found,
            )
            self.searches.append(search)
        elif not result.is_error:
            # A script may call one tool a thousand times, and every write stores this list.
            if not (call.script and call.tool in self.called):
                self.called.append(call.tool)
            for search in reversed(self.searches):
                if call.tool in search.found:
                    search.used = sorted({*search.used, call.tool})
                    break


@dataclass
class Thread:
    id: str
    head: Head
    clock: Callable[[], float]
    # Those of the latest run. Before any has been folded in, they are this process's.
    settings: RunSettings
    version: str = ABSENT
    conversation: Conversation = field(default_factory=Conversation)
    segment_page: int = 0
    # The latest that a run has given. They hold until another run gives others.
    instructions: str | None = None
    runs: dict[str, Progress] = field(default_factory=dict)
    # The runs that have not ended, in order. Only the first makes progress.
    queue: list[Progress] = field(default_factory=list)
    unsaved: list[e.Entry] = field(default_factory=list)
    # Of the pages that have gone into this object.
    size_bytes: int = 0

    @property
    def results_folder(self) -> str:
        """Where the results are stored that the conversation may read."""
        segment = self.conversation.segment
        return f"{self.id}/{segment.subfolder}" if segment and segment.subfolder else self.id

    def add(self, *entries: e.Entry) -> None:
        """Apply new entries. They count once the journal has saved the thread."""
        for entry in entries:
            self.unsaved.append(
                entry if entry.at else entry.model_copy(update={"at": self.clock()})
            )
            self.apply(self.unsaved[-1], self.head.length)

    def apply(self, entry: e.Entry, page: int) -> None:
        if isinstance(entry, e.Accepted):
            self.settings = entry.settings or self.settings
            self.runs[entry.run] = Progress(entry, self.settings, page)
            self.queue.append(self.runs[entry.run])
        # A run that began before `start` and has ended matters only to the conversation.
        if run := self.runs.get(entry.run):
            call = self.conversation.calls.get(getattr(entry, "call_id", ""))
            run.apply(entry, call, self.status(run) == "waiting")
            run.call_log.apply(entry, call, run.calls.values(), page)
        if isinstance(entry, e.Ended):
            self.queue = [run for run in self.queue if run.id != entry.run]
        if isinstance(entry, e.Segment):
            self.conversation, self.segment_page = Conversation(), page
        if isinstance(entry, e.Segment | e.Began) and entry.instructions is not None:
            self.instructions = entry.instructions
        self.conversation.apply(entry)
        if run and isinstance(entry, e.Replied):
            run.calls |= self.conversation.calls
        if run and isinstance(entry, e.ScriptCalled):
            run.calls |= {use["id"]: self.conversation.calls[use["id"]] for use in entry.calls}

    def uncounted_usage(self) -> Iterator[tuple[Progress, e.Ended | e.Spent, Usage]]:
        """Yield the usage that the unsaved entries make final, so that it is counted once.

        That is all of a run's at its ending, and then that of a model call which outlasted it.
        """
        ending = {entry.run for entry in self.unsaved if isinstance(entry, e.Ended)}
        for entry in self.unsaved:
            run = self.runs.get(entry.run)
            if run is None or run.ended is None:
                continue
            if isinstance(entry, e.Ended):
                yield run, entry, run.usage
            elif isinstance(entry, e.Spent) and run.id not in ending:
                yield run, entry, entry.usage

    def status(self, run: Progress) -> RunStatus:
        if run.ended:
            return run.ended.status
        if not run.began:
            return "queued"
        return "waiting" if self.conversation.is_waiting else "running"

    def due_at(self, run: Progress) -> float:
        """Return the time from which the driver has something to do for the run."""
        not_before = max(run.retries[-1].not_before if run.retries else 0, self.head.paused_until)
        if self.status(run) == "waiting":
            return max(not_before, min(pending.expires_at for pending in self.pending(run)))
        return not_before

    def pending(self, run: Progress) -> list[Pending]:
        return [
            Pending(
                call_id=call.id,
                kind=call.held.kind,
                tool=call.tool,
                input=call.input,
                destructive=call.held.destructive,
                expires_at=call.held.expires_at,
                source=call.held.source,
                url=call.held.url,
                approvers=run.approvers_of(call.held),
            )
            for call in self.conversation.open_calls
            if call.held and call.run == run.id and not run.ended
        ]

    def under_way(self, run: Progress) -> list[Call]:
        """Return the run's calls that have been started and have no result yet."""
        return [call for call in self.conversation.open_calls if call.starts and call.run == run.id]

    def view(self, run: Progress) -> Run:
        pending = self.pending(run)
        return Run(
            id=run.id,
            thread_id=self.head.thread_id,
            status=self.status(run),
            text=run.ended.text if run.ended else None,
            output=run.ended.output if run.ended else None,
            pending=pending,
            explanation=run.said if pending and run.said else None,
            usage=run.usage,
            error=run.ended.error if run.ended else None,
            result=run.result,
            caller=run.caller.name,
            agent=run.request.agent,
            user=run.request.user,
            metadata=run.request.metadata,
            created_at=run.accepted.at,
        )
