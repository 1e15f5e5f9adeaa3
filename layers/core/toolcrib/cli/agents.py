"""`toolcrib agents`."""

from pathlib import Path
from typing import Annotated

import typer

from toolcrib.cli.common import AsJson, print_json, print_listing, print_reply, read_all, send

commands = typer.Typer()
agents = typer.Typer(help="Save, list and remove agents.", no_args_is_help=True)
commands.add_typer(agents, name="agents")


@agents.command()
def put(
    name: str,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The agent, as JSON.")],
    as_json: AsJson = False,
) -> None:
    """Add or replace an agent."""
    from toolcrib.operations.agents import put_agent
    from toolcrib.runs.agents import Agent

    reply = send(put_agent, name, Agent.model_validate_json(file.read_bytes()))
    print_reply(reply, f"Saved the agent {name}.", as_json)


@agents.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the agents."""
    from toolcrib.operations.agents import list_agents

    reply = read_all(list_agents)
    rows = [
        (a.name, a.model or "", " ".join(a.callers), " ".join(a.tools), " ".join(a.stale_rules))
        for a in reply.agents
    ]
    print_listing(reply, ["NAME", "MODEL", "CALLERS", "TOOLS", "STALE RULES"], rows, as_json)


@agents.command()
def show(name: str) -> None:
    """Print an agent as JSON."""
    from toolcrib.operations.agents import get_agent

    print_json(send(get_agent, name))


@agents.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove an agent."""
    from toolcrib.operations.agents import delete_agent

    print_reply(send(delete_agent, name), f"Removed the agent {name}.", as_json)
