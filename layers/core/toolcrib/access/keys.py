"""API keys. Only their hashes are stored, and each request reads them afresh."""

import hashlib
import hmac
import secrets
from collections.abc import Callable

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.errors import Conflict, NotFound, Unauthenticated
from toolcrib.ports import ABSENT, Delete, Put, Store

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"

_PARTITION = "keys"
_PREFIX = "tcrib_"


class Holder(BaseModel):
    caller: Caller
    # The hash of each key that works, and until when if it has been rotated out.
    hashes: dict[str, float | None]
    created_at: float
    rotated_at: float | None = None


class Keys:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock

    def authenticate(self, key: str) -> Caller:
        # A key holds its caller's name, so one read finds it.
        name = key.removeprefix(_PREFIX).rpartition("_")[0]
        item = self._store.get(_PARTITION, name) if 0 < len(name) <= 64 else None
        if item:
            holder = Holder.model_validate_json(item.value)
            for digest, until in holder.hashes.items():
                if hmac.compare_digest(digest, _hash(key)) and (not until or until > self._clock()):
                    return holder.caller
        raise Unauthenticated("This key is not valid. It may have been rotated or revoked.")

    def is_revoked(self, caller: Caller) -> bool:
        if caller.grant is None:
            return False
        item = self._store.get(_PARTITION, caller.name)
        return item is None or Holder.model_validate_json(item.value).caller.grant != caller.grant

    def page(self, after: str, limit: int) -> list[Holder]:
        items = self._store.scan(_PARTITION, after=after, limit=limit)
        return [Holder.model_validate_json(item.value) for item in items]

    def create(self, caller: Caller) -> tuple[Holder, str]:
        granted = caller.model_copy(update={"grant": secrets.token_hex(8)})
        try:
            return self._issue(Holder(caller=granted, hashes={}, created_at=self._clock()), ABSENT)
        except Conflict:
            raise Conflict(f"{caller.name!r} has a key already. Rotate or revoke it.") from None

    def rotate(self, name: str, overlap_s: float) -> tuple[Holder, str]:
        holder, version = self._read(name)
        holder.rotated_at = now = self._clock()
        ends = {digest: min(at or 1e18, now + overlap_s) for digest, at in holder.hashes.items()}
        holder.hashes = {digest: at for digest, at in ends.items() if at > now}
        return self._issue(holder, version)

    def revoke(self, name: str) -> Holder:
        holder, _ = self._read(name)
        self._store.write([Delete(_PARTITION, name)])
        return holder

    def _read(self, name: str) -> tuple[Holder, str]:
        item = self._store.get(_PARTITION, name)
        if item is None:
            raise NotFound(f"There is no key named {name!r}.")
        return Holder.model_validate_json(item.value), item.version

    def _issue(self, holder: Holder, version: str) -> tuple[Holder, str]:
        name = holder.caller.name
        key = f"{_PREFIX}{name}_{secrets.token_hex(24)}"
        holder.hashes[_hash(key)] = None
        self._store.write([Put(_PARTITION, name, holder.model_dump_json().encode(), version)])
        return holder, key


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
