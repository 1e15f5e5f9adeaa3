"""The tasks, each with its right outcome, a script, and a solution by direct calls.

All are model-written. A solution uses only the message, the tools' definitions and its results.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from textwrap import dedent

from tests.benchmarks.tasks.moves import counts, one, parsed, scan, use
from tests.benchmarks.tasks.outcomes import ISSUES, OPEN
from tests.gitea import LABELS, MEMBERS, MILESTONES

LOOK_UP, CHAIN, SUM, BULK = "Look-ups", "Chains of writes", "Sums over pages", "Bulk changes"
TODAY = datetime.now(UTC).date()
ESTIMATES = 'Each body ends with a line such as "Estimate: 5h".'

# What a model would search for, before it has seen any tool's name.
QUERIES = {
    "issueListIssues": "list issues in a repository",
    "issueGetIssue": "get an issue",
    "issueEditIssue": "edit an issue",
    "issueCreateIssue": "create an issue",
    "issueAddLabel": "add a label to an issue",
    "issueCreateComment": "add a comment to an issue",
    "issueGetComments": "list comments on an issue",
    "issueListLabels": "list a repository's labels",
    "issueCreateLabel": "create a label in a repository",
    "issueGetMilestonesList": "list a repository's milestones",
    "issueCreateMilestone": "create a milestone",
    "repoListCollaborators": "list a repository's collaborators",
}

_START = """\
import asyncio, json, re
def api(operation, **arguments):
    return call("gitea__" + operation, {"owner": "acme", "repo": "shop", **arguments})
"""
_HELPERS = {
    "issues(": """\
async def issues(**filters):
    found, page = [], 1
    while batch := await api("issueListIssues", page=page, limit=50, **filters):
        found += batch
        page += 1
    return found
""",
    "hours(": """\
def hours(issue):
    return int(re.search(r"Estimate: (\\d+)h", issue["body"]).group(1))
