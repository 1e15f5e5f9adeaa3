"""Saving, reading and deleting agents."""

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.operations import operation, page
from toolcrib.runs.agents import Agent

_AGENTS_A_PAGE = 100


class AgentPage(BaseModel):
    agents: list[Agent]
    next_cursor: str | None


@operation("GET", "/v1/agents", "admin")
def list_agents(app: App, caller: Caller, cursor: str | None = None) -> AgentPage:
    """List the agents."""
    found = ((agent.name, agent) for agent in app.agents.scan(cursor or ""))
    agents, next_cursor = page(found, _AGENTS_A_PAGE)
    return AgentPage(agents=agents, next_cursor=next_cursor)


@operation("GET", "/v1/agents/{name}", "admin")
def get_agent(app: App, caller: Caller, name: str) -> Agent:
    """Read an agent."""
    return app.agents.get(name)


@operation("PUT", "/v1/agents/{name}", "admin")
def put_agent(app: App, caller: Caller, name: str, body: Agent) -> Agent:
    """Add or replace an agent. Runs that have been accepted keep the one that they had."""
    return app.agents.put(name, body)


@operation("DELETE", "/v1/agents/{name}", "admin")
def delete_agent(app: App, caller: Caller, name: str) -> Agent:
    """Remove an agent."""
    return app.agents.delete(name)
