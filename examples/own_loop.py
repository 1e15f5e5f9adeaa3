"""Answer one question with the catalog's tools, in a loop of your own.

python examples/own_loop.py "What did we charge on invoice 42?"
"""

import sys
from datetime import date

import anthropic

import toolcrib


@anthropic.beta_tool
def today() -> str:
    """Tell today's date."""
    return date.today().isoformat()


def approve(call):
    return input(f"Run {call.tool} with {call.input}? [y/N] ") == "y"


with anthropic.Anthropic() as claude, toolcrib.Client() as crib:
    loop = crib.loop([today], approve=approve)
    messages = [{"role": "user", "content": sys.argv[1]}]
    while True:
        reply = claude.messages.create(
            model="claude-sonnet-5-6",
            max_tokens=16000,
            cache_control={"type": "ephemeral"},
            system=loop.system,
            tools=loop.tools,
            messages=messages,
        )
        messages.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason != "tool_use":
            break
        messages.append({"role": "user", "content": loop.results(messages)})

print("".join(block.text for block in reply.content if block.type == "text"))
