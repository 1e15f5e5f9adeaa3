"""`user_oauth` and `shared_oauth`, against `oidc-provider` and a server on the MCP SDK."""

import json
import os
import socket
import subprocess
import sys
import time

import httpx2
import jwt
import pytest

from tests.people.helpers import Protected, consent, ended, way_back
from tests.standin import call, say
from toolcrib.access.caller import LOCAL
from toolcrib.client.connection import Local
from toolcrib.client.importing import Import
from toolcrib.operations.connections import Confirmation, confirm_connection

HOUR = 3600
# Ten calls at once, from a process whose clock says that the token has expired.
REFRESHER = f"""
import sys, time
from concurrent.futures import ThreadPoolExecutor
import toolcrib.targets.connections.oauth, toolcrib.targets.mcp.clients
from toolcrib.bootstrap import LocalApp
from toolcrib.settings import Settings
from toolcrib.targets.result import CallContext

app = LocalApp(Settings(), lambda: time.time() + {HOUR})
tool, targets = app.catalog.current(["notes__whoami"])["notes__whoami"], app.targets
context = CallContext("key", "ann", sys.argv[1])
print("ready", flush=True)
input()
with ThreadPoolExecutor(10) as pool:
    for result in pool.map(lambda _: targets.call(tool, {{}}, context), range(10)):
        print(result.content)
app.close()
"""


@pytest.fixture(scope="module")
def notes(oidc):
    with Protected(oidc) as server:
        yield server


@pytest.fixture
def ahead():
    return {"s": 0}


@pytest.fixture
def app(words_only, claude, make_app, ahead):
    return make_app(clock=lambda: time.time() + ahead["s"], prefetch=False)


@pytest.fixture
def bot(server):
    http = server.http(server.key("bot"))
    http.get("/health")
    return http


@pytest.fixture
def import_notes(app, bot, oidc, notes):
    def sign_in(source, link):
        confirm_connection(app, LOCAL, Confirmation(code=consent(oidc, link, "operator")))

    def run(**stated):
        report = Import(Local(app), "notes", stated, False, False, sign_in=sign_in).run(notes.url)
        assert report.added == ["notes__whoami"]

    return run


def whoami(bot, user):
    return bot.post("/v1/tools/notes__whoami/call", json={"user": user}).json()


def link_for(bot, user):
    return bot.post("/v1/connections/notes/link", json={"user": user}).json()["url"]


def confirm(bot, code, user):
    return bot.post("/v1/connections", json={"code": code, "user": user})


def connect(bot, oidc, user):
    confirm(bot, consent(oidc, link_for(bot, user), user), user).raise_for_status()


def test_a_run_waits_for_its_users_sign_in_and_goes_on_by_itself(
    import_notes, bot, oidc, claude, home
):
    import_notes()
    claude.script(call("notes__whoami"), lambda request: say(request.result_text))

    run = bot.post("/v1/runs", json={"message": "Who am I?", "user": "ann"}).json()
    (pending,) = run["pending"]
    assert (run["status"], pending["kind"], pending["source"]) == ("waiting", "sign_in", "notes")
    confirm(bot, consent(oidc, pending["url"], "ann"), "ann").raise_for_status()

    assert ended(bot, run["id"])["text"] == "ann with [redacted]"
    assert "as the person who is speaking" in json.dumps(claude.requests[0].body)
    assert "names no `user`" in whoami(bot, None)["content"]
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    for kind in ("access_token", "refresh_token"):
        assert oidc.grants[-1][kind].encode() not in stored


def test_a_link_that_someone_else_completes_connects_nobody(import_notes, server, bot, oidc):
    import_notes()
    link, other_bot = link_for(bot, "ann"), server.http(server.key("other"))

    for http, user in ((bot, "bob"), (bot, None), (other_bot, "ann"), (server.admin, "ann")):
        code = consent(oidc, link, "bob")
        assert "someone else's link" in confirm(http, code, user).text
        assert confirm(bot, code, "ann").status_code == 422
    consent(oidc, link, "bob")

    listed = server.admin.get("/v1/connections").json()["connections"]
    assert [each["owner"] for each in listed] == ["@source"]
    assert "waits for its user to sign in" in whoami(bot, "ann")["content"]


