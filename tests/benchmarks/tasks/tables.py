"""The tables of the tasks section in docs/benchmarks.md."""

import json
import sys

from tests.benchmarks.tasks.moves import use
from tests.benchmarks.tasks.replay import Cost, by_direct_calls, by_script, replay
from tests.benchmarks.tasks.service import serving
from tests.benchmarks.tasks.tasks import TASKS, newest
from tests.gitea import PROJECT
from tests.standin import Standin
from toolcrib.runs.results import MAX_RESULT_BYTES

SMALL = {name: task for name, task in TASKS.items() if task.is_small}
LARGE = {name: task for name, task in TASKS.items() if not task.is_small}
LIST_LENGTHS = (5, 10, 15, 20)


def costs(tasks, solve, service, claude, project):
    found = {}
    for name, task in tasks.items():
        found[name] = replay(task, solve, service, claude, project)
        print(f"{solve.__name__} {name}: {found[name]}", file=sys.stderr)
    return found


def tasks_table(project):
    from tests.benchmarks.tasks.code_mode import by_execute, code_mode

    with Standin() as claude:
        with serving(project.gitea, claude) as service:
            scripts = costs(TASKS, by_script, service, claude, project)
            direct = costs(TASKS, by_direct_calls, service, claude, project)
        with serving(project.gitea, claude, release=True) as service:
            release = costs(SMALL, by_direct_calls, service, claude, project)
        with code_mode(project.gitea, claude) as loop:
            peer = costs(TASKS, by_execute, loop, claude, project)

    def row(label, names):
        ours, without, old, theirs = (
            sum((side[name] for name in names), Cost()) if side.keys() >= set(names) else "–"
            for side in (scripts, direct, release, peer)
        )
        saving = f"{without.input_tokens / ours.input_tokens:.1f}"
        return [label, str(ours), str(without), saving, str(old), str(theirs)]

    kinds = dict.fromkeys(task.kind for task in SMALL.values())
    groups = {kind: [name for name in SMALL if SMALL[name].kind == kind] for kind in kinds}
    return [
        ["Tasks", "With a script", "Without", "Times the tokens", "0.1.0", "FastMCP"],
        *(row(f"{kind} ({len(names)})", names) for kind, names in groups.items()),
        *(row(f"`{name}`", [name]) for name in LARGE),
        row(f"All over many records ({len(LARGE)})", LARGE),
    ]


def by_script_on_stored(task, player):
    """Call the tool, and if its result is only described, pick the titles out with a script."""
    yield from player.load(task.operations)
    [text] = yield [use("issueListIssues", limit=len(task.answer))]
    stored = text[text.index("await stored(") :].partition("`")[0]
    code = f"import json\nprint(json.dumps([issue['title'] for issue in {stored}]))"
    [text] = yield [("run_script", {"code": code})]
    return json.loads(text)


def lists_table(project):
    """Read lists of several lengths, once shown whole and once described."""
    tasks = {count: newest(count) for count in LIST_LENGTHS}
    with Standin() as claude:
        with serving(project.gitea, claude, max_json_bytes=MAX_RESULT_BYTES) as service:
            shown = costs(tasks, by_direct_calls, service, claude, project)
        with serving(project.gitea, claude, max_json_bytes=2000) as service:
            read = costs(tasks, by_direct_calls, service, claude, project)
            picked = costs(tasks, by_script_on_stored, service, claude, project)
    rows = [["Issues", "Bytes", "Shown", "Described, then read", "Described, then a script"]]
    for count in tasks:
        issues = project.gitea.api("GET", f"{PROJECT}/issues", limit=count)
        size_bytes = len(json.dumps(issues, separators=(",", ":")))
        sides = (str(side[count]) for side in (shown, read, picked))
        rows.append([str(count), f"{size_bytes:,}", *sides])
    return rows
