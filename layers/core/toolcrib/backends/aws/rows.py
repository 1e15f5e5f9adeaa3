"""How an item becomes a DynamoDB row.

A value is compressed, and if it is still too large it spills to S3. When a row that points to a
spill is replaced, deleted or expires, the table's stream brings it to `release`.
"""

import secrets
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from toolcrib.errors import Unavailable
from toolcrib.ports import FORMAT_VERSION, Blobs, Item, Put

Row = dict[str, dict[str, Any]]

# DynamoDB takes 400 KB in a row and 4 MB in a transaction. The rest is room for keys and base64.
MAX_INLINE_BYTES = 350_000
MAX_TRANSACTION_BYTES = 2_800_000
_MAX_PARTITION_BYTES = 2048
MAX_KEY_BYTES = 1024
# A write is billed by the kilobyte, so compressing less than this saves nothing.
_COMPRESS_FROM_BYTES = 800
# Far longer than any write can be under way.
_CLAIM_S = 86_400


def address(partition: str, key: str) -> Row:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def fits(partition: str, key: str) -> bool:
    """Whether DynamoDB could hold a row at this address."""
    return (
        0 < len(partition.encode()) <= _MAX_PARTITION_BYTES
        and 0 < len(key.encode()) <= MAX_KEY_BYTES
    )


class Rows:
    def __init__(
        self, blobs: Blobs, get: Callable[[str, str], Row | None], put: Callable[[Row], None]
    ) -> None:
        self._blobs = blobs
        self._get = get
        self._put = put

    def encode(self, puts: Sequence[Put], max_inline_bytes: int) -> list[Row]:
        rows = [_row(put) for put in puts]
        room = MAX_TRANSACTION_BYTES
        for row in sorted(rows, key=lambda row: len(row["val"]["B"])):
            size = len(row["val"]["B"])
            if size > min(max_inline_bytes, room):
                self._spill(row)
            else:
                room -= size
        return rows

    def decode(self, row: Row) -> Item | None:
        """Return None if the row's spill shows that it has been deleted since it was read."""
        if int(row["fmt"]["N"]) > FORMAT_VERSION:
            raise Unavailable(
                f"The table is from a later toolcrib (format {row['fmt']['N']}). Upgrade it."
            )
        key, version = row["sk"]["S"], row["ver"]["S"]
        if "total" in row:
            return Item(key, row["total"]["N"].encode(), version)
        value = self._blobs.get(f"{row['spill']['S']}/value") if "spill" in row else row["val"]["B"]
        if value is not None:
            expires_at = int(row["expires"]["N"]) if "expires" in row else None
            value = zlib.decompress(value) if "zlib" in row else value
            return Item(key, value, version, expires_at)
        latest = self._get(row["pk"]["S"], key)
        if latest == row:
            raise Unavailable(f"{row['spill']['S']}/value is missing from the stack's bucket.")
        return self.decode(latest) if latest else None

    def release(self, gone: Row) -> None:
        """Delete the spill that a row pointed to, unless its item still does. Safe to repeat."""
        if "spill" in gone:
            owner = gone["owner"]["M"] if "owner" in gone else gone
            latest = self._get(owner["pk"]["S"], owner["sk"]["S"]) or {}
            if latest.get("spill") != gone["spill"]:
                self._blobs.delete(gone["spill"]["S"])

    def _spill(self, row: Row) -> None:
        folder = f"spills/{secrets.token_hex(16)}"
        row["spill"] = {"S": folder}
        # If the write never happens, this claim's expiry is what releases the spill.
        claim = address(folder, "claim") | {
            "spill": row["spill"],
            "owner": {"M": address(row["pk"]["S"], row["sk"]["S"])},
            "expires": {"N": str(int(time.time() + _CLAIM_S))},
        }
        self._put(claim)
        self._blobs.put(f"{folder}/value", row.pop("val")["B"])


def _row(put: Put) -> Row:
    row: Row = address(put.partition, put.key) | {
        "fmt": {"N": str(FORMAT_VERSION)},
        "ver": {"S": put.version},
        "val": {"B": put.value},
    }
    if len(put.value) >= _COMPRESS_FROM_BYTES:
        row |= {"val": {"B": zlib.compress(put.value, 3)}, "zlib": {"BOOL": True}}
    if put.expires_at is not None:
        row["expires"] = {"N": str(int(put.expires_at) + 1)}
    return row
