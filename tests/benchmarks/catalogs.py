"""The public catalogs and labelled queries, loaded through toolcrib's own import and indexer."""

import hashlib
import json
import sqlite3
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from toolcrib import Client
from toolcrib.catalog.admit import admit
from toolcrib.formats.documents import read
from toolcrib.search.embedding import Embedder
from toolcrib.search.evaluation import read_queries

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared/data/retrieval"
CACHE = Path(tempfile.gettempdir()) / "toolcrib-bench"

# A catalog and a file of its queries.
SETS = [
    ("mcp-3k", "queries"),
    ("mcp-3k", "requests"),
    ("livemcp-claude", "queries"),
    ("metatool-haiku", "queries"),
    ("metatool", "queries"),
    ("bfcl-live", "queries"),
    ("seal-tools", "queries"),
]
CATALOGS = list(dict.fromkeys(catalog for catalog, _ in SETS))


def label(catalog, file):
    return catalog if file == "queries" else f"{catalog} {file}"


@cache
def definitions(catalog):
    return read(str(DATA / catalog / "tools.jsonl"))


def all_definitions():
    return list({row["name"]: row for name in CATALOGS for row in definitions(name)}.values())


def queries(catalog, file="queries"):
    return read_queries(read(str(DATA / catalog / f"{file}.jsonl")))


class CachingEmbedder(Embedder):
    """Keeps the vectors of tools' texts between runs. Queries are always embedded anew."""

    def __init__(self, model):
        super().__init__(model)
        CACHE.mkdir(exist_ok=True)
        path = CACHE / f"vectors-{self.tag()}.db"
        self._saved = sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)
        self._saved.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value BLOB)"
        )
        self._saving = threading.Lock()

    def embed(self, texts):
        key = hashlib.sha256(json.dumps(texts).encode()).digest()
        with self._saving:
            row = self._saved.execute("SELECT value FROM vectors WHERE key = ?", [key]).fetchone()
        if row:
            return np.frombuffer(row[0], np.float32).reshape(len(texts), -1)
        vectors = super().embed(texts)
        with self._saving:
            self._saved.execute("REPLACE INTO vectors VALUES (?, ?)", [key, vectors.tobytes()])
        return vectors


@contextmanager
def loaded(rows, embedder=CachingEmbedder):
    """Yield the folder of local data that holds these tools, fully indexed."""
    with tempfile.TemporaryDirectory(prefix="toolcrib-bench-") as home:
        with Client(home=home) as client:
            app = client.connection.app
            app.embedder = embedder(app.settings.embedding_model)
            app.catalog.put([admit(row) if isinstance(row, dict) else row for row in rows])
            while not app.indexer.catch_up(app.clock() + 600):
                pass
            assert app.indexer.status().model_error is None, app.indexer.status().model_error
        yield home
