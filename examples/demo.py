"""`make demo`: import an API, ask something that takes two of its tools, and watch."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import uvicorn

import toolcrib
from examples import toolbox
from tests.standin import Reply, Request, Standin, call, say
from toolcrib.operations.tools import list_tools

START, END = "2027-03-01", "2027-04-15"
QUESTION = f"How many working days are there from {START} to {END}, in Roman numerals?"


def main() -> None:
    with ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory())
        os.environ.pop("TOOLCRIB_URL", None)
        os.environ["TOOLCRIB_HOME"] = home
        if os.environ.get("ANTHROPIC_API_KEY"):
            print("ANTHROPIC_API_KEY is set, so this talks to Claude.")
        else:
            print("ANTHROPIC_API_KEY is not set, so a scripted stand-in plays Claude's part.")
            print("The import, the searches and the tool calls are real.")
            standin = stack.enter_context(Standin())
            standin.policy = play_claude
            os.environ.update(ANTHROPIC_BASE_URL=standin.url, ANTHROPIC_API_KEY=standin.api_key)

        run("import", f"{serve_toolbox()}/openapi.json")
        run("ask", QUESTION)
        show_saving(stack.enter_context(toolcrib.Client()))


def serve_toolbox() -> str:
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(toolbox.app, log_level="warning"))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def run(command: str, argument: str) -> None:
    print(f"\n$ toolcrib {command} {json.dumps(argument)}", flush=True)
    if status := subprocess.call([sys.executable, "-m", "toolcrib", command, argument]):
        sys.exit(status)


def play_claude(request: Request) -> Reply:
    """Search for each of the two tools unless it is loaded, call it, and use its result."""
    blocks = [block for message in request.messages for block in message["content"]]
    results = {b["tool_use_id"]: b["content"] for b in blocks if b["type"] == "tool_result"}
    got = {b["name"]: results[b["id"]] for b in blocks if b["type"] == "tool_use"}
    days, numeral = got.get("toolbox__business_days"), got.get("toolbox__roman_numeral")
    if numeral:
        return say(f"There are {days} working days, which is {json.loads(numeral)}.")
    if days:
        name, query, arguments = "toolbox__roman_numeral", "roman numerals", {"number": int(days)}
    else:
        name, query = "toolbox__business_days", "count working days"
        arguments = {"start": START, "end": END}
    if name in request.loaded:
        return call(name, arguments)
    return call("search_tools", {"query": query, "limit": 3})


def show_saving(client: toolcrib.Client) -> None:
    from toolcrib.operations.runs import list_runs

    [finished] = client.connection.send(list_runs).runs
    loaded = {name for event in client.events(finished.id) for name in event.tools or ()}
    tools = client.connection.send(list_tools).tools
    sizes = {tool.name: len(json.dumps(tool.definition())) for tool in tools}
    unread = 1 - sum(sizes.get(name, 0) for name in loaded) / sum(sizes.values())
    print(f"\nThe model got {len(loaded)} of {len(sizes)} tools.", end=" ")
    print(f"It never had to read {unread:.0%} of the catalog.")


if __name__ == "__main__":
    main()
