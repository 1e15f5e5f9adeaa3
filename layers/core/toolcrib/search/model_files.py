"""Find the embedding model's files: in a folder, in Hugging Face's cache, or by download."""

import hashlib
import shutil
import time
from contextlib import suppress
from pathlib import Path

from toolcrib.errors import Unavailable

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_CHECKSUMS = {
    "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
}
# Where a folder may hold the network: as `download_model` leaves it, or as on Hugging Face.
_NETWORKS = ("model.onnx", "model_quantized.onnx", "onnx/model_quantized.onnx", "onnx/model.onnx")

# How long a model that could not be had is left alone.
RETRY_S = 300
# A download that takes longer than this to fail is not tried by each new process.
_SLOW_FAILURE_S = 3


def find_model(model: str) -> tuple[Path, Path, str]:
    """Return the network's file, the tokenizer's file and a checksum of both."""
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
    return files[0], files[1], hashlib.sha256("".join(checksums).encode()).hexdigest()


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
    if failed.exists() and started - failed.stat().st_mtime < RETRY_S:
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
