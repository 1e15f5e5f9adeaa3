"""Sentence embeddings from a small ONNX model, in process."""

import hashlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from toolcrib.errors import Unavailable

Floats = NDArray[np.float32]
T = TypeVar("T")

# The length that the default model was trained on.
_TOOL_TOKENS = 128
# Room for a query of 500 characters in most scripts.
_QUERY_TOKENS = 256
# More text than those tokens can hold, so that a huge text is not tokenized for nothing.
_MAX_CHARS = 2000

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_CHECKSUMS = {
    "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
}
# Where a folder may hold the network: as `download_model` leaves it, or as on Hugging Face.
_NETWORKS = ("model.onnx", "model_quantized.onnx", "onnx/model_quantized.onnx", "onnx/model.onnx")

# How long a model that could not be had is left alone.
_RETRY_S = 300
# A download that takes longer than this to fail is not tried by each new process.
_SLOW_FAILURE_S = 3

log = logging.getLogger(__name__)


class ModelMissing(Unavailable):
    """The embedding model cannot be had. The message is the cause."""


class ModelFiles(NamedTuple):
    network: Path
    tokenizer: Path
    # Of both files.
    checksum: str


class Embedder:
    """Fetches and loads the model on first use. Raises ModelMissing if it cannot be had."""

    def __init__(self, model: str) -> None:
        self._files = _Once(lambda: find_model(model))
        self._model = _Once(lambda: _Model(self._files.get()))

    def tag(self) -> str:
        """Name the model by its content, without loading it. Vectors of two tags do not mix."""
        return self._files.get().checksum[:16]

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a row of length 1 for each text."""
        model = self._model.get()
        # One at a time: a quantized model scales by its whole input, so in a shared run a text's
        # vector would depend on its neighbours. Without padding this is no slower.
        vectors = {text: model.run([text], _TOOL_TOKENS)[0].sum(axis=0) for text in set(texts)}
        return unit(np.array([vectors[text] for text in texts]))

    def read(self, sentences: Sequence[str]) -> tuple[Floats, list[int]]:
        """Read a query. Return a row for each token, and where each sentence's rows begin."""
        return self._model.get().run(sentences, _QUERY_TOKENS)

    def knows(self, word: str) -> bool:
        """Whether the word is one of the model's own tokens, and so no slip of the keyboard."""
        return len(self._model.get().tokens(word)) == 1


class _Once(Generic[T]):
    """A value that is slow to make. A failure is remembered for a while too."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._making = threading.Lock()
        self._value: T | None = None
        self._failure = ""
        self._retry_at = 0.0

    def get(self) -> T:
        with self._making:
            if self._value is None and time.monotonic() >= self._retry_at:
                try:
                    self._value = self._make()
                except Exception as exc:  # noqa: BLE001 (onnxruntime's errors have no other base)
                    self._failure = str(exc)
                    self._retry_at = time.monotonic() + _RETRY_S
                    log.info("embedding model not available", extra={"cause": self._failure})
            if self._value is None:
                raise ModelMissing(self._failure)
            return self._value


class _Model:
    def __init__(self, files: ModelFiles) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        # A query is too short to share between threads, and requests run side by side anyway.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            files.network, options, ["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(files.tokenizer).compile()
        self._first, self._last = self._tokenizer.encode("", padding=None).ids
        self.run(["A model that cannot run fails here."], _TOOL_TOKENS)

    def tokens(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(
            text[:_MAX_CHARS], add_special_tokens=False, padding=None, truncation=None
        ).ids
        return ids

    def run(self, pieces: Sequence[str], most: int) -> tuple[Floats, list[int]]:
        found, starts = [self._first], []
        for piece in pieces:
            starts.append(len(found))
            found += self.tokens(piece)
        ids = np.array([[*found[: most - 1], self._last]], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        return self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0], starts


def unit(vectors: Floats) -> Floats:
    """Scale vectors to length 1. A zero vector stays as it is."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    scaled: Floats = vectors / np.maximum(lengths, 1e-9)
    return scaled


def to_bytes(vectors: Floats) -> NDArray[np.int8]:
    """Keep each vector's direction in one byte a dimension."""
    largest = np.maximum(np.abs(vectors).max(axis=-1, keepdims=True), 1e-9)
    packed: NDArray[np.int8] = np.rint(vectors * (127 / largest)).astype(np.int8)
    return packed


def from_bytes(packed: NDArray[np.int8]) -> Floats:
    return unit(packed.astype(np.float32))


def find_model(model: str) -> ModelFiles:
    """Find the model's files: in a folder, in Hugging Face's cache, or by download."""
    folder = Path(model).expanduser()
    if folder.is_dir() or folder.is_absolute() or model.startswith("."):
        network = next((folder / name for name in _NETWORKS if (folder / name).is_file()), None)
        if network is None or not (folder / "tokenizer.json").is_file():
            raise Unavailable(f"{folder} does not hold model.onnx and tokenizer.json")
        files = [network, folder / "tokenizer.json"]
    else:
        files = [_fetch(model, name) for name in _CHECKSUMS]
    checksums = [_sha256(file) for file in files]
    if model == DEFAULT_MODEL:
        for file, found, pinned in zip(files, checksums, _CHECKSUMS.values(), strict=True):
            if found != pinned:
                raise Unavailable(f"{file.resolve()} has the wrong checksum; delete it")
    return ModelFiles(files[0], files[1], hashlib.sha256("".join(checksums).encode()).hexdigest())


def download_model(folder: Path, model: str = DEFAULT_MODEL) -> None:
    """Put the model in a folder that TOOLCRIB_EMBEDDING_MODEL can name."""
    network, tokenizer, _ = find_model(model)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(network, folder / "model.onnx")
    shutil.copyfile(tokenizer, folder / "tokenizer.json")


def _fetch(model: str, name: str) -> Path:
    from huggingface_hub import constants

    # The cache's layout is documented, and the library's own look-up takes a second to import.
    cache = Path(constants.HF_HUB_CACHE) / f"models--{model.replace('/', '--')}"
    revision = _REVISION if model == DEFAULT_MODEL else "main"
    with suppress(FileNotFoundError):
        commit = (cache / "refs/main").read_text() if revision == "main" else revision
        if (cached := cache / "snapshots" / commit / name).is_file():
            return cached

    failed, started = cache / "toolcrib-download-failed", time.time()
    if failed.exists() and started - failed.stat().st_mtime < _RETRY_S:
        raise Unavailable(f"{model} could not be downloaded a few minutes ago")

    from huggingface_hub import hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(hf_hub_download(model, name, revision=revision, token=False))
    except Exception as exc:  # The library raises its own errors, httpx2's and the system's.
        if time.time() - started > _SLOW_FAILURE_S:
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
                failed.touch()
        cause = type(exc.__cause__ or exc).__name__
        raise Unavailable(f"{model} could not be downloaded: {cause}") from exc


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
