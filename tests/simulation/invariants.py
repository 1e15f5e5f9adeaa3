"""What must hold when a schedule has come to rest. Each check yields its violations."""

import json
from collections import Counter, defaultdict

from tests.simulation.cast import NEED_APPROVAL, REPEATABLE
from toolcrib.tables import shards

# What outlives a thread.
_LASTING = ("catalog/", "keys", "destinations", "budgets/", "format", "audit", "usage")


def violations(world):
    checks = (
        _runs_end_in_order,
        _calls_are_safe,
        _claude_is_told,
        _delivered,
        _audited,
        _counted,
        _nothing_is_left,
    )
    rejected = [f"the stand-in rejected a request: {why}" for why in world.claude.rejected]
    return [*world.errors, *rejected, *(found for check in checks for found in check(world))]


def _runs_end_in_order(world):
    queues, accepted = defaultdict(list), Counter()
    for entry in world.store.entries:
        run, queue = entry["run"], queues[entry["thread"]]
        if entry["type"] == "accepted":
            queue.append(run)
            accepted[run] += 1
        elif entry["type"] == "ended" and run in queue:
            queue.remove(run)
        elif entry["type"] not in ("result", "spent") and queue[:1] != [run]:
            yield f"{run} took the step {entry['type']} out of its turn"
    yield from (f"{run} never ended" for queue in queues.values() for run in queue)
    yield from (f"{run} was accepted and lost" for run in world.accepted - set(accepted))
    if not world.deleted:  # An idempotency key goes with its thread.
        yield from (f"{run} was accepted twice" for run, times in accepted.items() if times > 1)


def _calls_are_safe(world):
    for n, times in world.done.items():
        tool, _, approved = times[0]
        if len(times) > 1 and tool not in REPEATABLE and not _was_forgotten(world, n):
            yield f"{tool} {n} ran twice"
        if len({key for _, key, _ in times}) > 1:
            yield f"{tool} {n} was repeated with another idempotency key"
        if tool in NEED_APPROVAL and not approved:
            yield f"{tool} {n} ran without approval"
        if n in world.never:
            yield f"{tool} {n} ran, though its reply was cut or refused"


def _was_forgotten(world, n):
    """Whether a direct call was sent again after its thread had been deleted."""
    calls = [e["call"] for e in world.store.entries if e["type"] == "accepted" and e["call"]]
    return bool(world.deleted) and sum(call["input"]["n"] == n for call in calls) > 1


def _claude_is_told(world):
    """Claude hears "done" only of a call that ran, and of one that ran that or "unknown"."""
    numbers, told = {}, {}
    for request in world.claude.requests:
        for message in request.messages if "tools" in request.body else ():
            for block in message["content"]:
                if block["type"] == "tool_use" and "n" in block["input"]:
                    numbers[block["id"]] = block["input"]["n"]
                elif n := numbers.get(block.get("tool_use_id")):
                    told.setdefault(n, block["content"])
                    if told[n] != block["content"]:
                        yield f"Claude was told two things of call {n}"
    for n, text in told.items():
        ran = n in world.done
        if text.startswith(f"done {n} ") != ran and "outcome of this call is unknown" not in text:
            yield f"call {n} {'ran' if ran else 'did not run'}, but Claude was told: {text[:80]}"


def _delivered(world):
    ends = {e["run"]: e["status"] for e in world.store.entries if e["type"] == "ended"}
    for entry in world.store.entries:
        if entry["type"] == "accepted" and entry["request"]["reply_to"]:
            run, thread_id = entry["run"], entry["request"]["thread_id"]
            if thread_id in world.deleted or (thread_id is None and world.deleted):
                continue
            sent = [(id, body["status"]) for id, body in world.delivered if body["id"] == run]
            ids = {id for id, status in sent if status == ends.get(run)}
            if len(ids) != 1:
                yield f"the end of {run} was delivered with {len(ids)} ids"


def _audited(world):
    """Every call that began has one record, and a record says no more than what happened."""
    rows = [
        json.loads(item.value)
        for partition in shards("audit")
        for item in world.store.partitions[partition].values()
    ]
    records = [record for row in rows for record in row]
    begun = {
        (entry["thread"], entry["run"], entry["call_id"])
        for entry in world.store.entries
        if entry["type"] == "started" or entry.get("kind") == "tool_result"
    }
    with_rule = Counter((r["run_id"], r["call_id"]) for r in records if r["rule"])
    if with_rule != Counter(call[1:] for call in begun):
        yield f"{len(begun)} calls began, but the records of such calls are {with_rule}"
    outcomes = defaultdict(list)
    for record in records:
        if record["kind"] == "call" and record["write"]:
            outcomes[record["arguments"]["n"]].append(record["outcome"])
    for n in {*outcomes, *(n for n, times in world.done.items() if times[0][0] != "look")}:
        possible = ("succeeded", "unknown")
        if n not in world.done:
            possible = ("unknown", "refused", "declined", "expired", "cancelled")
        is_right = len(outcomes[n]) == 1 and outcomes[n][0] in possible
        if not is_right and not _was_forgotten(world, n):
            yield f"write {n} has the records {outcomes[n]}"


def _counted(world):
    """Usage has each model call exactly once, whatever was lost or repeated."""
    items = [item for name in shards("usage") for item in world.store.partitions[name].values()]
    counted = sum(json.loads(item.value)["total"]["usage"]["output_tokens"] for item in items)
    spent = sum(e["usage"]["output_tokens"] for e in world.store.entries if e["type"] == "spent")
    if counted != spent:
        yield f"{spent} tokens were spent, and {counted} counted"


def _nothing_is_left(world):
    """Only alarms make threads expire, so this also shows that none was lost."""
    for partition, items in world.store.partitions.items():
        if items and not partition.startswith(_LASTING):
            yield f"{partition} still holds {list(items)}"
    yield from (f"the blob {key} is left" for key in world.blobs.values)
