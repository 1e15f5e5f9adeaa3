"""A real Gitea from conda-forge, on loopback.

    with Gitea(install()) as gitea:
        gitea.seed(issues=30)
        gitea.api("GET", "/user", user="member1")

Tests get one, with accounts and no issues, from the `gitea` fixture. It is installed once, into
GITEA_DIR, or else beside the programs of the emulated AWS stack.
"""

import fcntl
import os
import random
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import httpx2

PACKAGE = "gitea=1.25.5"
ADMIN = "operator"
MEMBERS = ("member1", "member2", "member3", "member4")
PASSWORD = "only-for-tests"
OWNER, REPO = "acme", "shop"
PROJECT = f"/repos/{OWNER}/{REPO}"
LABELS = ("bug", "feature", "docs", "urgent", "stale")
MILESTONES = ("v1.0", "v1.1", "v2.0")

_IS_ROOT = os.geteuid() == 0
_START_S = 120
_AREAS = ("Checkout", "Search", "Login", "Invoices", "Shipping", "Cart", "Reports", "Emails")
_TOPICS = ("is slow", "times out", "needs a filter", "shows old data", "lacks a help page")
_CONFIG = """\
WORK_PATH = {folder}
RUN_USER = {account}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class NoGitea(Exception):
    """Gitea is not installed, and cannot be."""


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    author: str
    assignee: str | None
    labels: tuple
    milestone: str | None
    hours: int
    due: date | None
    is_open: bool
    comments: tuple


def planned_issues(count=300):
    """Return the issues that `seed` makes. They never vary, but that due dates follow today."""
    rng, today = random.Random(1), datetime.now(UTC).date()
    issues = []
    for number in range(1, count + 1):
        labels = [rng.choice(LABELS[:3])]
        if rng.random() < 0.1:
            labels.append("urgent")
        is_stale = number % 15 == 0
        if is_stale:
            labels.append("stale")
        due = today + timedelta(days=rng.choice([-30, -10, 10, 30]))
        issue = Issue(
            number=number,
            title=f"{rng.choice(_AREAS)} {rng.choice(_TOPICS)}",
            author=rng.choice(MEMBERS),
            assignee=rng.choice([*MEMBERS, None]),
            labels=tuple(labels),
            milestone=rng.choice([*MILESTONES, None]),
            hours=rng.randint(1, 16),
            due=due if rng.random() < 0.3 else None,
            is_open=is_stale or rng.random() < 0.8,
            comments=("I can reproduce this.", "A fix is in review.") if number % 25 == 7 else (),
        )
        issues.append(issue)
    return issues


def install():
    """Return the folder that has `bin/gitea`, installing it first if need be."""
    # Gitea will not run as root, and another user may not be able to reach root's checkout.
    own_stack = Path(__file__).parents[1] / ".tools/stack"
    stack = os.environ.get("STACK_DIR") or ("/var/tmp/toolcrib-stack" if _IS_ROOT else own_stack)
    prefix = Path(os.environ.get("GITEA_DIR") or Path(stack, "gitea")).absolute()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / "bin/gitea").exists():
            return prefix
        if not shutil.which("micromamba"):
            raise NoGitea("Gitea is installed with micromamba. See https://mamba.readthedocs.io.")
        command = ["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", PACKAGE]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise NoGitea(f"micromamba could not install {PACKAGE}: {done.stderr}")
    return prefix


class Gitea:
    """A server with an admin, whose token is `token`, and the accounts in MEMBERS."""

    def __init__(self, prefix):
        self._prefix = prefix

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gitea-")))
            self._configure()
            self._command("migrate")
            account = ["--username", ADMIN, "--password", PASSWORD, "--email", _email(ADMIN)]
            self._command("admin", "user", "create", "--admin", *account)
            self.token = self.token_for(ADMIN)
            self._http = stack.enter_context(
                httpx2.Client(
                    base_url=f"{self.url}/api/v1",
                    headers={"Authorization": f"Bearer {self.token}"},
                    timeout=60,
                    trust_env=False,
                )
            )
            log = stack.enter_context((self._folder / "web.log").open("w"))
            server = stack.enter_context(self._spawn("web", stdout=log, stderr=log))
            stack.callback(server.kill)
            self._wait_for(server)
            for name in MEMBERS:
                account = {"username": name, "email": _email(name), "password": PASSWORD}
                self.api("POST", "/admin/users", account | {"must_change_password": False})
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def api(self, method, path, body=None, user=None, **query):
        """Call the API as the admin, or as `user`, and return the reply's JSON."""
        headers = {"Sudo": user} if user else {}
        reply = self._http.request(method, path, json=body, params=query, headers=headers)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def token_for(self, user):
        """Return a new token with all of that user's rights."""
        options = ["--username", user, "--token-name", os.urandom(8).hex(), "--scopes", "all"]
        return self._command("admin", "user", "generate-access-token", *options, "--raw")

    def seed(self, issues=300):
        """Make the private repository acme/shop, in which every member may write."""
        self.api("POST", "/orgs", {"username": OWNER})
        repository = {"name": REPO, "private": True, "auto_init": True}
        self.api("POST", f"/orgs/{OWNER}/repos", repository)
        for name in MEMBERS:
            self.api("PUT", f"{PROJECT}/collaborators/{name}", {"permission": "write"})
        labels = {
            name: self.api("POST", f"{PROJECT}/labels", {"name": name, "color": "#336699"})["id"]
            for name in LABELS
        }
        milestones = {
            title: self.api("POST", f"{PROJECT}/milestones", {"title": title})["id"]
            for title in MILESTONES
        }
        for issue in planned_issues(issues):
            fields = {
                "title": issue.title,
                "body": f"Reported by a customer.\n\nEstimate: {issue.hours}h",
                "assignees": [issue.assignee] if issue.assignee else [],
                "labels": [labels[name] for name in issue.labels],
                "milestone": milestones.get(issue.milestone),
                "due_date": issue.due and f"{issue.due}T12:00:00Z",
                "closed": not issue.is_open,
            }
            self.api("POST", f"{PROJECT}/issues", fields, user=issue.author)
            for text in issue.comments:
                path = f"{PROJECT}/issues/{issue.number}/comments"
                self.api("POST", path, {"body": text}, user=issue.author)

    def save(self):
        """Remember the database, for `restore`. Git's own data is not part of it."""
        self._copy_database("gitea.db", "saved.db")

    def restore(self):
        self._copy_database("saved.db", "gitea.db")

    def _copy_database(self, source, target):
        with (
            closing(sqlite3.connect(self._folder / source, timeout=30)) as old,
            closing(sqlite3.connect(self._folder / target, timeout=30)) as new,
        ):
            old.backup(new)

    def _configure(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.swagger_url = f"{self.url}/swagger.v1.json"
        self._account = "nobody" if _IS_ROOT else self._folder.owner()
        config = self._folder / "app.ini"
        config.write_text(_CONFIG.format(folder=self._folder, account=self._account, port=port))
        if _IS_ROOT:
            shutil.chown(self._folder, self._account)
            shutil.chown(config, self._account)

    def _spawn(self, *arguments, **streams):
        path = f"{self._prefix / 'bin'}{os.pathsep}{os.defpath}"
        return subprocess.Popen(
            [self._prefix / "bin/gitea", *arguments, "-c", self._folder / "app.ini"],
            cwd=self._folder,
            env={"HOME": str(self._folder), "USER": self._account, "PATH": path},
            user=self._account if _IS_ROOT else None,
            text=True,
            **streams,
        )

    def _command(self, *arguments):
        process = self._spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate()
        assert process.returncode == 0, output + errors
        return output.strip()

    def _wait_for(self, server):
        deadline = time.monotonic() + _START_S
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                return self.api("GET", "/version")
            time.sleep(0.1)
        raise RuntimeError(f"Gitea did not start: {(self._folder / 'web.log').read_text()}")


def _email(name):
    return f"{name}@example.com"
