"""Agents: named bots, each with its own model, instructions, tools and rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import SLACK_CALLER, Caller, allows
from toolcrib.access.keys import NAME_PATTERN
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.tool import Json, Tool
from toolcrib.catalog.values import check_value
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.ports import ABSENT, Store, Write
from toolcrib.runs.output import check_schema
from toolcrib.settings import Glob
from toolcrib.tables import CopiedTable
from toolcrib.targets.gate import route_of
from toolcrib.targets.rules import Rule

# An agent and its 16 copies are written in one transaction, which DynamoDB holds to 4 MB.
MAX_AGENT_BYTES = 150_000
# What stands for "no agent" where a name is needed.
DEFAULT = "default"

_CHANNELS = "slack"
_CallerName = Annotated[str, Field(pattern=f"^@queue$|^@slack$|{NAME_PATTERN}")]


class Agent(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str = ""
    """It may be left out when the agent is saved."""
    callers: list[_CallerName] = Field([], max_length=200)
    """The names of the keys that may use it, and `@queue` for jobs. Admins always may."""
    model: str | None = Field(None, min_length=1, max_length=256)
    """In place of TOOLCRIB_MODEL."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    instructions: str = Field("", max_length=50_000)
    """They follow TOOLCRIB_INSTRUCTIONS in the system prompt."""
    tools: list[Glob] = Field(["*"], max_length=100)
    """Globs that narrow the caller's own."""
    hot: list[str] | None = Field(None, max_length=100)
    """The tools that Claude has without a search, in place of the catalog's hot tools."""
    allow: list[str | Rule] = Field([], max_length=200)
    """The tools that run without approval: always, or if their arguments fit a schema."""
    approvers: list[Annotated[str, Field(pattern=NAME_PATTERN)]] = Field([], max_length=100)
    """The keys' names and Slack users' ids that alone may approve a destructive call."""
    output_schema: Json | None = None
    """For the runs that give none."""
    scripts: bool = True
    tokens_per_day: int | None = Field(None, ge=1)
    """For all of its runs together, in a UTC day."""
    slack_channels: list[Annotated[str, Field(pattern=r"^[CDG][A-Z0-9]{1,30}$")]] = Field(
        [], max_length=200
    )
    """The ids of the Slack channels in which it answers."""
    stale_rules: list[str] = []
    """Read only: the tools that have changed since it was saved, whose rules are not in force."""

    @property
    def rules(self) -> list[Rule]:
        return [Rule(tool=rule) if isinstance(rule, str) else rule for rule in self.allow]

    def is_open_to(self, caller: Caller) -> bool:
        if caller.name == SLACK_CALLER and self.slack_channels:
            return True
        return caller.role == "admin" or caller.name in self.callers or self.name in caller.agents


class SavedAgent(Agent):
    # The route of each tool in `allow` when the agent was saved. A rule covers no other.
    routes: dict[str, str] = {}


class Agents:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store = store
        self._catalog = catalog
        self._agents = CopiedTable(store, "agents", SavedAgent)
        # Its one row has the agent's name for each Slack channel.
        self._channels = CopiedTable(store, "agents/channels", dict[str, str])

    def for_caller(self, name: str, caller: Caller) -> SavedAgent:
        """Return the agent. One that the caller may not use is as if it did not exist."""
        agent = self._agents.copy(name) if re.fullmatch(NAME_PATTERN, name) else None
        if agent is None or not agent.is_open_to(caller):
            raise NotFound(f"There is no agent named {name!r} that {caller.name} may use.")
        return agent

    def usable_by(self, caller: Caller) -> list[Agent]:
        return [row.value for row in self._agents.scan() if row.value.is_open_to(caller)]

    def name_in_channel(self, channel: str) -> str | None:
        return (self._channels.copy(_CHANNELS) or {}).get(channel)

    def get(self, name: str) -> Agent:
        if re.fullmatch(NAME_PATTERN, name) and (agent := self._agents.get(name)):
            return self._shown(agent)
        raise NotFound(f"There is no agent named {name!r}.")

    def scan(self, after: str = "") -> Iterator[Agent]:
        return (self._shown(row.value) for row in self._agents.scan(after))

    def put(self, name: str, agent: Agent) -> Agent:
        tools = self._catalog.get_many({*(agent.hot or ()), *(rule.tool for rule in agent.rules)})
        check_agent(name, agent, tools)
        routes = {rule.tool: route_of(tools[rule.tool]) for rule in agent.rules}
        saved = SavedAgent(**dict(agent) | {"name": name, "stale_rules": [], "routes": routes})
        self._write(name, saved.slack_channels, self._agents.puts(name, saved))
        return self._shown(saved)

    def delete(self, name: str) -> Agent:
        agent = self.get(name)
        self._write(name, [], self._agents.deletes(name))
        return agent

    def _write(self, name: str, channels: list[str], writes: list[Write]) -> None:
        """Make the writes, and give the agent exactly these channels, in one transaction."""
        while True:
            row = self._channels.row(_CHANNELS)
            taken = {c: owner for c, owner in (row.value if row else {}).items() if owner != name}
            if shared := sorted(taken.keys() & channels):
                raise Invalid(f"The agent {taken[shared[0]]!r} answers in {shared[0]} already.")
            owners = taken | dict.fromkeys(channels, name)
            version = row.version if row else ABSENT
            with suppress(Conflict):
                self._store.write([*writes, *self._channels.puts(_CHANNELS, owners, version)])
                return

    def _shown(self, agent: SavedAgent) -> Agent:
        tools = self._catalog.get_many(agent.routes)
        stale = {r.tool for r in agent.rules if not _is_in_force(agent, r, tools.get(r.tool))}
        fields = {name: getattr(agent, name) for name in Agent.model_fields}
        return Agent(**fields | {"stale_rules": sorted(stale)})


def narrowed(caller: Caller, agent: Agent | None) -> Caller:
    """Return the caller with only those of its tools that the agent has too."""
    return caller.model_copy(update={"within": tuple(agent.tools)}) if agent else caller


def check_agent(name: str, agent: Agent, tools: dict[str, Tool]) -> None:
    """Raise Invalid unless the agent may be saved. `tools` is the catalog, or enough of it."""
    if not re.fullmatch(NAME_PATTERN, name) or name == DEFAULT:
        raise Invalid(
            f"An agent's name is 1 to 64 letters, digits, '_', '.' and '-', and not {DEFAULT!r}."
        )
    if agent.name not in ("", name):
        raise Invalid(f"The agent is saved as {name!r}, but its `name` is {agent.name!r}.")
    check_value(agent.model_dump(), "The agent", MAX_AGENT_BYTES)
    if agent.output_schema is not None:
        check_schema(agent.output_schema)
    for field, names in (("hot", agent.hot or []), ("allow", [r.tool for r in agent.rules])):
        for tool in names:
            if tool not in tools:
                raise Invalid(f"{field}: there is no tool named {tool!r}. Give a whole name.")
            if not allows(tuple(agent.tools), tool):
                raise Invalid(f"{field}: {tool} is not among the agent's `tools`.")
    for rule in agent.rules:
        try:
            rule.check(tools[rule.tool])
        except Invalid as exc:
            raise Invalid(f"allow: the rule for {rule.tool}: {exc}") from None


def _is_in_force(agent: SavedAgent, rule: Rule, tool: Tool | None) -> bool:
    if tool is None or agent.routes[rule.tool] != route_of(tool):
        return False
    try:
        rule.check(tool)
    except Invalid:
        return False
    return True
