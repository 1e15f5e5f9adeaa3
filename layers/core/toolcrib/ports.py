"""What the domain needs from a backend. The ports are primitive, so no rule is written twice."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

# The layout of everything in the store. A backend refuses data of a later format.
FORMAT_VERSION = 2

# DynamoDB's limit for one transaction.
MAX_WRITES = 100

# As `if_version`: the item must not exist.
ABSENT = ""


@dataclass(frozen=True, slots=True)
class Item:
    key: str
    value: bytes
    version: str
    expires_at: float | None = None


@dataclass(frozen=True, slots=True)
class Put:
    partition: str
    key: str
    value: bytes
    if_version: str | None = None
    # Cleanup only: the item may still be read for days afterwards.
    expires_at: float | None = None
    version: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True, slots=True)
class Delete:
    partition: str
    key: str
    if_version: str | None = None


Write = Put | Delete


def check_transaction(writes: Sequence[Write]) -> None:
    """Hold every backend to DynamoDB's rules for a transaction."""
    places = {(write.partition, write.key) for write in writes}
    if len(places) != len(writes) or len(writes) > MAX_WRITES:
        raise ValueError(f"A transaction holds at most {MAX_WRITES} distinct items.")


class Store(Protocol):
    """Values of any size, sorted by key within a partition.

    Reads see every finished write, but may see a part of one that is under way.
    """

    def get(self, partition: str, key: str) -> Item | None: ...

    def get_many(self, partition: str, keys: Collection[str]) -> dict[str, Item]:
        """Return the items that exist, however many are asked for."""

    def scan(
        self,
        partition: str,
        *,
        after: str = "",
        before: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[Item]:
        """Return the items with `after < key < before`, in the order of their UTF-8 bytes."""

    def get_across(self, partitions: Mapping[str, str]) -> dict[str, Item]:
        """Like `get_many`, for items in several partitions. Each key maps to its partition."""

    def scan_across(
        self,
        partitions: Sequence[str],
        *,
        after: str = "",
        before: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[Item]:
        """Like `scan`, as if the partitions were one."""

    def write(self, writes: Sequence[Write]) -> None:
        """Apply up to MAX_WRITES writes to distinct items, durably: all of them or none.

        Raises Conflict if, and only if, an `if_version` does not hold.
        """

    def add(self, partition: str, key: str, amount: int, expires_at: float) -> int:
        """Add to a counter atomically and return its total. Adding 0 only reads it."""


class Blobs(Protocol):
    """Large values that are read whole. Keys are paths of letters, digits and `_.-`."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None:
        """Replace the value. A reader sees the old one or the new one, never a part."""

    def delete(self, folder: str) -> None:
        """Delete every value whose key starts with `folder/`."""


@dataclass(frozen=True, slots=True)
class Task:
    """Work for the worker. It holds only an id, and doing it twice is harmless."""

    kind: Literal["run", "thread", "delivery", "slack", "sync", "source", "index", "connection"]
    id: str = ""


class Queue(Protocol):
    def send(self, task: Task, delay_s: float = 0) -> None:
        """Hand the task to a worker. It may arrive twice, early or never: see `alarms`."""


class Secrets(Protocol):
    def get(self, name: str, *, fresh: bool = False) -> str:
        """Return one of the secrets set aside for tools, or raise NotFound saying where to put it.

        `fresh` skips any cache.
        """


class Cipher(Protocol):
    """Encrypts tokens for the store. Failures raise Unavailable."""

    def encrypt(self, text: str, context: str) -> str:
        """`context` is no secret. It names the row, so that a value is of no use in another."""

    def decrypt(self, sealed: str, context: str) -> str: ...


class Cloud(Protocol):
    """The AWS calls that tools and deliveries make. Failures are ToolcribErrors."""

    def invoke(
        self, function: str, payload: bytes, timeout_s: float, context: Mapping[str, str]
    ) -> tuple[bytes, bool]:
        """Invoke a Lambda function, never twice. Return its reply, and whether it failed."""

    def sign(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        *,
        role_arn: str,
        service: str,
        region: str,
    ) -> dict[str, str]:
        """Return the headers that sign a request with SigV4 as the given role."""

    def send_message(self, queue_url: str, body: str, message_id: str, group: str) -> None: ...

    def put_event(self, bus: str, detail_type: str, detail: str) -> None: ...


class WordIndex(Protocol):
    """An inverted index on a server. Failures raise Unavailable.

    Terms and their BM25 weights are computed in Python, so that every backend ranks alike.
    A generation is one complete copy of the index, so a new one is built while the old one serves.
    """

    def create(self, generation: str) -> None: ...

    def update(
        self, generation: str, revision: int, documents: Mapping[str, Mapping[str, float]]
    ) -> None:
        """Store each tool's term weights, unless it is held at a later revision already.

        A tool with no terms is deleted. On return the documents can be found.
        """

    def search(
        self,
        generation: str,
        terms: Mapping[str, float],
        globs: Sequence[Sequence[str]],
        limit: int,
    ) -> dict[str, float]:
        """Return the best tools, scored by summed products of weights.

        A name has to pass each list of globs, as in `Caller.globs`.
        """

    def drop(self, generation: str) -> None: ...


@dataclass(frozen=True)
class Backend:
    store: Store
    blobs: Blobs
    queue: Queue
    secrets: Secrets
    # toolcrib's own secrets, such as Slack's token, which no tool can name.
    own_secrets: Secrets
    cloud: Cloud
    word_index: WordIndex | None = None
