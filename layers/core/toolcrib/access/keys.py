"""API keys. Only their hashes are stored, and each request reads them afresh."""

import hashlib
import hmac
import secrets
from collections.abc import Callable

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.errors import Conflict, NotFound, Unauthenticated
from toolcrib.ports import ABSENT, Store
from toolcrib.tables import CopiedTable, Row, Table

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"

_MAX_NAME_CHARS = 64
_PREFIX = "tcrib_"
# In a caller's id, this stands between its name and its grant. No name has it.
ID_MARK = "~"


class Holder(BaseModel):
    caller: Caller
    # The hash of each key that works. One that has been rotated out has the time when it ends.
    hashes: dict[str, float | None]
    created_at: float
    rotated_at: float | None = None


class Keys:
    def __init__(
        self,
        store: Store,
        clock: Callable[[], float],
        read_token: Callable[[str], Caller] | None = None,
    ) -> None:
        self._holders = CopiedTable(store, "keys", Holder)
        # For each name, the ids of its revoked keys, the latest first.
        self._revoked = Table(store, "keys/revoked", list[str])
        self._clock = clock
        self._read_token = read_token

    def authenticate(self, key: str) -> Caller:
        if self._read_token and not key.startswith(_PREFIX):
            return self._read_token(key)
        # A key holds its caller's name, so one read finds it.
        name = key.removeprefix(_PREFIX).rpartition("_")[0]
        if 0 < len(name) <= _MAX_NAME_CHARS and (holder := self._holder(name)):
            for digest, ends_at in holder.hashes.items():
                has_ended = ends_at is not None and ends_at <= self._clock()
                if hmac.compare_digest(digest, _hash(key)) and not has_ended:
                    return holder.caller
        raise Unauthenticated("This key is not valid. It may have been rotated or revoked.")

    def current(self, caller: Caller) -> Caller | None:
        """Return the caller with the globs that its key has now, or None if that is revoked."""
        if caller.grant is None:
            return caller
        holder = self._holder(caller.name)
        return holder.caller if holder and holder.caller.grant == caller.grant else None

    def ids_of(self, name: str) -> list[str]:
        """Return the id of each caller that may have had this name, the latest first."""
        holder = self._holders.get(name)
        current = [holder.caller.id] if holder else []
        # 0.1.0 kept no record of the keys that it revoked, so the name itself is always one.
        return list(dict.fromkeys([*current, *(self._revoked.get(name) or []), name]))

    def page(self, after: str, limit: int) -> list[Holder]:
        return self._holders.page(after, limit)

    def create(self, caller: Caller) -> tuple[Holder, str]:
        grant = secrets.token_hex(8)
        granted = caller.model_copy(update={"id": caller.name + ID_MARK + grant, "grant": grant})
        try:
            return self._issue(Holder(caller=granted, hashes={}, created_at=self._clock()), ABSENT)
        except Conflict:
            raise Conflict(f"{caller.name!r} has a key already. Rotate or revoke it.") from None

    def rotate(self, name: str, overlap_s: float) -> tuple[Holder, str]:
        row = self._row(name)
        holder = row.value
        holder.rotated_at = now = self._clock()
        latest = now + overlap_s
        ends = {digest: min(at or latest, latest) for digest, at in holder.hashes.items()}
        holder.hashes = {digest: at for digest, at in ends.items() if at > now}
        return self._issue(holder, row.version)

    def set_tools(self, name: str, tools: tuple[str, ...]) -> Holder:
        row = self._row(name)
        holder = row.value
        holder.caller = holder.caller.model_copy(update={"tools": tools})
        self._holders.save(name, holder, row.version)
        return holder

    def revoke(self, name: str) -> Holder:
        holder = self._row(name).value
        self._revoked.update(name, lambda ids: [holder.caller.id, *(ids or [])])
        self._holders.remove(name)
        return holder

    def _holder(self, name: str) -> Holder | None:
        # A key that 0.1.0 made has no copies until the migration ends.
        return self._holders.copy(name) or self._holders.get(name)

    def _row(self, name: str) -> Row[Holder]:
        if row := self._holders.row(name):
            return row
        raise NotFound(f"There is no key named {name!r}.")

    def _issue(self, holder: Holder, version: str) -> tuple[Holder, str]:
        name = holder.caller.name
        key = f"{_PREFIX}{name}_{secrets.token_hex(24)}"
        holder.hashes[_hash(key)] = None
        self._holders.save(name, holder, version)
        return holder, key


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
