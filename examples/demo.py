"""`make demo`: import an API, ask something that takes two of its tools, then watch a script."""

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
SECOND_QUESTION = "Which quarter of 2027 has the most working days?"
SCRIPT = """\
import asyncio
quarters = [("01-01", "03-31"), ("04-01", "06-30"), ("07-01", "09-30"), ("10-01", "12-31")]
spans = [{"start": f"2027-{start}", "end": f"2027-{end}"} for start, end in quarters]
days = await asyncio.gather(*[call("toolbox__business_days", span) for span in spans])
best = [f"Q{n}" for n, count in enumerate(days, 1) if count == max(days)]
print(" and ".join(best), "with", max(days))"""


def main() -> None:
    with ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory())
        os.environ.pop("TOOLCRIB_URL", None)
        os.environ["TOOLCRIB_HOME"] = home
        if os.environ.get("ANTHROPIC_API_KEY"):
            print("ANTHROPIC_API_KEY is set, so this talks to Claude.")
        else:
            print("ANTHROPIC_API_KEY is not set, so a scripted stand-in plays Claude's part.")
            print("The import, the searches, the script and the tool calls are real.")
            standin = stack.enter_context(Standin())
            standin.policy = play_claude
            os.environ.update(ANTHROPIC_BASE_URL=standin.url, ANTHROPIC_API_KEY=standin.api_key)

        run("import", f"{serve_toolbox()}/openapi.json")
        run("ask", QUESTION)
        show_saving(stack.enter_context(toolcrib.Client()))
        run("ask", SECOND_QUESTION)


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
    """Search for each tool unless it is loaded, call it or write a script, and use its result."""
    blocks = [block for message in request.messages for block in message["content"]]
    results = {b["tool_use_id"]: b["content"] for b in blocks if b["type"] == "tool_result"}
    got = {b["name"]: results[b["id"]] for b in blocks if b["type"] == "tool_use"}
    days, numeral = got.get("toolbox__business_days"), got.get("toolbox__roman_numeral")
    if printed := got.get("run_script"):
        return say(f"{printed.strip()} working days.")
    if numeral:
        return say(f"There are {days} working days, which is {json.loads(numeral)}.")
    if days:
        name, query, arguments = "toolbox__roman_numeral", "roman numerals", {"number": int(days)}
    else:
        name, query = "toolbox__business_days", "count working days"
        arguments = {"start": START, "end": END}
    if name not in request.loaded:
        return call("search_tools", {"query": query, "limit": 3})
    if SECOND_QUESTION in json.dumps(request.messages):
        return call("run_script", {"code": SCRIPT})
    return call(name, arguments)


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
