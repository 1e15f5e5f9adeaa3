"""Alarms make tasks durable.

Whoever needs a task done writes an alarm in the same transaction as the state that needs it, and
deletes or moves the alarm when it is done. So a lost message or a dead worker only causes a delay.
"""

from toolcrib.ports import Delete, Put, Queue, Store, Task, Write
from toolcrib.tables import shard_of, shards

# An alarm is all key: its time, then its task.
_TABLE = "alarms"
_PAGE = 1000


def set_alarm(task: Task, at: float) -> Put:
    return Put(*_place(task, at), b"")


def clear_alarm(task: Task, at: float) -> Delete:
    return Delete(*_place(task, at))


def move_alarm(task: Task, old_at: float | None, new_at: float | None) -> list[Write]:
    """Return the writes that move a task's alarm. None stands for no alarm."""
    cleared = [] if old_at is None else [clear_alarm(task, old_at)]
    if new_at is None:
        return [*cleared]
    alarm = set_alarm(task, new_at)
    # Two times within one second are the same item, which a transaction may name only once.
    return [alarm, *(old for old in cleared if old.key != alarm.key)]


def sweep(store: Store, queue: Queue, until: float) -> int:
    """Send the task of every alarm that is due, and return how many there were."""
    sent, after = 0, ""
    before = f"{int(until) + 1:012d}"
    while page := store.scan_across(shards(_TABLE), after=after, before=before, limit=_PAGE):
        for item in page:
            _, kind, task_id = item.key.split("/", 2)
            queue.send(Task(kind, task_id))  # type: ignore[arg-type]
        sent, after = sent + len(page), page[-1].key
    return sent


def _place(task: Task, at: float) -> tuple[str, str]:
    key = f"{int(at):012d}/{task.kind}/{task.id}"
    return shard_of(_TABLE, key), key
