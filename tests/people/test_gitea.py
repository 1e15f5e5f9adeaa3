"""Two people on a real Gitea, through `Sudo` and through its own OAuth."""

import html
import json
import re

import httpx2
import pytest
from typer.testing import CliRunner

from tests.gitea import PASSWORD
from tests.people.helpers import code_on, ended
from toolcrib import cli

DIARY = {"owner": "member1", "repo": "diary"}


@pytest.fixture(scope="module", autouse=True)
def diary(gitea):
    gitea.api("POST", "/user/repos", {"name": "diary", "private": True}, user="member1")
    gitea.api("POST", "/repos/member1/diary/issues", {"title": "Monday"}, user="member1")


@pytest.fixture
def bot(words_only, server):
    return server.http(server.key("bot"))


def import_forge(gitea, *options):
    arguments = ["import", f"{gitea.url}/swagger.v1.json", "--source", "forge", *options]
    arguments += ["--include", "repoGet", "--include", "issueCreateComment", "--approval", "never"]
    done = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def use(bot, user, tool="repoGet", **arguments):
    body = {"user": user, "input": DIARY | arguments}
    return bot.post(f"/v1/tools/forge__{tool}/call", json=body).json()


def assert_each_acts_as_themselves(bot):
    assert json.loads(use(bot, "member1")["content"])["private"]
    assert use(bot, "member2")["content"].startswith("HTTP 404")
    assert use(bot, "member2", sudo="member1")["is_error"]
    assert "names no `user`" in use(bot, None)["content"]
    comment = use(bot, "member1", "issueCreateComment", index=1, body="Rain.")
    assert json.loads(comment["content"])["user"]["login"] == "member1"


def consent(gitea, link, account):
    def fields(page):
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
        return {name: html.unescape(value) for name, value in hidden}

    with httpx2.Client(base_url=gitea.url, follow_redirects=True, timeout=60) as browser:
        login = {"user_name": account, "password": PASSWORD}
        browser.post("/user/login", data=fields(browser.get("/user/login")) | login)
        grant = fields(browser.get(link)) | {"granted": "true"}
        return code_on(browser.post("/login/oauth/grant", data=grant))


def test_sudo(gitea, bot, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_FORGE", gitea.token)
    import_forge(gitea, "--bearer", "FORGE", "--user-header", "Sudo")

    assert_each_acts_as_themselves(bot)


def test_its_own_oauth(gitea, server, bot, monkeypatch):
    back = [f"{server.url}/connect/back/forge"]
    application = {"name": "toolcrib", "redirect_uris": back, "confidential_client": True}
    client = gitea.api("POST", "/user/applications/oauth2", application)
    monkeypatch.setenv("TOOLCRIB_SECRET_FORGE", client["client_secret"])
    auth = {
        "type": "user_oauth",
        "authorization_url": f"{gitea.url}/login/oauth/authorize",
        "token_url": f"{gitea.url}/login/oauth/access_token",
        "client_id": client["client_id"],
        "secret": "FORGE",
    }
    import_forge(gitea, "--auth", json.dumps(auth))

    for user in ("member1", "member2"):
        run_id = use(bot, user)["run_id"]
        (pending,) = bot.get(f"/v1/runs/{run_id}").json()["pending"]
        code = consent(gitea, pending["url"], user)
        bot.post("/v1/connections", json={"code": code, "user": user}).raise_for_status()
        assert ended(bot, run_id)["result"]["is_error"] == (user == "member2")

    assert_each_acts_as_themselves(bot)
