"""Bring a toolcrib in line with a file. All is planned and checked before anything is written.

A source's plan is the dry run of its import, and only one that differs is then imported.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, computed_field

from toolcrib.access.caller import allows, split_globs
from toolcrib.catalog.names import prefix_of
from toolcrib.catalog.tool import Tool
from toolcrib.claude.stream import check_model
from toolcrib.client.config_file import SET_BY_IMPORT, ConfigFile, FileSource
from toolcrib.client.connection import Connection, Local
from toolcrib.client.importing import Import, followed
from toolcrib.errors import Invalid, NotFound
from toolcrib.formats.documents import is_url
from toolcrib.operations import agents, destinations, sources, tools
from toolcrib.runs.agents import Agent, check_agent
from toolcrib.sources.filters import idle_globs
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source, SourceSettings
from toolcrib.sources.stored_tool import ToolSettings
from toolcrib.targets.gate import route_of

Kind = Literal["source", "agent", "destination"]

_PLACE = {"location", "server"}
# What the service says of an agent, and a file does not set.
_AGENT_STATUS = {"name", "stale_rules"}


class Change(BaseModel):
    kind: Kind
    name: str
    action: Literal["add", "change", "remove"]
    fields: list[str] = []


class Applied(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    changes: list[Change] = []
    """To sources, agents and destinations."""
    tools: Report
    """What the sources' imports did, with every note."""
    held_rules: dict[str, list[str]] = {}
    """By agent: the tools that have changed, and whose `allow` rules wait for `loosen`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drift(self) -> bool:
        """Whether anything differed from the file."""
        return bool(self.changes or self.held_rules or self.tools.held or _writes(self.tools))


class Apply:
    def __init__(self, connection: Connection, path: Path, *, prune: bool, loosen: bool) -> None:
        self._connection = connection
        self._prune = prune
        self._loosen = loosen
        self._file = ConfigFile.at(path)
        self._config = self._file.read()
        self._sources = _by_name(connection.read_all(sources.list_sources).sources)
        self._agents = _by_name(connection.read_all(agents.list_agents).agents)
        self._result = Applied(tools=Report())
        # The dry run of each source's import.
        self._plans: dict[str, Report] = {}

    def run(self, dry_run: bool) -> Applied:
        self._plan()
        if not dry_run:
            self._write()
        report = self._result.tools
        for plan in self._plans.values():
            report.add(plan)
        report.dry_run, report.shown = dry_run, {}
        return self._result

    def _plan(self) -> None:
        config = self._config
        for name, source in config.sources.items():
            with self._file.blaming("sources", name):
                self._plan_source(name, source)
        self._plan_extras("source", self._sources, config.sources)

        stored = _by_name(self._connection.read_all(destinations.list_destinations).destinations)
        for name, address in config.destinations.items():
            fields = _differences(stored[name], dict(address)) if name in stored else None
            self._note("destination", name, fields)
        self._plan_extras("destination", stored, config.destinations)

        for name, agent in config.agents.items():
            with self._file.blaming("agents", name):
                self._plan_agent(name, agent)
        self._plan_extras("agent", self._agents, config.agents)

    def _note(self, kind: Kind, name: str, fields: list[str] | None) -> None:
        """`fields` are those that differ, or None for something new."""
        if fields is None:
            self._result.changes.append(Change(kind=kind, name=name, action="add"))
        elif fields:
            self._result.changes.append(
                Change(kind=kind, name=name, action="change", fields=fields)
            )

    def _plan_extras(self, kind: Kind, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        extras = sorted(stored.keys() - given.keys())
        if self._prune:
            self._result.changes += [Change(kind=kind, name=n, action="remove") for n in extras]
        elif extras:
            note = f"The file lacks these {kind}s, which --prune removes: {', '.join(extras)}."
            self._result.tools.notes.append(note)

    def _names(self, kind: Kind, *actions: str) -> list[str]:
        return [c.name for c in self._result.changes if c.kind == kind and c.action in actions]

    def _plan_source(self, name: str, source: FileSource) -> None:
        plan = self._plans[name] = self._import(name, source, dry_run=True)
        if not plan.stored:
            causes = " ".join(each.reason for each in plan.refused[:3])
            raise Invalid(f"It gives no tool. {causes}".strip())
        stored = self._sources.get(name)
        self._note("source", name, self._source_differences(stored, source) if stored else None)
        own_names = [plan.renamed.get(n) or n.removeprefix(prefix_of(name)) for n in plan.stored]
        globs = [glob for override in source.overrides for glob in override.tools]
        for glob in idle_globs(globs, own_names, name):
            self._result.tools.notes.append(f"No tool of {name} matches the override {glob} yet.")

    def _source_differences(self, stored: Source, source: FileSource) -> list[str]:
        settings = _settings_of(source)
        wanted = stored.updated(SourceSettings(**settings))
        fields = _differences(stored, {key: getattr(wanted, key) for key in settings})
        # A server is not told where a client's file is, since each checkout has it elsewhere.
        is_kept = isinstance(self._connection, Local) or is_url(source.location or "")
        place = stored.location
        if stored.server:
            place = stored.server.url if stored.server.type == "mcp" else stored.server.command
        if source.server and source.server != stored.server:
            fields.append("server")
        elif source.location and place != (source.location if is_kept else None):
            fields.append("location")
        return [*fields, "unfinished"] if stored.unfinished else fields

    def _import(self, name: str, source: FileSource, *, dry_run: bool) -> Report:
        settings = _settings_of(source)
        named = {tool for agent in self._config.agents.values() for tool in _named_by(agent)}
        show = sorted(tool for tool in named if dry_run and tool.startswith(prefix_of(name)))
        # Local data reads a known document itself, as in a sync, which saves sending it in batches.
        stored = self._sources.get(name)
        is_known = stored is not None and stored.location == source.location
        if source.location and not (is_known and isinstance(self._connection, Local)):
            job = Import(self._connection, name, settings, dry_run, self._loosen, show)
            return job.run(source.location, one_source=True)
        place: dict[str, Any] = {key: getattr(source, key) for key in (*_PLACE, "uploaded_from")}
        body = sources.ImportRequest(
            settings=SourceSettings(**settings, **place),
            dry_run=dry_run,
            loosen=self._loosen,
            show=show,
        )
        return self._connection.send(sources.import_source, name, body)

    def _plan_agent(self, name: str, agent: Agent) -> None:
        today: dict[str, Tool] = {}
        for tool in _named_by(agent):
            with suppress(NotFound):
                today[tool] = self._connection.send(tools.get_tool, tool)
        planned = self._as_planned(today)
        check_agent(name, agent, planned)
        if agent.model:
            check_model(agent.model)
        self._note_idle_globs(name, agent)
        staying = self._config.agents if self._prune else self._agents | self._config.agents
        for other, rival in staying.items():
            if other != name and (shared := set(agent.slack_channels) & set(rival.slack_channels)):
                raise Invalid(f"The agent {other!r} answers in {min(shared)} too.")

        stored = self._agents.get(name)
        if stored is None:
            self._note("agent", name, None)
            return
        fields = _differences(stored, {k: v for k, v in agent if k not in _AGENT_STATUS})
        # Saving an agent vouches for the tools in its rules, wherever their calls now go.
        kept = {rule.tool for rule in agent.rules} & {rule.tool for rule in stored.rules}
        moved = {tool for tool in kept & today.keys() if _has_moved(today[tool], planned[tool])}
        stale = sorted(moved | (kept & set(stored.stale_rules)))
        if stale and self._loosen:
            fields = list(dict.fromkeys([*fields, "allow"]))
        elif stale and fields:
            raise Invalid(
                f"allow: {', '.join(stale)} changed after the rule was saved. "
                "Check the tool, and accept it with --loosen."
            )
        elif stale:
            self._result.held_rules[name] = stale
        self._note("agent", name, fields)

    def _note_idle_globs(self, name: str, agent: Agent) -> None:
        """A misspelt exclusion would leave the agent with the very tools that it was to lack."""
        names = [tool for plan in self._plans.values() for tool in plan.stored]
        if _idle_globs(agent, names):
            for glob in _idle_globs(agent, names + self._names_outside_the_file):
                note = f"The glob {glob} of the agent {name} matches none of its tools yet."
                self._result.tools.notes.append(note)

    @cached_property
    def _names_outside_the_file(self) -> list[str]:
        planned = {*self._plans, *self._names("source", "remove")}
        catalog = self._connection.read_all(tools.list_tools).tools
        return [tool.name for tool in catalog if tool.source not in planned]

    def _as_planned(self, today: dict[str, Tool]) -> dict[str, Tool]:
        """Return these tools as they will be, with the new ones that agents name."""
        pruned = self._names("source", "remove")
        planned = {name: tool for name, tool in today.items() if tool.source not in pruned}
        for plan in self._plans.values():
            planned |= plan.shown
            for name in planned.keys() & plan.removed:
                del planned[name]
        return planned

    def _write(self) -> None:
        send, config = self._connection.send, self._config
        changed = self._names("source", "add", "change")
        for name, source in config.sources.items():
            with self._file.blaming("sources", name):
                if name in changed or _writes(self._plans[name]):
                    self._plans[name] = self._import(name, source, dry_run=False)
                for tool, keys in self._plans[name].overruled.items():
                    send(tools.set_tool, tool, ToolSettings(**dict.fromkeys(keys)))
        for name in self._names("destination", "add", "change"):
            send(destinations.put_destination, name, config.destinations[name])
        self._write_agents()
        for name in self._names("destination", "remove"):
            send(destinations.delete_destination, name)
        for name in self._names("source", "remove"):
            self._result.tools.add(followed(self._connection, send(sources.delete_source, name)))

    def _write_agents(self) -> None:
        send, given = self._connection.send, self._config.agents
        for name in self._names("agent", "remove"):
            send(agents.delete_agent, name)
        # A Slack channel has one agent, so each lets go of its old ones before any takes a new one.
        for name in self._names("agent", "change"):
            had = self._agents[name].slack_channels
            kept = [channel for channel in given[name].slack_channels if channel in had]
            if set(kept) != set(had):
                send(
                    agents.put_agent, name, given[name].model_copy(update={"slack_channels": kept})
                )
        for name in self._names("agent", "add", "change"):
            with self._file.blaming("agents", name):
                send(agents.put_agent, name, given[name])


def _by_name(items: list[Any]) -> dict[str, Any]:
    return {item.name: item for item in items}


def _differences(stored: BaseModel, wanted: dict[str, Any]) -> list[str]:
    return [key for key, value in wanted.items() if getattr(stored, key) != value]


def _settings_of(source: FileSource) -> dict[str, Any]:
    """State every setting, so that one which the file leaves out goes back to its default."""
    settings = {key: value for key, value in source if key not in _PLACE | SET_BY_IMPORT}
    return settings | {"description": source.description or ""}  # A request leaves out None.


def _named_by(agent: Agent) -> set[str]:
    return {*(agent.hot or ()), *(rule.tool for rule in agent.rules)}


def _idle_globs(agent: Agent, names: list[str]) -> list[str]:
    """Return the agent's globs that include none of the names, or exclude none of the included."""
    included, _ = split_globs(agent.tools)
    reached = [name for name in names if allows(tuple(included), name)]
    return [
        glob
        for glob in agent.tools
        if glob != "*" and not any(allows((glob.removeprefix("!"),), name) for name in reached)
    ]


def _has_moved(old: Tool, new: Tool) -> bool:
    return route_of(old) != route_of(new)


def _writes(plan: Report) -> bool:
    return bool(plan.added or plan.changed or plan.removed or plan.overruled)
