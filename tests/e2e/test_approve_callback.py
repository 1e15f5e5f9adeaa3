"""Only True approves."""

import asyncio

import pytest

from tests.standin import call
from toolcrib import AsyncClient, Client, errors

NOT_DECISIONS = ["no", (False, "too risky"), 1, None, {"approve": False}]


@pytest.fixture
def client(words_only, echo):
    with Client() as client:
        client.add(echo.tool("drop_table"))
        yield client
    assert echo.received == []


@pytest.mark.parametrize("answer", NOT_DECISIONS)
def test_an_answer_that_is_no_bool_is_an_error(client, answer):
    with pytest.raises(errors.Invalid, match="must return True or False"):
        client.call("drop_table", approve=lambda _: answer)


def test_a_bool_in_place_of_the_function_is_refused_before_anything_begins(client, claude):
    for begin in (client.ask, client.call):
        with pytest.raises(errors.Invalid, match="`approve` must be a function"):
            begin("drop_table", approve=True)
    assert claude.requests == []


def test_the_run_goes_on_waiting(client, claude):
    claude.script(call("drop_table", {}))
    run = client.start("Drop it.")
    with pytest.raises(errors.Invalid, match="not str"):
        client.wait(run.id, approve=lambda _: "no")
    assert client.run(run.id).status == "waiting"


def test_a_coroutine_is_held_to_the_same(client):
    async def refuse(_):
        return "no"

    async def main():
        async with AsyncClient() as crib:
            await crib.call("drop_table", approve=refuse)

    with pytest.raises(errors.Invalid, match="not str"):
        asyncio.run(main())


def test_an_own_loop_is_held_to_the_same(client):
    use = {"type": "tool_use", "id": "toolu_1", "name": "drop_table", "input": {}}
    loop = client.loop(approve=lambda _: "no")
    with pytest.raises(errors.Invalid, match="not str"):
        loop.results([{"role": "assistant", "content": [use]}])
