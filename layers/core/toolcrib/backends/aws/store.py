"""The store in two DynamoDB tables. The catalog has its own, whose stream wakes the indexer."""

import random
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from toolcrib.backends.aws.clients import MAX_CONNECTIONS, client, translated
from toolcrib.backends.aws.rows import (
    MAX_INLINE_BYTES,
    MAX_KEY_BYTES,
    MAX_TRANSACTION_BYTES,
    Row,
    Rows,
    address,
    fits,
)
from toolcrib.errors import Conflict, Invalid, Unavailable
from toolcrib.ports import ABSENT, FORMAT_VERSION, Blobs, Item, Put, Write, check_transaction

T = TypeVar("T")

_CATALOG = "catalog/"
# For a batch, and for a transaction that reads.
_MAX_READS = 100
# How long to go on trying while other transactions or a partition's throughput are in the way.
_PATIENCE_S = 15
# The errors, and the reasons for a cancelled transaction, that pass with time.
_BUSY = {
    "RequestLimitExceeded",
    "TransactionInProgressException",
    "TransactionConflict",
    "TransactionConflictException",
    "ThrottlingError",
    "ThrottlingException",
    "ProvisionedThroughputExceeded",
    "ProvisionedThroughputExceededException",
}
_CONDITION_FAILED = {"ConditionalCheckFailed", "ConditionalCheckFailedException"}


