"""The stored connections. A token leaves this module only on its way into a request."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from toolcrib.errors import Conflict, ToolcribError, Unavailable
from toolcrib.ports import Backend, Cipher, Put
from toolcrib.tables import Row, SpreadTable
from toolcrib.targets.connections.models import SOURCE, Connection, Grant, Holder, Service

if TYPE_CHECKING:
    from toolcrib.targets.connections.oauth import Flow

# Longer than a refresh can take, which may ask the token endpoint twice.
_LEASE_S = 40
_POLL_S = 0.1
# Every user's calls need a source's own connection, so a process reads its row only this often.
_KEEP_SOURCES_S = 10
# Decrypting is a request to KMS when deployed.
_GRANTS_KEPT = 512


class Connections:
    def __init__(self, backend: Backend, cipher: Cipher, clock: Callable[[], float]) -> None:
        self._backend = backend
        self._table = SpreadTable(backend.store, "connections", Connection)
        self._cipher = cipher
        self._clock = clock
        self._decrypt = lru_cache(_GRANTS_KEPT)(cipher.decrypt)
        self._of_sources: dict[Service, tuple[float, Grant]] = {}

    def token(self, holder: Holder, service: Service, refused: str | None = None) -> str | None:
        """Return a token that is good now, or None if the holder has to sign in.

        `refused` is a token to which the service has just answered 401.
        """
        if holder != SOURCE:
            grant = self._good_grant(holder, service, refused)
            return grant.token if grant else None
        until, grant = self._of_sources.get(service, (0, None))
        if grant is None or until <= self._clock() or self._is_stale(grant, refused):
            if (grant := self._good_grant(holder, service, refused)) is None:
                return None
            self._of_sources[service] = self._clock() + _KEEP_SOURCES_S, grant
        return grant.token

    def is_connected(self, holder: Holder, service: Service) -> bool:
        try:
            return self.token(holder, service) is not None
        except ToolcribError:
            return True  # Signing in again would not help, and the call reports the cause.

    def new(self, holder: Holder, service: Service, grant: Grant) -> Connection:
        return Connection(
            holder=holder,
            source=service.name,
            digest=service.digest,
            sealed_grant=self._cipher.encrypt(grant.model_dump_json(), holder.key(service.name)),
            connected_at=self._clock(),
        )

    def put(self, connection: Connection) -> Put:
        """Return the write that puts the connection in force."""
        self._of_sources.clear()
        return self._table.put(connection.key, connection)

    def scan(self, prefix: str, after: str, limit: int) -> Iterator[Row[Connection]]:
        return self._table.scan(max(prefix, after), f"{prefix}\x7f", limit)

    def remove(self, holder: Holder, source: str) -> Connection | None:
        connection = self._table.get(holder.key(source))
        self._backend.store.write([self._table.delete(holder.key(source))])
        self._of_sources.clear()
        return connection

    def flow(self, service: Service, back_url: str = "") -> Flow:
        from toolcrib.targets.connections.oauth import Flow  # The SDK takes a second to import.

        return Flow(service, self._backend.secrets, self._clock, back_url)

    def _good_grant(self, holder: Holder, service: Service, refused: str | None) -> Grant | None:
        key = holder.key(service.name)
        give_up_at = time.monotonic() + _LEASE_S + 1
        while (row := self._table.row(key)) and row.value.digest == service.digest:
            grant = Grant.model_validate_json(self._decrypt(row.value.sealed_grant, key))
            if not self._is_stale(grant, refused):
                return grant
            if grant.oauth is None and not service.is_alone:
                return grant  # The 401 may have been for another credential.
            if row.value.leased_until <= self._clock():
                with suppress(Conflict):  # Someone else has refreshed, replaced or removed it.
                    return self._renew(row, grant, service)
            elif time.monotonic() < give_up_at:
                time.sleep(_POLL_S)
            else:
                raise Unavailable(f"Another worker is still renewing the token for {service.name}.")
        return None

    def _is_stale(self, grant: Grant, refused: str | None) -> bool:
        is_due = grant.renew_at is not None and grant.renew_at <= self._clock()
        return is_due or grant.token == refused

    def _renew(self, row: Row[Connection], old: Grant, service: Service) -> Grant | None:
        """Refresh the grant under a lease, or remove a connection that cannot be refreshed.

        A server may end the whole grant if a refresh token is used twice. Each write is
        conditional, so none undoes a removal or a new sign-in that came in between.
        """
        store, key = self._backend.store, row.key
        if old.oauth is None:
            store.write([self._table.delete(key, row.version)])
            return None
        flow = self.flow(service)
        leased = row.value.model_copy(update={"leased_until": self._clock() + _LEASE_S})
        store.write([lease := self._table.put(key, leased, row.version)])
        try:
            grant = flow.refresh(old.oauth)
        except ToolcribError:
            self._table.save(key, row.value, lease.version)
            raise
        if grant is None:
            store.write([self._table.delete(key, lease.version)])
            return None
        changes = {"sealed_grant": self._cipher.encrypt(grant.model_dump_json(), key)}
        renewed = row.value.model_copy(update=changes | {"leased_until": 0})
        self._table.save(key, renewed, lease.version)
        return grant
