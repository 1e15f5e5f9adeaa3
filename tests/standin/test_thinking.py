"""A thinking block is bound to all that came before it."""

import json

import anthropic
import pytest

from tests.standin import Reply, Standin, call, say
from tests.standin.samples import (
    MARK,
    assistant,
    deferred,
    reference,
    result,
    send,
    text,
    tool,
    user,
)

BOUND = "The block is bound to a different conversation"


@pytest.fixture
def claude():
    claude = Standin()
    claude.policy = lambda request: say("Done.")
    return claude


def converse(claude, **fields):
    """Search, discover a tool and call it. Return the request that would come next."""
    claude.script(call("find"), call("lend", {"size": 8, "bit": "wood"}))
    request = {"system": "Lend tools.", "tools": [tool()], "messages": [user("A drill.")], **fields}
    for content, tools in (([reference()], [deferred()]), ("Lent.", [])):
        blocks = send(claude, **request)["content"]
        request["messages"] += [assistant(*blocks), user(result(blocks[-1]["id"], content=content))]
        request["tools"] += tools
    return request


def block(request, message, index=0):
    return request["messages"][message]["content"][index]


TAMPERING = {
    "system prompt": lambda r: r.update(system="Lend tools. Today is Monday."),
    "hot tool edited": lambda r: r["tools"][0].update(description="New."),
    "hot tool added": lambda r: r["tools"].append(tool("more")),
    "discovered tool edited": lambda r: r["tools"][1].update(description="New."),
    "discovered tool made hot": lambda r: r["tools"][1].pop("defer_loading"),
    "user text": lambda r: block(r, 0).update(text="A saw."),
    "call input": lambda r: block(r, 1, 1).update(input={"query": "x"}),
    "earlier result": lambda r: block(r, 2).update(content="Nothing."),
    "earlier thinking removed": lambda r: r["messages"][1]["content"].pop(0),
}
HARMLESS = {
    "unreferenced deferred tool": lambda r: r["tools"].insert(1, deferred("spare")),
    "cache markers": lambda r: r.update(system=[text(r["system"], **MARK)], **MARK),
    "key order": lambda r: r.update(json.loads(json.dumps(r, sort_keys=True))),
    "other parameters": lambda r: r.update(max_tokens=5, tool_choice={"type": "none"}),
    "result after the last block": lambda r: block(r, 4).update(content="Shorter."),
    "last thinking removed": lambda r: r["messages"][3]["content"].pop(0),
}


@pytest.mark.parametrize("change", TAMPERING)
def test_a_changed_prefix_fails_the_signature(claude, change):
    request = converse(claude)
    TAMPERING[change](request)

    with pytest.raises(anthropic.BadRequestError, match=BOUND):
        send(claude, **request)


@pytest.mark.parametrize("change", HARMLESS)
def test_what_the_signature_does_not_cover_may_change(claude, change):
    request = converse(claude)
    HARMLESS[change](request)

    assert send(claude, **request)["stop_reason"] == "end_turn"


@pytest.mark.parametrize(
    ("message", "change", "error"),
    [
        (3, {"thinking": "Other."}, "latest assistant message cannot be modified"),
        (3, {"signature": "forged"}, "latest assistant message cannot be modified"),
        (1, {"signature": "forged"}, "messages.1.content.0: Invalid `signature`"),
        (3, MARK, "cache_control: Extra inputs"),
        (3, {"text": None}, "text: Extra inputs"),
    ],
)
def test_a_thinking_block_must_come_back_as_it_was(claude, message, change, error):
    request = converse(claude)
    block(request, message).update(change)

    with pytest.raises(anthropic.BadRequestError, match=error):
        send(claude, **request)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "claude-opus-5", "thinking": {"type": "adaptive"}},
        {
            "betas": "thinking-binding-controls-2026-08-01",
            "thinking": {
                "type": "adaptive",
                "block_binding": {"prefix_mismatch_behavior": "drop_block"},
            },
        },
    ],
)
def test_older_models_and_the_drop_block_beta_let_the_prefix_change(claude, fields):
    request = converse(claude, **fields)

    assert block(request, 1)["type"] == "thinking"
    assert send(claude, **{**request, "system": "New."})["stop_reason"] == "end_turn"


def test_a_model_that_can_do_without_thinks_only_when_asked(claude):
    assert send(claude, model="claude-haiku-4-5")["content"] == [text("Done.")]


def test_a_conversation_goes_on_with_another_stand_in(claude):
    request, other = converse(claude), Standin()
    other.script(call("lend"))

    assert send(other, **request)["content"][-1]["id"] == "toolu_000003"


def test_scripted_signatures_are_sent_as_given_and_still_bound(claude):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "mine"},
        {"type": "redacted_thinking", "data": "secret"},
        text("Yes."),
    ]
    claude.script(Reply(blocks))
    assert send(claude)["content"] == blocks

    send(claude, messages=[user("Hello."), assistant(*blocks), user("More.")])
    with pytest.raises(anthropic.BadRequestError, match=BOUND):
        send(claude, messages=[user("Goodbye."), assistant(*blocks), user("More.")])
