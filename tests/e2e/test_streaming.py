"""A run's text as it is written, over HTTP and in `Client`."""

import json
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from tests.servers import LiveServer, eventually
from tests.standin import Reply, call, cut_stream, held, say
from toolcrib import Client
from toolcrib.access.caller import LOCAL
from toolcrib.catalog.admit import admit

pytestmark = pytest.mark.usefixtures("words_only", "claude")

LIVE_ONLY = ("text_delta", "settled")


def start(server, **fields):
    body = {"message": "Hello.", "wait_seconds": 0} | fields
    return server.admin.post("/v1/runs", json=body).json()["id"]


def stream(server, run_id, after=None):
    headers = {"Last-Event-ID": after} if after else {}
    with server.admin.sse(f"/v1/runs/{run_id}/events", headers=headers) as source:
        for frame in source:
            event = json.loads(frame.data)
            assert (frame.event, frame.id) == (event["type"], event["cursor"])
            yield event


def until_text(events):
    return next(event for event in events if event["type"] == "text_delta")


def texts(events):
    kinds = ("text_delta", "text_discard")
    return [event.get("text") for event in events if event["type"] in kinds]


def test_text_arrives_before_the_reply_ends_and_resumes_after_a_drop(server, claude):
    go_on = threading.Event()
    claude.script(held(go_on, say("Grüße 🙂, all\nof you.")))
    run_id = start(server)
    first = until_text(stream(server, run_id))
    assert first["text"] == "Grüße 🙂, a"

    resumed = stream(server, run_id, first["cursor"])
    go_on.set()
    rest = list(resumed)
    assert texts(rest) == ["ll\nof you."]
    assert (rest[-1]["type"], rest[-1]["text"]) == ("settled", "completed")
    journaled = server.admin.get(f"/v1/runs/{run_id}/events").json()["events"]
    assert [each["type"] for each in journaled] == [
        each["type"] for each in stream(server, run_id) if each["type"] not in LIVE_ONLY
    ]


def test_a_stream_resumes_after_any_event(server, claude, echo):
    server.admin.post("/v1/tools", json={"tools": [echo.tool("look", read_only=True)]})
    claude.script(call("look", text="Let me look."), say("Found."))
    run_id = start(server, wait_seconds=25)
    events = list(stream(server, run_id))
    assert texts(events) == ["Let me look.", "Found."]
    for number, event in enumerate(events[:-1], 1):
        assert list(stream(server, run_id, event["cursor"]))[:-1] == events[number:-1]


def test_a_reply_that_is_tried_again_is_discarded_even_by_a_reader_who_was_away(server, claude):
    go_on = threading.Event()
    claude.script(held(go_on, cut_stream(say("Wrong turn"))), say("Right."))
    run_id = start(server, thread_id="chat")
    live = stream(server, run_id)
    first = until_text(live)
    # Another run's page comes between the draft and its outcome.
    server.admin.post(f"/v1/runs/{start(server, thread_id='chat')}/cancel")
    go_on.set()
    for events in (live, stream(server, run_id, first["cursor"])):
        told = texts(events)
        assert "".join(told[told.index(None) + 1 :]) == "Right."
    assert texts(stream(server, run_id)) == ["Right."]
    assert "Wrong" not in server.admin.get(f"/v1/runs/{run_id}/events").text


def test_the_deltas_of_several_blocks_add_up_to_the_answer(server, claude):
    go_on = threading.Event()
    blocks = [{"type": "text", "text": text} for text in ("  ", "    One.", " ", "Two.")]
    claude.script(held(go_on, Reply(blocks), deltas=6))
    live = stream(server, start(server))
    text = until_text(live)["text"]
    go_on.set()
    assert text + "".join(texts(live)) == "    One.\n\nTwo."


def test_a_reader_in_another_process_gets_the_draft_from_the_store(make_app, claude):
    worker, reader = make_app(), make_app()
    worker.shares_drafts = reader.shares_drafts = True
    go_on = threading.Event()
    claude.script(held(go_on, say("Early late.")))
    with LiveServer(worker) as server:
        run_id = start(server, thread_id="chat")
        deltas = (each.text for each in reader.follow(LOCAL, run_id) if each.type == "text_delta")
        assert next(deltas) == "Early"
        go_on.set()
        assert "".join(deltas) == " late."
        eventually(lambda: server.admin.delete("/v1/threads/chat").is_success)
    assert reader.journal.feed.shared_draft(run_id) is None


def test_a_stream_needs_the_right_to_the_run_and_a_real_cursor(server, claude):
    claude.script(say("Hi."))
    path = f"/v1/runs/{start(server, wait_seconds=25)}/events"
    accept = {"Accept": "text/event-stream"}
    assert server.http().get(path, headers=accept).status_code == 401
    assert server.http(server.key("other")).get(path, headers=accept).status_code == 404
    assert server.admin.get(path, headers=accept | {"Last-Event-ID": "x"}).status_code == 422


@pytest.mark.parametrize("way", ["local", "remote", "buffered"])
def test_the_client_streams_through_an_approval(server, claude, echo, way):
    server.app.buffers_replies = way == "buffered"  # Every stream then ends after its first events.
    go_on, heard = threading.Event(), []
    claude.script(call("refund", text="One moment."), held(go_on, say("It is done.")))

    def hear(event):
        heard.append(event)
        if event.text == "It is":
            go_on.set()

    with Client() if way == "local" else Client(server.url, server.admin_key) as client:
        client.add(echo.tool("refund"))
        run = client.ask("Refund it.", on_event=hear, stream=True, approve=lambda call: True)
        steps = [event.type for event in client.events(run.id)]
    assert go_on.is_set()
    assert run.text == "It is done."
    assert "".join(e.text for e in heard if e.type == "text_delta") == "One moment.It is done."
    assert [event.type for event in heard if event.type != "text_delta"] == steps


def test_ask_writes_to_a_terminal_as_claude_does_and_only_once(claude, app, echo):
    app.catalog.put([admit(echo.tool("refund"))])
    go_on = threading.Event()
    claude.script(call("refund", text="One moment."), held(go_on, say("Early late.")))
    screen, terminal = pty.openpty()
    os.write(screen, b"y\n")
    command = [sys.executable, "-m", "toolcrib", "ask", "Refund it."]
    shown = b""
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=subprocess.DEVNULL):
        os.close(terminal)
        with suppress(OSError):  # That is how Linux ends a terminal's output.
            while more := os.read(screen, 1000):
                shown += more
                if shown.endswith(b"Early"):
                    go_on.set()
    os.close(screen)
    assert go_on.is_set()
    assert shown.split() == [b"y", b"One", b"moment.", b"Early", b"late."]
