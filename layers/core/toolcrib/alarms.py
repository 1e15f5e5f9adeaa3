"""Alarms make tasks durable.

Whoever needs a task done writes an alarm in the same transaction as the state that needs it, and
deletes or moves the alarm when it is done. So a lost message or a dead worker only causes a delay.
"""

from toolcrib.ports import Delete, Put, Queue, Store, Task

_PARTITION = "alarms"
_PAGE = 1000


def set_alarm(task: Task, at: float) -> Put:
    return Put(_PARTITION, _key(task, at), b"")


def clear_alarm(task: Task, at: float) -> Delete:
    return Delete(_PARTITION, _key(task, at))


def sweep(store: Store, queue: Queue, until: float) -> int:
    """Send the task of every alarm that is due, and return how many there were."""
    sent, after = 0, ""
    while page := store.scan(_PARTITION, after=after, before=f"{int(until) + 1:012d}", limit=_PAGE):
        for item in page:
            _, kind, task_id = item.key.split("/", 2)
            queue.send(Task(kind, task_id))  # type: ignore[arg-type]
        sent, after = sent + len(page), page[-1].key
    return sent


def _key(task: Task, at: float) -> str:
    return f"{int(at):012d}/{task.kind}/{task.id}"
