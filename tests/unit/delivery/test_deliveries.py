import json
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pydantic import ValidationError
from standardwebhooks import Webhook
from typer.testing import CliRunner

from tests.standin import Standin, call, say
from tests.standin.server import Server
from toolcrib import cli
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.admit import admit
from toolcrib.delivery.deliveries import BACKOFF_S, LEASE_S
from toolcrib.delivery.destinations import Address
from toolcrib.errors import Invalid, NotFound
from toolcrib.operations import destinations as operations
from toolcrib.operations.threads import delete_thread
from toolcrib.runs.models import RunRequest
from toolcrib.tables import shards

KEY, OLD_KEY = "whsec_bmV3IGtleSBuZXcga2V5IG5ldyBrZXk=", "whsec_b2xkIGtleSBvbGQga2V5IG9sZCBrZXk="


@pytest.fixture
def hook():
    """A receiver. It gives the replies in `script`, each a status and headers, and then 200."""

    def answer(method, path, headers, body):
        server.requests.append((dict(headers), body))
        server.meanwhile()
        return *(server.script.pop(0) if server.script else (200, {})), b""

    server = Server(answer)
    server.requests, server.script, server.meanwhile = [], [], lambda: None
    yield server
    server.stop()


class World:
    """An app whose clock and queue move only when a test moves them."""

    def __init__(self, local):
        self.now, self.queued, self.events = time.time(), [], []
        cloud = SimpleNamespace(put_event=lambda *event: self.events.append(event))
        backend = replace(local.backend, queue=self, cloud=cloud)
        self.app = App(local.settings, backend, lambda: self.now)

    def send(self, task, delay_s=0):
        self.queued.append((self.now + delay_s, task))

    def end_a_run(self, **fields):
        run = self.app.runs.start(LOCAL, RunRequest(message="Hi", reply_to="hook", **fields))
        return self.app.runs.cancel(LOCAL, run.id)

    def work(self, after_s=0, sweep=False):
        self.now += after_s
        if sweep:
            self.app.sweep()
        while due := next((entry for entry in self.queued if entry[0] <= self.now), None):
            self.queued.remove(due)
            self.app.work(due[1], self.now + 600)

    def unsent(self):
        return operations.list_deliveries(self.app, LOCAL).deliveries


@pytest.fixture
def make_world(make_app, hook, monkeypatch):
    def make(**settings):
        world = World(make_app(**settings))
        address = Address(type="webhook", url=hook.url, secret="hook")
        operations.put_destination(world.app, LOCAL, "hook", address)
        return world

    monkeypatch.setenv("TOOLCRIB_SECRET_HOOK", f"{KEY} {OLD_KEY}")
    return make


@pytest.fixture
def world(make_world):
    return make_world()


def test_a_webhook_gets_the_run_signed_with_each_key_and_nothing_is_left(world, hook):
    run = world.end_a_run(metadata={"note": "Grüße \uffff"})
    world.queued *= 2

    world.work()

    [(headers, body)] = hook.requests
    for key in (KEY, OLD_KEY):
        assert Webhook(key).verify(body, headers) == run.model_dump(mode="json")
    assert world.unsent() == []
    assert world.app.sweep(ahead_s=86_400) == 0


def test_the_sweep_sends_a_delivery_whose_message_was_lost(world, hook):
    world.end_a_run()
    world.queued.clear()

    world.work(after_s=60, sweep=True)

    assert len(hook.requests) == 1


def test_a_worker_that_dies_in_an_attempt_keeps_others_off_only_for_its_lease(
    world, hook, monkeypatch
):
    world.end_a_run()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(world.app.backend.secrets, "get", lambda *_, **__: sys.exit())
        world.work()

    world.work(after_s=LEASE_S - 10, sweep=True)
    assert hook.requests == []
    world.work(after_s=10, sweep=True)
    assert len(hook.requests) == 1


def test_a_failing_delivery_backs_off_under_one_id_and_can_then_be_sent_again(world, hook, caplog):
    hook.script = [(500, {})] * (len(BACKOFF_S) + 1)
    world.end_a_run()
    world.work()
    for attempts, wait_s in enumerate(BACKOFF_S, 1):
        world.work(after_s=wait_s - 4, sweep=True)
        assert len(hook.requests) == attempts
        world.work(after_s=4, sweep=True)

    [failed] = world.unsent()
    assert (failed.status, failed.attempts) == ("failed", 10)
    assert failed.error == "The webhook answered 500."
    assert [r.message for r in caplog.records if r.levelname == "ERROR"] == ["delivery failed"]

    operations.retry_delivery(world.app, LOCAL, failed.id)
    world.work()
    assert [headers["webhook-id"] for headers, _ in hook.requests] == [failed.id] * 11
    assert world.unsent() == []


