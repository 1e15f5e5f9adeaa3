"""Runs that wait for their user to sign in, and how a new connection sets them going."""

from collections.abc import Callable
from contextlib import suppress
from types import NoneType

from toolcrib.alarms import clear_alarm, set_alarm
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Conflict, NotFound, Unavailable
from toolcrib.ports import Store, Task
from toolcrib.runs import entries as e
from toolcrib.runs.lease import Lease
from toolcrib.runs.runs import Runs
from toolcrib.runs.thread import Progress
from toolcrib.tables import Table
from toolcrib.targets.connections.connections import Connections
from toolcrib.targets.connections.models import Connection, Holder, Service
from toolcrib.targets.connections.sign_ins import Link, SignIns

# If the request that made a connection does not get to its runs, the sweep does after this long.
_ALARM_S = 30


class SignInWaits:
    def __init__(
        self,
        store: Store,
        connections: Connections,
        sign_ins: SignIns,
        runs: Runs,
        resume: Callable[[str], None],
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._connections = connections
        self._sign_ins = sign_ins
        self._runs = runs
        self._resume = resume
        self._clock = clock

    def is_connected(self, run: Progress, service: Service) -> bool:
        return self._connections.is_connected(_holder(run), service)

    def hold(self, lease: Lease, run: Progress, calls: list[tuple[e.Held, Tool]]) -> None:
        """Have the calls wait, with one link for each service."""
        holder, by_service = _holder(run), dict[Service, list[e.Held]]()
        for held, tool in calls:
            service = Service.of(tool)
            assert service
            by_service.setdefault(service, []).append(held)
        for service, waiting in by_service.items():
            until = waiting[0].expires_at
            link = Link(
                asker=holder,
                caller_name=run.caller.name,
                holder=holder,
                service=service,
                expires_at=until,
            )
            how = {"source": service.name, "url": self._sign_ins.new_link(link)}
            self._waits(holder.key(service.name)).save(run.id, None, expires_at=until)
            lease.add(*(held.model_copy(update=how) for held in waiting))
        # A connection that was made just before this write has found no call to release.
        lease.save()
        for service, waiting in by_service.items():
            if not lease.is_over(run.id) and self.is_connected(run, service):
                lease.add(*(e.SignedIn(run=run.id, call_id=held.call_id) for held in waiting))

    def connect(self, connection: Connection) -> None:
        """Put a connection in force, and let the runs go on that wait for it."""
        due_at = int(self._clock() + _ALARM_S)
        task = Task("connection", f"{due_at}/{connection.key}")
        self._store.write([self._connections.put(connection), set_alarm(task, due_at)])
        with suppress(Unavailable):
            self.release(task.id)

    def release(self, task_id: str) -> None:
        due_at, _, key = task_id.partition("/")
        waits = self._waits(key)
        for wait in waits.scan():
            with suppress(Conflict, NotFound):  # The run has ended, or has begun another wait.
                self._runs.signed_in(wait.key, source=key.rpartition("/")[2])
                self._resume(wait.key)
            with suppress(Conflict):
                self._store.write([waits.delete(wait.key, wait.version)])
        self._store.write([clear_alarm(Task("connection", task_id), int(due_at))])

    def _waits(self, connection_key: str) -> Table[None]:
        """The ids of the runs that wait for one connection."""
        return Table(self._store, f"connections/waits/{connection_key}", NoneType)


def _holder(run: Progress) -> Holder:
    """It is whoever began the run, whoever has approved its calls since."""
    return Holder(caller=run.caller.id, user=run.request.user)