def test_a_wrong_answer_of_the_provider_is_refused(import_notes, bot, oidc, ahead):
    import_notes()
    link = link_for(bot, "ann")
    changes = {
        "unknown": lambda url: url.copy_set_param("state", "wrong"),
        "iss is not": lambda url: url.copy_set_param("iss", "https://other.example"),
        "no iss": lambda url: url.copy_remove_param("iss"),
        "path must be": lambda url: url.copy_with(path="/connect/back/other"),
    }
    for cause, change in changes.items():
        page = httpx2.get(change(httpx2.URL(way_back(oidc, link, "ann"))))
        assert (page.status_code, cause in page.text) == (422, True)

    back = way_back(oidc, link, "ann")
    assert [httpx2.get(back).status_code for _ in range(2)] == [200, 422]
    code = consent(oidc, link, "ann")
    ahead["s"] = 601
    assert "expired" in confirm(bot, code, "ann").text


def test_twenty_refreshes_at_once_from_two_processes_leave_the_grant_alive(
    import_notes, app, bot, oidc, ahead
):
    import_notes()
    connect(bot, oidc, "ann")
    before = len(oidc.grants)
    command = [sys.executable, "-c", REFRESHER, app.keys.ids_of("bot")[0]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert one.stdout.readline() == two.stdout.readline() == "ready\n"
        for process in (one, two):
            print(file=process.stdin, flush=True)
        answers = one.stdout.readlines() + two.stdout.readlines()

    assert answers == ["ann with [redacted]\n"] * 20
    ahead["s"] = 2 * HOUR
    assert whoami(bot, "ann")["content"] == "ann with [redacted]"
    grants = [(grant["type"], grant.get("error")) for grant in oidc.grants[before:]]
    assert grants == [("refresh_token", None)] * 2


def test_a_refused_token_is_refreshed_and_an_ended_grant_asks_for_a_sign_in(
    import_notes, bot, oidc, notes, ahead
):
    import_notes()
    connect(bot, oidc, "ann")
    notes.revoked.add(oidc.grants[-1]["access_token"])
    assert whoami(bot, "ann")["content"] == "ann with [redacted]"

    grant = oidc.grants[-1]
    client = jwt.decode(grant["access_token"], options={"verify_signature": False})["client_id"]
    form = {"token": grant["refresh_token"], "client_id": client}
    httpx2.post(f"{oidc.issuer}/token/revocation", data=form).raise_for_status()
    ahead["s"] = HOUR

    assert "waits for its user to sign in" in whoami(bot, "ann")["content"]


def test_one_sign_in_serves_everyone_only_if_the_admin_says_so(import_notes, server, bot):
    import_notes(auth={"type": "shared_oauth"})
    assert {whoami(bot, user)["content"] for user in ("ann", None)} == {"operator with [redacted]"}

    assert bot.delete("/v1/connections/notes?owner=@source").status_code == 403
    server.admin.delete("/v1/connections/notes?owner=@source").raise_for_status()

    assert "not signed in" in whoami(bot, "ann")["content"]


def test_import_has_the_admin_sign_in_with_no_server_running(words_only, oidc, notes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = os.environ | {"TOOLCRIB_PUBLIC_URL": f"http://127.0.0.1:{free.getsockname()[1]}"}
    command = [sys.executable, "-m", "toolcrib", "import", notes.url, "--source", "notes"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    with subprocess.Popen(command, env=env, text=True, **pipes) as cli:
        link = next(line for line in cli.stderr if "Sign in to notes at" in line).split()[-1]
        output, notices = cli.communicate(f"{consent(oidc, link, 'operator')}\n")

    assert "+ notes__whoami" in output, notices
    assert "only lists the tools" in notices
