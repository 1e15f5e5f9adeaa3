"""Sentence embeddings from a small ONNX model, in process."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from toolcrib.errors import Unavailable
from toolcrib.search.model_files import RETRY_S, find_model

Floats = NDArray[np.float32]
T = TypeVar("T")

# The length that the default model was trained on.
_TOOL_TOKENS = 128
# Room for a query of 500 characters in most scripts.
_QUERY_TOKENS = 256
# More text than those tokens can hold, so that a huge text is not tokenized for nothing.
_MAX_CHARS = 2000

log = logging.getLogger(__name__)


class ModelMissing(Unavailable):
    """The embedding model cannot be had. The message is the cause."""


class Embedder:
    """Fetches and loads the model on first use. Raises ModelMissing if it cannot be had."""

    def __init__(self, model: str) -> None:
        self._files = _Once(lambda: find_model(model))
        self._model = _Once(lambda: _Model(*self._files.get()[:2]))

    def tag(self) -> str:
        """Name the model by its content, without loading it. Vectors of two tags do not mix."""
        return self._files.get()[2][:16]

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
                    self._retry_at = time.monotonic() + RETRY_S
                    log.info("embedding model not available", extra={"cause": self._failure})
            if self._value is None:
                raise ModelMissing(self._failure)
            return self._value


class _Model:
    def __init__(self, network: Path, tokenizer: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        # A query is too short to share between threads, and requests run side by side anyway.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._first, self._last = self._tokenizer.encode("", padding=None).ids
        self.run(["A model that cannot run fails here."], _TOOL_TOKENS)

    def run(self, pieces: Sequence[str], most: int) -> tuple[Floats, list[int]]:
        found, starts = [self._first], []
        for piece in pieces:
            starts.append(len(found))
            found += self._tokenizer.encode(
                piece[:_MAX_CHARS], add_special_tokens=False, padding=None, truncation=None
            ).ids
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
