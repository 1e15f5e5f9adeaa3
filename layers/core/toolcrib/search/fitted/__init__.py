"""The numbers that `python -m tests.benchmarks.fit` writes. docs/benchmarks.md has the method."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from toolcrib.search.embedding import Floats

WEIGHTS = Path(__file__).with_name("weights.json")
ADAPTER = Path(__file__).with_name("adapter.npy")


@cache
def _weights() -> dict[str, Any]:
    weights: dict[str, Any] = json.loads(WEIGHTS.read_text("utf-8"))
    return weights


@cache
def _adapter() -> Floats:
    factors: Floats = np.load(ADAPTER, allow_pickle=False).astype(np.float32)
    return factors


def weigh(purpose: str, signals: Mapping[str, Any]) -> Any:
    """Return the weighted sum of the signals, which are numbers or arrays of one length."""
    weights = _weights()[purpose]
    return np.vecdot(np.array(list(signals.values())).T, [weights[name] for name in signals])


def adapt(query: Floats, model_tag: str) -> Floats:
    """Turn a query's vector toward the way that APIs word the job. Another model gets zeros."""
    if model_tag != _weights()["model"]:
        return np.zeros_like(query)
    down, up = _adapter()
    adapted: Floats = np.vecdot(up.T, np.vecdot(down, query))
    return adapted
