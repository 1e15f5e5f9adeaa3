"""Which process works a run. A stack's workers are all alike, so here any of them may.

Processes that share a local home are not alike, since each has its own secrets. The local backend
has the rules for those.
"""

from toolcrib.ports import Task


class Owners:
    def own(self) -> str | None:
        """Return the name under which this process owns the runs that it accepts."""
        return None

    def follow(self, run_id: str) -> None:
        """Note that this process's user has asked for the run to go on."""

    def forget(self, run_id: str) -> None:
        """Note that the run has ended."""

    def pass_on(self, task: Task, owner: str | None) -> bool:
        """If another process should do this task of an owner's run, send it there and say so."""
        return False

    def take(self, run_id: str, owner: str | None, goal_id: str) -> bool:
        """Say whether this process may work the run, on its way to a run of the same thread."""
        return True
