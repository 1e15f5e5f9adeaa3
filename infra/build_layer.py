"""Build the Lambda layer: toolcrib, the locked Linux wheels and the embedding model.

Usage: build_layer.py FOLDER. It needs no Docker, but must run on Lambda's version of Python.
"""

import compileall
import os
import platform
import py_compile
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = os.environ.get("UV", "uv")
# The template's architecture. An emulator runs functions on its host's instead.
MACHINE = os.environ.get("LAYER_MACHINE", "x86_64")

# Lambda takes 250 MB of code and layers, unzipped. The rest is left for a monitoring layer.
MAX_BYTES = 220_000_000

# Each goes with whatever only it needs.
UNUSED_PACKAGES = [
    *("typer", "rich"),  # The command line.
    "pydantic-monty",  # Scripts run in a function of their own.
    "huggingface-hub",  # The model's download.
    "opensearch-protobufs",  # OpenSearch over gRPC.
    *("protobuf", "flatbuffers"),  # onnxruntime's tools for converting models.
]
UNUSED_FILES = [
    "bin",
    "toolcrib/cli",
    "toolcrib/scripts/local.py",
    "aws_lambda_powertools/event_handler",
    "boto3/data",
    "boto3/examples",
    "onnxruntime/capi/libonnxruntime.so*",  # The Python module has its own copy.
    "onnxruntime/backend",
    "onnxruntime/datasets",
    "onnxruntime/quantization",
    "onnxruntime/tools",
    "onnxruntime/transformers",
    "numpy/**/tests",
    "numpy/_core/include",
    "numpy/f2py",
    "numpy/random/_examples",
    "numpy/testing",
    "regex/tests",
    "**/*.pyi",
    "**/__pycache__",
]
# They have much source, which only a traceback would read.
BYTECODE_ONLY = {"anthropic", "aws_lambda_powertools", "numpy", "opensearchpy", "slack_sdk"}
AWS_SERVICES = {"dynamodb", "events", "lambda", "s3", "secretsmanager", "sqs", "sts", "xray"}

# Finds what pruning broke, which a deployed function would show only on first use.
SELF_TEST = """
import importlib, pkgutil, toolcrib
for module in pkgutil.walk_packages(toolcrib.__path__, "toolcrib."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
import anthropic, opensearchpy.helpers, regex, jsonschema
from toolcrib.search.embedding import Embedder
assert Embedder("./embedding-model").embed(["a test"]).shape[0] == 1
"""


def install(target: Path) -> None:
    export = [UV, "export", "-q", "--frozen", "--no-default-groups", "--no-emit-project"]
    export += [f"--prune={name}" for name in UNUSED_PACKAGES]
    locked = subprocess.check_output([*export, "--python", sys.executable], cwd=ROOT)
    command = [UV, "pip", "install", "-q", "--target", str(target), "--python", sys.executable]
    # Amazon Linux 2023 has glibc 2.34.
    command += ["--python-platform", f"{MACHINE}-manylinux_2_34", "--only-binary", ":all:"]
    command += ["--no-deps", "--link-mode", "copy", "-r", "-"]
    subprocess.run(command, input=locked, check=True)
    shutil.copytree(ROOT / "layers/core/toolcrib", target / "toolcrib")


def prune(target: Path) -> None:
    services = [path for path in (target / "botocore/data").iterdir() if path.is_dir()]
    unused = [path for path in services if path.name not in AWS_SERVICES]
    for path in unused + [path for pattern in UNUSED_FILES for path in target.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def add_model(target: Path) -> None:
    sys.path.insert(0, str(ROOT / "layers/core"))
    from toolcrib.search.embedding import download_model

    download_model(target / "embedding-model")


def precompile(target: Path) -> None:
    # Lambda cannot write bytecode, and SAM resets the file times that ordinary bytecode checks.
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    for path in target.iterdir():
        alone = path.name in BYTECODE_ONLY
        compile = compileall.compile_dir if path.is_dir() else compileall.compile_file
        folder = f"/opt/python/{path.name}" if path.is_dir() else "/opt/python"
        if not compile(path, ddir=folder, quiet=1, legacy=alone, invalidation_mode=mode):
            sys.exit(f"{path.name} does not compile.")
        for source in list(path.rglob("*.py")) if alone else []:
            source.unlink()


def check(target: Path) -> None:
    files = [*target.rglob("*"), *(ROOT / "functions").rglob("*")]
    size = sum(path.stat().st_size for path in files if path.is_file())
    print(f"The layer and functions are {size / 1e6:.0f} MB unzipped.", file=sys.stderr)
    if size > MAX_BYTES:
        sys.exit(f"That is over the limit of {MAX_BYTES / 1e6:.0f} MB.")
    if (sys.platform, platform.machine()) == ("linux", MACHINE):
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "POWERTOOLS_TRACE_DISABLED": "1"}
        quiet["AWS_EC2_METADATA_DISABLED"] = "true"
        # Without site-packages, so that only the layer is on the path.
        command = [sys.executable, "-S", "-B", "-c", SELF_TEST]
        if subprocess.run(command, cwd=target, env=quiet).returncode:
            sys.exit("The layer cannot import something that it needs.")


if __name__ == "__main__":
    for step in (install, prune, add_model, precompile, check):
        step(Path(sys.argv[1]).resolve() / "python")
