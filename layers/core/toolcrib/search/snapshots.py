"""Snapshots spare a cold process from reading the catalog. They hold plain arrays, never code."""

import io
import json
import logging
import secrets
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, Backend, Put
from toolcrib.search.index import Columns, Index

# Raise it when terms, weights, views or a layout change. Everything stored for search is kept under
# this number, so the indexer then builds it afresh, and no process reads another format's data.
FORMAT = 2
ROOT = f"index/v{FORMAT}"

Arrays = Mapping[str, NDArray[Any]]

log = logging.getLogger(__name__)


class Snapshot:
    """The latest snapshot of one kind: a blob, and an item in the store that points to it."""

    def __init__(self, backend: Backend, kind: str) -> None:
        self._store, self._blobs = backend.store, backend.blobs
        self._key = f"snapshot/{kind}"

    def head(self) -> dict[str, Any]:
        """Return the snapshot's `revision` and number of `tools`, which are 0 if there is none."""
        item = self._store.get(ROOT, self._key)
        head = json.loads(item.value) if item else {"revision": 0, "tools": 0, "folder": ""}
        return {**head, "version": item.version if item else ABSENT}

    def load(self) -> Arrays | None:
        folder = ""
        # A second round if the blob was replaced between the two reads.
        while folder != (folder := self.head()["folder"]):
            if (blob := self._blobs.get(f"{folder}/arrays.npz")) is not None:
                try:
                    return dict(np.load(io.BytesIO(blob), allow_pickle=False))
                except (BadZipFile, EOFError, ValueError):
                    break
        if folder:
            log.warning("search snapshot unreadable; run `toolcrib reindex`")
        return None

    def save(self, replaced: Mapping[str, Any], revision: int, tools: int, arrays: Arrays) -> None:
        """Replace the snapshot whose head is given, unless another indexer has done so."""
        folder, blob = f"{ROOT}/{secrets.token_hex(8)}", io.BytesIO()
        np.savez(blob, allow_pickle=False, **arrays)
        self._blobs.put(f"{folder}/arrays.npz", blob.getvalue())
        head = json.dumps({"revision": revision, "tools": tools, "folder": folder}).encode()
        try:
            self._store.write([Put(ROOT, self._key, head, replaced["version"])])
            unused = replaced["folder"]
        except Conflict:
            unused = folder
        if unused:
            self._blobs.delete(unused)


def pack_index(index: Index) -> Arrays:
    index = index.compacted()
    columns = dict(vars(index.columns))
    binary = _pack("digests", columns.pop("digests")) | _pack("texts", columns.pop("texts"))
    head = {"revision": index.revision, "terms": list(index.postings), "columns": columns}
    return (
        binary
        | _pack("postings", list(index.postings.values()))
        | _pack("head", [json.dumps(head).encode()])
    )


def unpack_index(arrays: Arrays) -> Index:
    head = json.loads(_unpack("head", arrays)[0])
    columns = Columns(
        digests=_unpack("digests", arrays), texts=_unpack("texts", arrays), **head["columns"]
    )
    postings = dict(zip(head["terms"], _unpack("postings", arrays), strict=True))
    return Index(head["revision"], columns, postings)


def _pack(name: str, values: Sequence[bytes]) -> dict[str, NDArray[Any]]:
    ends = np.fromiter(accumulate(map(len, values), initial=0), np.int64)
    return {name: np.frombuffer(b"".join(values), np.uint8), f"{name}_ends": ends}


def _unpack(name: str, arrays: Arrays) -> list[bytes]:
    joined = arrays[name].tobytes()
    return [joined[start:end] for start, end in pairwise(arrays[f"{name}_ends"].tolist())]
