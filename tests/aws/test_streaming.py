"""The streaming function, which no emulator can run, as a real process beside the stack."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx2
import openai

from tests.aws.stack import ROOT, eventually
from tests.standin import held, say
from toolcrib import Client


def test_the_streaming_function_passes_on_what_the_stacks_worker_writes(stack, claude):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | stack.environment | {"TOOLCRIB_STREAM_PORT": str(port)}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def is_up():
        assert function.poll() is None
        with suppress(httpx2.ConnectError):
            return httpx2.get(f"{url}/health").is_success

    function = subprocess.Popen([ROOT / "functions/stream/run.sh"], env=environment)
    try:
        eventually(is_up)
        # Claude writes each second half only once the reader has had the first.
        go_on, pieces = threading.Event(), []
        claude.script(held(go_on, say("Early late.")))
        run = stack.api("POST", "v1/runs", {"message": "Hello.", "wait_seconds": 0})

        def hear(event):
            if event.type == "text_delta":
                pieces.append(event.text)
                go_on.set()

        with Client(url, stack.key) as client:
            assert client.wait(run["id"], on_event=hear, stream=True).status == "completed"
        assert pieces == ["Early", " late."]

        go_on, pieces = threading.Event(), []
        claude.script(held(go_on, say("Early late.")))
        messages = [{"role": "user", "content": "Hello."}]
        with openai.OpenAI(base_url=f"{url}/v1", api_key=stack.key) as sdk:
            chat = sdk.chat.completions.create(model="default", messages=messages, stream=True)
            for chunk in chat:
                if text := chunk.choices[0].delta.content:
                    pieces.append(text)
                    go_on.set()
        assert pieces == ["Early", " late."]
    finally:
        function.terminate()
        function.wait()

    # On a stack without the function, the gateway serves the same streams, in whole replies.
    pieces = []
    with Client(stack.url, stack.key) as client:
        client.wait(run["id"], on_event=hear, stream=True)
    assert pieces == ["Early late."]
