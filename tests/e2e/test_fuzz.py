"""schemathesis, on the API's own description, finds no server error."""

import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.standin import call, say
from toolcrib.catalog.admit import admit

EXAMPLES = 8


@pytest.fixture
def reachable(monkeypatch):
    """Fuzzed tools and sources hold URLs and commands. Only the URLs added here can be reached."""
    urls = []
    resolve, popen = socket.getaddrinfo, subprocess.Popen.__init__

    def check(address):
        if tuple(address[:2]) not in [("127.0.0.1", urlsplit(url).port) for url in urls]:
            raise ConnectionRefusedError("This test reaches only its own servers.")

    def guarded(connect):
        return lambda sock, address: check(address) or connect(sock, address)

    def start(process, command, *args, **options):
        if command[0] != sys.executable:  # Regex search has a process of its own.
            raise PermissionError("This test starts no command.")
        popen(process, command, *args, **options)

    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, guarded(getattr(socket.socket, name)))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: check(a) or resolve(*a, **k))
    monkeypatch.setattr(socket, "gethostbyname", lambda host: check((host, 0)))
    monkeypatch.setattr(subprocess.Popen, "__init__", start)
    return urls


def test_the_guard_refuses_a_server_that_was_not_added(reachable, echo):
    with socket.socket() as sock, pytest.raises(ConnectionRefusedError, match="own servers"):
        sock.connect(echo.server_address)
    with pytest.raises(ConnectionRefusedError, match="own servers"):
        socket.getaddrinfo(*echo.server_address)


# `reachable` comes first, so that it holds until the server and its workers have stopped.
def test_no_request_gets_a_server_error(reachable, words_only, claude, server, echo):
    reachable += [claude.url, server.url, echo.url]
    server.app.catalog.put([admit(echo.tool("known"))])
    server.key("known")
    claude.policy = lambda request: say("Done.")
    claude.script(call("known"))
    run = server.admin.post("/v1/runs", json={"message": "Go.", "thread_id": "known"}).json()
    upload = {"tools": [echo.tool("ping")]}
    server.admin.post("/v1/sources/known/tools", json=upload).raise_for_status()
    # Otherwise it would also spoil the key, and get no further than 401.
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    schema = schemathesis.openapi.from_dict(server.admin.get("/openapi.json").json(), config=config)
    operations = [result.ok() for result in schema.get_all_operations()]
    headers = {"Authorization": f"Bearer {server.admin_key}"}
    errors, succeeded = {}, set()

    def fuzz(operation, mode):
        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(operation.as_strategy(generation_mode=mode), st.booleans())
        def send(case, made_up):
            # An id that is made up gets no further than 404.
            for name in () if made_up else case.path_parameters or ():
                case.path_parameters[name] = run["id"] if name == "id" else "known"
            reply = case.call(base_url=server.url, headers=headers, timeout=60)
            assert reply.status_code != 401 or "/slack/" in case.path
            if reply.status_code >= 500:
                errors[operation.label] = case.path_parameters, case.query, case.body, reply.text
            elif reply.status_code < 300:
                succeeded.add(operation.label)

        send()

    for operation in sorted(operations, key=lambda each: each.method.upper() == "DELETE"):
        fuzz(operation, GenerationMode.POSITIVE)
        if operation.body:
            fuzz(operation, GenerationMode.NEGATIVE)

    assert errors == {}
    assert len(succeeded) > len(operations) / 2