@pytest.mark.parametrize(
    ("reply", "wait_s"),
    [
        ((410, {}), None),
        ((429, {"retry-after": "200"}), 200),
        ((503, {"retry-after": "9" * 50}), BACKOFF_S[-1]),
        ((503, {"retry-after": "soon"}), BACKOFF_S[0]),
        ((307, {"location": "/elsewhere"}), BACKOFF_S[0]),
    ],
)
def test_the_receivers_reply_decides_when_to_try_again(world, hook, reply, wait_s):
    hook.script = [reply]
    world.end_a_run()

    world.work()

    assert len(hook.requests) == 1
    assert world.unsent()[0].next_attempt_at == (wait_s and world.now + wait_s)


@pytest.mark.parametrize("key", ["", "whsec_", "whsec_a", "ünïcode"])
def test_nothing_is_sent_unsigned_and_a_key_that_is_put_right_is_used(
    world, hook, monkeypatch, key
):
    monkeypatch.setenv("TOOLCRIB_SECRET_HOOK", key)
    world.end_a_run()
    world.work()
    assert hook.requests == []
    assert "secret" in world.unsent()[0].error

    monkeypatch.setenv("TOOLCRIB_SECRET_HOOK", KEY)
    world.work(after_s=BACKOFF_S[0])
    assert len(hook.requests) == 1


def test_a_discarded_delivery_stays_gone_even_if_an_attempt_was_under_way(world, hook):
    hook.script = [(500, {})]
    hook.meanwhile = lambda: operations.discard_delivery(world.app, LOCAL, world.unsent()[0].id)
    world.end_a_run()

    world.work()

    assert world.unsent() == []
    assert world.app.sweep(ahead_s=86_400) == 0


def test_nothing_of_a_deleted_thread_is_kept_or_sent(world, hook):
    world.end_a_run(thread_id="Zanzibar", metadata={"to": "Zanzibar"})
    assert b"Zanzibar" not in world.app.backend.store.scan_across(shards("deliveries"))[0].value

    delete_thread(world.app, LOCAL, "Zanzibar")
    world.work()

    assert hook.requests == world.unsent() == []


def test_a_wait_is_announced_but_never_after_it_is_over(make_world, hook, monkeypatch):
    with Standin() as claude:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", claude.api_key)
        claude.script(call("ask_a_person"), say("Done."))
        world = make_world(event_bus="bus", prefetch=False, learn=False)
        world.app.catalog.put([admit({"name": "ask_a_person", "input_schema": {"type": "object"}})])
        hook.script = [(500, {})]
        run = world.app.runs.start(LOCAL, RunRequest(message="Hi", reply_to="hook"))
        world.work(after_s=LEASE_S, sweep=True)
        world.app.runs.cancel(LOCAL, run.id)
        world.work(after_s=60)

    assert [json.loads(body)["status"] for _, body in hook.requests] == ["waiting", "cancelled"]
    assert [event[:2] for event in world.events] == [
        ("bus", "Run waiting"),
        ("bus", "Run cancelled"),
    ]
    assert set(json.loads(world.events[0][2])) == {"delivery_id", "run_id", "thread_id", "status"}
    assert world.unsent() == []


@pytest.mark.parametrize("name", ["nobody", "@slack", "@events"])
def test_a_run_can_name_only_a_destination_that_an_admin_has_added(world, name):
    with pytest.raises(Invalid, match="no destination"):
        world.app.runs.start(
            Caller(name="bot", role="agent"), RunRequest(message="x", reply_to=name)
        )


def test_a_built_in_destination_cannot_be_replaced(world):
    with pytest.raises(Invalid, match="name"):
        operations.put_destination(
            world.app, LOCAL, "@slack", Address(type="queue", url="https://sqs.example/1/q")
        )


@pytest.mark.parametrize(
    "address",
    [
        {"type": "webhook", "url": "https://example.com"},
        {"type": "webhook", "url": "file:///tmp/x", "secret": "s"},
        {"type": "webhook", "url": "https://me:pw@example.com", "secret": "s"},
        {"type": "webhook", "url": "https://example.com", "secret": KEY},
        {"type": "webhook", "url": "https://example.com", "secret": KEY.rstrip("=")},
        {"type": "queue", "url": "https://sqs.example/1/q", "secret": "s"},
    ],
)
def test_an_address_that_is_unsigned_or_holds_a_credential_is_refused(address):
    with pytest.raises(ValidationError):
        Address(**address)


def test_the_command_line_manages_destinations_and_deliveries(world, hook):
    def run(*arguments):
        return CliRunner().invoke(cli.app, arguments, catch_exceptions=False).stdout

    hook.script = [(410, {})]
    world.end_a_run()
    world.work()
    [failed] = json.loads(run("deliveries", "list", "--json"))["deliveries"]
    assert "answered 410" in run("deliveries", "list")
    run("deliveries", "discard", failed["id"])
    assert world.unsent() == []

    run("destinations", "add", "out", "--queue", "https://sqs.example/1/q")
    run("destinations", "remove", "hook")
    assert run("destinations", "list").split()[4:] == ["out", "queue", "https://sqs.example/1/q"]
    with pytest.raises(NotFound):
        run("destinations", "remove", "hook")
