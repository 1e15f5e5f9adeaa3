"""What a task has changed in Gitea, read through its API and set against what was seeded."""

import itertools
import time
from contextlib import contextmanager
from datetime import UTC, datetime

from tests.gitea import PROJECT, Gitea, install, planned_issues

ISSUES = planned_issues()
OPEN = [issue for issue in ISSUES if issue.is_open]


class Project:
    """A seeded Gitea, which can be put back as it was."""

    def __init__(self, gitea):
        self.gitea = gitea
        time.sleep(1)  # Gitea's times are whole seconds.
        self._since = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        gitea.save()

    def take_changes(self):
        """Return the changed fields of each issue by its number, and undo all changes."""
        changes = {}
        for page in itertools.count(1):
            query = {"state": "all", "since": self._since, "limit": 50, "page": page}
            issues = self.gitea.api("GET", f"{PROJECT}/issues", **query)
            for issue in issues:
                before = _as_planned(issue["number"])
                fields = {k: v for k, v in _fields(issue).items() if v != before[k]}
                if fields:
                    changes[issue["number"]] = fields
            if len(issues) < 50:
                break
        self.gitea.restore()
        return changes


@contextmanager
def seeded():
    with Gitea(install()) as gitea:
        gitea.seed()
        yield Project(gitea)


def _fields(issue):
    return {
        "title": issue["title"],
        "is_open": issue["state"] == "open",
        "assignees": [user["login"] for user in issue["assignees"] or []],
        "labels": {label["name"] for label in issue["labels"]},
        "milestone": issue["milestone"] and issue["milestone"]["title"],
        "comments": issue["comments"],
    }


def _as_planned(number):
    if number > len(ISSUES):
        blank = {"title": None, "milestone": None, "assignees": [], "labels": set()}
        return blank | {"is_open": True, "comments": 0}
    issue = ISSUES[number - 1]
    return {
        "title": issue.title,
        "is_open": issue.is_open,
        "assignees": [issue.assignee] if issue.assignee else [],
        "labels": set(issue.labels),
        "milestone": issue.milestone,
        "comments": len(issue.comments),
    }