class DynamoStore:
    def __init__(self, table: str, catalog_table: str, blobs: Blobs) -> None:
        self._main_table = table
        self._catalog_table = catalog_table
        self.rows = Rows(
            blobs, self._get_row, lambda row: _call("put_item", TableName=table, Item=row)
        )

    def get(self, partition: str, key: str) -> Item | None:
        row = self._get_row(partition, key) if fits(partition, key) else None
        return self.rows.decode(row) if row else None

    def get_many(self, partition: str, keys: Collection[str]) -> dict[str, Item]:
        return self.get_across(dict.fromkeys(keys, partition))

    def get_across(self, partitions: Mapping[str, str]) -> dict[str, Item]:
        wanted: dict[str, list[Row]] = {}
        for key, partition in partitions.items():
            if fits(partition, key):
                wanted.setdefault(self._table(partition), []).append(address(partition, key))
        batches = [
            (table, keys[start : start + _MAX_READS])
            for table, keys in wanted.items()
            for start in range(0, len(keys), _MAX_READS)
        ]
        return {item.key: item for item in _read_in_parallel(self._read_batch, batches)}

    def scan(
        self,
        partition: str,
        *,
        after: str = "",
        before: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[Item]:
        if not fits(partition, "-") or (before is not None and before <= after):
            return []
        query = _range(partition, after, before) | {"ScanIndexForward": not reverse}
        items: list[Item] = []
        while not limit or len(items) < limit:
            if limit:
                # DynamoDB's range includes its two bounds, which are left out below.
                query["Limit"] = limit - len(items) + 2
            page = _call("query", TableName=self._table(partition), ConsistentRead=True, **query)
            for row in page["Items"]:
                if limit and len(items) == limit:
                    break
                key = row["sk"]["S"]
                is_inside = after < key and (before is None or key < before)
                if is_inside and (item := self.rows.decode(row)):
                    items.append(item)
            if "LastEvaluatedKey" not in page:
                break
            query["ExclusiveStartKey"] = page["LastEvaluatedKey"]
        return items

    def scan_across(self, partitions: Sequence[str], **bounds: Any) -> list[Item]:
        items = _read_in_parallel(partial(self.scan, **bounds), partitions)
        items.sort(key=attrgetter("key"), reverse=bounds.get("reverse", False))
        return items[: bounds.get("limit") or None]

    def write(self, writes: Sequence[Write]) -> None:
        check_transaction(writes)
        if not all(fits(write.partition, write.key) for write in writes):
            raise Invalid(f"A key must be 1 to {MAX_KEY_BYTES} bytes long.")
        # A full batch of the catalog's rows has to fit in a transaction that reads them.
        in_catalog = any(write.partition.startswith(_CATALOG) for write in writes)
        inline = MAX_TRANSACTION_BYTES // _MAX_READS if in_catalog else MAX_INLINE_BYTES
        rows = iter(self.rows.encode([w for w in writes if isinstance(w, Put)], inline))
        actions = [
            {"Put": self._action(write) | {"Item": next(rows)}}
            if isinstance(write, Put)
            else {"Delete": self._action(write) | {"Key": address(write.partition, write.key)}}
            for write in writes
        ]
        # A transaction costs double, so a single write avoids it. A conditional delete cannot: if
        # its reply is lost, only a transaction's token tells the retry that the delete was ours.
        match actions:
            case [{"Put": put}]:
                _call("put_item", **put, ReturnValuesOnConditionCheckFailure="ALL_OLD")
            case [{"Delete": delete}] if "ConditionExpression" not in delete:
                _call("delete_item", **delete)
            case [_, *_]:
                _call("transact_write_items", TransactItems=actions)

    def add(self, partition: str, key: str, amount: int, expires_at: float) -> int:
        if not amount:
            return int(item.value) if (item := self.get(partition, key)) else 0
        reply = _call(
            "update_item",
            TableName=self._table(partition),
            Key=address(partition, key),
            UpdateExpression="ADD #total :amount SET fmt = :fmt, ver = :ver, expires = :expires",
            ExpressionAttributeNames={"#total": "total"},
            ExpressionAttributeValues={
                ":amount": {"N": str(amount)},
                ":fmt": {"N": str(FORMAT_VERSION)},
                ":ver": {"S": "counter"},
                ":expires": {"N": str(int(expires_at) + 1)},
            },
            ReturnValues="ALL_NEW",
        )
        return int(reply["Attributes"]["total"]["N"])

    def _table(self, partition: str) -> str:
        return self._catalog_table if partition.startswith(_CATALOG) else self._main_table

    def _get_row(self, partition: str, key: str) -> Row | None:
        place = {"TableName": self._table(partition), "Key": address(partition, key)}
        row: Row | None = _call("get_item", **place, ConsistentRead=True).get("Item")
        return row

    def _read_batch(self, batch: tuple[str, list[Row]]) -> list[Item]:
        table, keys = batch
        rows = []
        if table == self._catalog_table:
            # A plain read can see a commit's log entry and still miss its tools, and an index
            # would then stay wrong. A transaction that reads waits for the whole commit.
            gets = [{"Get": {"TableName": table, "Key": key}} for key in keys]
            replies = _call("transact_get_items", TransactItems=gets)["Responses"]
            rows = [reply["Item"] for reply in replies if reply and reply.get("Item")]
        else:
            left = {table: {"Keys": keys, "ConsistentRead": True}}
            for _ in _attempts():
                reply = _call("batch_get_item", RequestItems=left)
                rows += reply["Responses"].get(table, [])
                if not (left := reply.get("UnprocessedKeys")):
                    break
        return [item for row in rows if (item := self.rows.decode(row))]

    def _action(self, write: Write) -> dict[str, Any]:
        action: dict[str, Any] = {"TableName": self._table(write.partition)}
        if write.if_version == ABSENT:
            action["ConditionExpression"] = "attribute_not_exists(pk)"
        elif write.if_version is not None:
            action["ConditionExpression"] = "ver = :ver"
            action["ExpressionAttributeValues"] = {":ver": {"S": write.if_version}}
        return action


def _read_in_parallel(read: Callable[[T], list[Item]], parts: Sequence[T]) -> list[Item]:
    if len(parts) == 1:
        return read(parts[0])
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        return [item for items in pool.map(read, parts) for item in items]


def _range(partition: str, after: str, before: str | None) -> dict[str, Any]:
    """Return a query for the range with its bounds, which are cut to the length of a key."""
    values, condition = {":pk": partition}, "pk = :pk"
    if after and before:
        condition += " AND sk BETWEEN :after AND :before"
    elif after or before:
        condition += " AND sk >= :after" if after else " AND sk <= :before"
    for name, bound in ((":after", after), (":before", before)):
        if bound:
            values[name] = bound.encode()[:MAX_KEY_BYTES].decode(errors="ignore")
    return {
        "KeyConditionExpression": condition,
        "ExpressionAttributeValues": {name: {"S": value} for name, value in values.items()},
    }


def _call(operation: str, **request: Any) -> Any:
    """Make a request, again while DynamoDB is busy. Raise Conflict if its condition fails."""
    resent = False
    with translated("use DynamoDB"):
        for _ in _attempts():
            # Once an attempt may have been applied, only its own token is safe to send again.
            if operation == "transact_write_items" and not resent:
                request["ClientRequestToken"] = secrets.token_hex(16)
            try:
                return getattr(client("dynamodb"), operation)(**request)
            except ClientError as exc:
                reply: Any = exc.response
                resent = resent or reply["ResponseMetadata"].get("RetryAttempts", 0) > 0
                reasons = [reply["Error"], *reply.get("CancellationReasons", [])]
                codes = {reason.get("Code") for reason in reasons}
                if codes & _CONDITION_FAILED:
                    if not (resent and operation == "put_item"):
                        raise Conflict("An item has changed since it was read.") from exc
                    # An earlier attempt may have been applied, and only its reply lost.
                    if reply.get("Item", {}).get("ver") == request["Item"]["ver"]:
                        return None
                    raise Unavailable("DynamoDB's reply to a write was lost.") from exc
                if not codes & _BUSY:
                    raise


def _attempts() -> Iterator[None]:
    """Yield at growing, random intervals, and in the end raise Unavailable."""
    deadline, pause_s = time.monotonic() + _PATIENCE_S, 0.02
    while time.monotonic() < deadline:
        yield
        time.sleep(random.uniform(0, pause_s))
        pause_s = min(2 * pause_s, 1)
    raise Unavailable("DynamoDB is too busy. Try again.")
