"""Model-written tasks for the relay. They have no solutions, and nothing was tuned on them."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tests.benchmarks.tasks.outcomes import ISSUES, OPEN


@dataclass(frozen=True)
class HeldOut:
    message: str
    # Words or numbers that the answer must have.
    mentions: tuple = ()
    changes: dict = field(default_factory=dict)

    def is_done(self, answer, changes):
        words = re.findall(r"\w+", answer.replace(",", ""))
        return changes == self.changes and all(str(each) in words for each in self.mentions)


_CLOSED_FEATURES = [issue for issue in ISSUES if not issue.is_open and "feature" in issue.labels]

HELD_OUT = [
    HeldOut(
        "Who opened issue 132 in acme/shop, and how many hours is it estimated at?",
        mentions=(ISSUES[131].author, ISSUES[131].hours),
    ),
    HeldOut(
        "Who has opened the most issues in acme/shop, counting closed ones, and how many?",
        mentions=Counter(issue.author for issue in ISSUES).most_common(1)[0],
    ),
    HeldOut(
        "How many hours were estimated in all for the closed feature issues of acme/shop?",
        mentions=(sum(issue.hours for issue in _CLOSED_FEATURES),),
    ),
    HeldOut(
        "In acme/shop, make a milestone called Hotfix and put all open urgent bugs in it.",
        changes={
            i.number: {"milestone": "Hotfix"} for i in OPEN if {"urgent", "bug"} <= {*i.labels}
        },
    ),
    HeldOut(
        "member4 is leaving. Hand their open Login issues in acme/shop to member1, and leave a "
        "comment on each that says so.",
        changes={
            issue.number: {"assignees": ["member1"], "comments": len(issue.comments) + 1}
            for issue in OPEN
            if issue.assignee == "member4" and issue.title.startswith("Login")
        },
    ),
]