""",
}


@dataclass(frozen=True)
class Task:
    kind: str
    message: str
    direct: Callable
    script: str
    answer: object = "done"
    changes: dict = field(default_factory=dict)

    @property
    def is_small(self):
        return self.kind in (LOOK_UP, CHAIN)

    @property
    def code(self):
        """The whole script, which leaves its result in `answer`."""
        helpers = [code for name, code in _HELPERS.items() if name in self.script]
        end = "" if "answer =" in self.script else '\nanswer = "done"'
        return "".join([_START, *helpers, dedent(self.script).strip(), end])

    @property
    def operations(self):
        return list(dict.fromkeys(re.findall(r'api\("(\w+)"', self.code)))


TASKS = {}


def task(kind, message, script, **outcome):
    def add(direct):
        TASKS[direct.__name__] = Task(kind, message, direct, script, **outcome)

    return add


def having(label):
    return [issue for issue in OPEN if label in issue.labels]


def overdue(issues):
    return sorted(issue.number for issue in issues if issue.due and issue.due < TODAY)


def edit_all(issues, **fields):
    yield [use("issueEditIssue", index=issue["number"], **fields) for issue in issues]
    return "done"


@task(
    LOOK_UP,
    "What is the title of issue 42 in acme/shop?",
    'answer = (await api("issueGetIssue", index=42))["title"]',
    answer=ISSUES[41].title,
)
def title():
    return (yield from one("issueGetIssue", index=42))["title"]


@task(
    LOOK_UP,
    "What does the last comment on issue 57 in acme/shop say?",
    'answer = (await api("issueGetComments", index=57))[-1]["body"]',
    answer=ISSUES[56].comments[-1],
)
def last_comment():
    return (yield from one("issueGetComments", index=57))[-1]["body"]


@task(
    LOOK_UP,
    "Which labels does the repository acme/shop have?",
    'answer = sorted([label["name"] for label in await api("issueListLabels")])',
    answer=sorted(LABELS),
)
def labels():
    return sorted(label["name"] for label in (yield from one("issueListLabels")))


@task(
    LOOK_UP,
    "Who are the collaborators of acme/shop?",
    'answer = sorted([user["login"] for user in await api("repoListCollaborators")])',
    answer=list(MEMBERS),
)
def collaborators():
    return sorted(user["login"] for user in (yield from one("repoListCollaborators")))


@task(
    LOOK_UP,
    "How many open issues does each milestone of acme/shop have?",
    'answer = {m["title"]: m["open_issues"] for m in await api("issueGetMilestonesList")}',
    answer=Counter(issue.milestone for issue in OPEN if issue.milestone),
)
def milestones():
    return {m["title"]: m["open_issues"] for m in (yield from one("issueGetMilestonesList"))}


def newest(count):
    def direct():
        return [issue["title"] for issue in (yield from one("issueListIssues", limit=count))]

    return Task(
        LOOK_UP,
        f"List the titles of the {count} newest open issues in acme/shop.",
        direct,
        f'answer = [issue["title"] for issue in await api("issueListIssues", limit={count})]',
        answer=[issue.title for issue in reversed(OPEN[-count:])],
    )


TASKS["newest_ten"] = newest(10)
TASKS["newest_fifteen"] = newest(15)


@task(
    CHAIN,
    'In acme/shop, comment "Fixed in v1.1." on issue 30 and close it.',
    """
    await api("issueCreateComment", index=30, body="Fixed in v1.1.")
    await api("issueEditIssue", index=30, state="closed")
    """,
    changes={30: {"comments": 1, "is_open": False}},
)
def comment_and_close():
    yield [
        use("issueCreateComment", index=30, body="Fixed in v1.1."),
        use("issueEditIssue", index=30, state="closed"),
    ]
    return "done"


@task(
    CHAIN,
    'Open an issue "Refunds fail" in acme/shop, labelled bug and assigned to member2.',
    """
    ids = [label["id"] for label in await api("issueListLabels") if label["name"] == "bug"]
    made = await api("issueCreateIssue", title="Refunds fail", labels=ids, assignees=["member2"])
    answer = made["number"]
    """,
    answer=301,
    changes={301: {"title": "Refunds fail", "labels": {"bug"}, "assignees": ["member2"]}},
)
def open_issue():
    ids = [label["id"] for label in (yield from one("issueListLabels")) if label["name"] == "bug"]
    made = yield from one(
        "issueCreateIssue", title="Refunds fail", labels=ids, assignees=["member2"]
    )
    return made["number"]


@task(
    CHAIN,
    "Create a milestone v3.0 in acme/shop and move issue 45 to it.",
    """
    made = await api("issueCreateMilestone", title="v3.0")
    await api("issueEditIssue", index=45, milestone=made["id"])
    """,
    changes={45: {"milestone": "v3.0"}},
)
def new_milestone():
    made = yield from one("issueCreateMilestone", title="v3.0")
    return (yield from edit_all([{"number": 45}], milestone=made["id"]))


@task(
    CHAIN,
    "Create a red label security in acme/shop and put it on issue 60.",
    """
    made = await api("issueCreateLabel", name="security", color="#ff0000")
    await api("issueAddLabel", index=60, labels=[made["id"]])
    """,
    changes={60: {"labels": {*ISSUES[59].labels, "security"}}},
)
def new_label():
    made = yield from one("issueCreateLabel", name="security", color="#ff0000")
    yield [use("issueAddLabel", index=60, labels=[made["id"]])]
    return "done"


@task(
    CHAIN,
    'Open a follow-up to issue 75 in acme/shop, titled "Follow-up: " and its title, and give '
    "the new number in a comment on 75.",
    """
    old = await api("issueGetIssue", index=75)
    made = await api("issueCreateIssue", title="Follow-up: " + old["title"])
    await api("issueCreateComment", index=75, body=f"See #{made['number']}.")
    """,
    changes={75: {"comments": 1}, 301: {"title": f"Follow-up: {ISSUES[74].title}"}},
)
def follow_up():
    old = yield from one("issueGetIssue", index=75)
    made = yield from one("issueCreateIssue", title=f"Follow-up: {old['title']}")
    yield [use("issueCreateComment", index=75, body=f"See #{made['number']}.")]
    return "done"


@task(
    SUM,
    f"Add up the estimates of all open issues in acme/shop. {ESTIMATES}",
    'answer = sum([hours(issue) for issue in await issues(state="open")])',
    answer=sum(issue.hours for issue in OPEN),
)
def total_estimate():
    return sum(issue["hours"] for issue in (yield from scan(["hours"], state="open")))


@task(
    SUM,
    f"How many hours are estimated for the open bugs in acme/shop? {ESTIMATES}",
    'answer = sum([hours(issue) for issue in await issues(state="open", labels="bug")])',
    answer=sum(issue.hours for issue in having("bug")),
)
def bug_estimate():
    return sum(bug["hours"] for bug in (yield from scan(["hours"], state="open", labels="bug")))


@task(
    SUM,
    "Count all issues in acme/shop, open or closed, by the first word of their title.",
    """
    answer = {}
    for issue in await issues(state="all"):
        word = issue["title"].split()[0]
        answer[word] = answer.get(word, 0) + 1
    """,
    answer=Counter(issue.title.split()[0] for issue in ISSUES),
)
def by_area():
    return Counter(issue["title"].split()[0] for issue in (yield from scan(["title"], state="all")))


@task(
    SUM,
    "Which open issues in acme/shop are overdue?",
    f"""
    dated = [issue for issue in await issues(state="open") if issue["due_date"]]
    answer = sorted([issue["number"] for issue in dated if issue["due_date"] < "{TODAY}"])
    """,
    answer=overdue(OPEN),
)
def overdue_issues():
    issues = yield from scan(["number", "due"], state="open")
    return sorted(each["number"] for each in issues if "due" in each and each["due"] < str(TODAY))


@task(
    SUM,
    "How many open issues in acme/shop are assigned to each of member1 to member4?",
    f"answer = {{name: len(await issues(state='open', assigned_by=name)) for name in {MEMBERS}}}",
    answer=Counter(issue.assignee for issue in OPEN if issue.assignee),
)
def workload():
    totals = yield from counts(*({"state": "open", "assigned_by": name} for name in MEMBERS))
    return dict(zip(MEMBERS, totals, strict=True))


_LARGEST = sorted(OPEN, key=lambda issue: (-issue.hours, issue.number))[:20]


@task(
    BULK,
    "Go through all issues in acme/shop, open or closed, and total their estimates. Close the 20 "
    f"open ones with the largest estimates, lower numbers first in a tie. {ESTIMATES}",
    """
    every = await issues(state="all")
    still_open = [issue for issue in every if issue["state"] == "open"]
    largest = sorted(still_open, key=lambda issue: (-hours(issue), issue["number"]))[:20]
    closing = [api("issueEditIssue", index=i["number"], state="closed") for i in largest]
    await asyncio.gather(*closing)
    answer = sum([hours(issue) for issue in every])
    """,
    answer=sum(issue.hours for issue in ISSUES),
    changes={issue.number: {"is_open": False} for issue in _LARGEST},
)
def page_and_close():
    closed = yield from scan(["hours"], state="closed")
    still_open = yield from scan(["number", "hours"], state="open")
    largest = sorted(still_open, key=lambda issue: (-issue["hours"], issue["number"]))[:20]
    yield from edit_all(largest, state="closed")
    return sum(issue["hours"] for issue in closed + still_open)


@task(
    BULK,
    "Close every open issue in acme/shop that has the label stale.",
    """
    stale = await issues(state="open", labels="stale")
    await asyncio.gather(*[api("issueEditIssue", index=i["number"], state="closed") for i in stale])
    """,
    changes={issue.number: {"is_open": False} for issue in having("stale")},
)
def close_stale():
    stale = yield from scan(["number"], state="open", labels="stale")
    return (yield from edit_all(stale, state="closed"))


@task(
    BULK,
    "Assign all open bugs in acme/shop that have no assignee to member3.",
    """
    free = [i["number"] for i in await issues(state="open", labels="bug") if not i["assignee"]]
    await asyncio.gather(*[api("issueEditIssue", index=n, assignees=["member3"]) for n in free])
    """,
    changes={bug.number: {"assignees": ["member3"]} for bug in having("bug") if not bug.assignee},
)
def assign_bugs():
    bugs = yield from scan(["number", "unassigned"], state="open", labels="bug")
    return (yield from edit_all([b for b in bugs if "unassigned" in b], assignees=["member3"]))


@task(
    BULK,
    "Add the label urgent to every overdue open issue in acme/shop.",
    f"""
    dated = [issue for issue in await issues(state="open") if issue["due_date"]]
    late = [issue["number"] for issue in dated if issue["due_date"] < "{TODAY}"]
    await asyncio.gather(*[api("issueAddLabel", index=n, labels=["urgent"]) for n in late])
    """,
    changes={
        number: {"labels": {*ISSUES[number - 1].labels, "urgent"}}
        for number in overdue(OPEN)
        if "urgent" not in ISSUES[number - 1].labels
    },
)
def label_overdue():
    late = yield from TASKS["overdue_issues"].direct()
    yield [use("issueAddLabel", index=number, labels=["urgent"]) for number in late]
    return "done"


@task(
    BULK,
    f"In acme/shop, move the open issues of milestone v1.0 that are estimated at over 12 hours to "
    f"v2.0. {ESTIMATES}",
    """
    [later] = await api("issueGetMilestonesList", name="v2.0")
    big = [i["number"] for i in await issues(state="open", milestones="v1.0") if hours(i) > 12]
    await asyncio.gather(*[api("issueEditIssue", index=n, milestone=later["id"]) for n in big])
    """,
    changes={
        issue.number: {"milestone": MILESTONES[2]}
        for issue in OPEN
        if issue.milestone == MILESTONES[0] and issue.hours > 12
    },
)
def postpone():
    # The milestone is looked up in the same reply as the first page.
    reading = scan(["number", "hours"], state="open", milestones="v1.0")
    found, *texts = yield [use("issueGetMilestonesList", name="v2.0"), *next(reading)]
    try:
        while True:
            texts = yield reading.send(texts)
    except StopIteration as read:
        big = [issue for issue in read.value if issue["hours"] > 12]
    return (yield from edit_all(big, milestone=parsed(found)[0]["id"]))
