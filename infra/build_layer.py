"""Build a Lambda layer from toolcrib and the locked Linux wheels.

Usage: build_layer.py core|sandbox FOLDER. The core layer also has the embedding model, and the
sandbox's has only Monty and pydantic.
It needs no Docker, but must run on Lambda's version of Python.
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
    *("typer", "rich", "tzlocal"),  # The command line.
    "pydantic-monty",  # Scripts run in a function of their own.
    "huggingface-hub",  # The model's download.
    "opensearch-protobufs",  # OpenSearch over gRPC.
    "flatbuffers",  # onnxruntime's tools for converting models.
]
UNUSED_FILES = [
    "bin",
    "toolcrib/cli",
    "toolcrib/scripts/local.py",
    "toolcrib/scripts/session.py",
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
BYTECODE_ONLY = {
    "google",
    "opentelemetry",
    "anthropic",
    "aws_lambda_powertools",
    "numpy",
    "opensearchpy",
    "slack_sdk",
}
AWS_SERVICES = {"dynamodb", "events", "kms", "lambda", "s3", "secretsmanager", "sqs", "sts", "xray"}
AWS_SERVICES |= {"bedrock-runtime"}  # Claude's SDK reads Bedrock's stream by this model.

# Finds what pruning broke, which a deployed function would show only on first use.
SELF_TEST = """
import importlib, pkgutil, toolcrib
for module in pkgutil.walk_packages(toolcrib.__path__, "toolcrib."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
import anthropic, opensearchpy.helpers, regex, jsonschema
import opentelemetry.exporter.otlp.proto.http.trace_exporter
import botocore.eventstream, botocore.session
botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("ResponseStream")
from toolcrib.search.embedding import Embedder
assert Embedder("./embedding-model").embed(["a test"]).shape[0] == 1
"""
SANDBOX_SELF_TEST = """
from pathlib import Path
from toolcrib.scripts.local import LocalSandbox
from toolcrib.scripts.script import Script
import toolcrib.scripts.remote
script = Script(id="test", code="1 + 1", now=0, timezone="Asia/Tokyo")
assert LocalSandbox(Path("bin/monty").resolve()).advance(script, []).output == "2"
"""


def build_core(target: Path) -> None:
    locked = export(*(f"--prune={name}" for name in UNUSED_PACKAGES))
    install(target, locked, "--no-deps", "-r", "-")
    prune(target)
    add_model(target)
    precompile(target)
    check(target, SELF_TEST)


def build_sandbox(target: Path) -> None:
    install(target, export(), "pydantic", "pydantic-monty", "--constraints", "-")
    precompile(target)
    check(target, SANDBOX_SELF_TEST)


def export(*options: str) -> bytes:
    command = [UV, "export", "-q", "--frozen", "--no-default-groups", "--no-emit-project"]
    return subprocess.check_output([*command, *options, "--python", sys.executable], cwd=ROOT)


def install(target: Path, locked: bytes, *what: str) -> None:
    command = [UV, "pip", "install", "-q", "--target", str(target), "--python", sys.executable]
    # Amazon Linux 2023 has glibc 2.34.
    command += ["--python-platform", f"{MACHINE}-manylinux_2_34", "--only-binary", ":all:"]
    subprocess.run([*command, "--link-mode", "copy", *what], input=locked, check=True)
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "layers/core/toolcrib", target / "toolcrib", ignore=no_bytecode)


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


def check(target: Path, self_test: str) -> None:
    files = [*target.rglob("*"), *(ROOT / "functions").rglob("*")]
    size = sum(path.stat().st_size for path in files if path.is_file())
    print(f"The layer and functions are {size / 1e6:.0f} MB unzipped.", file=sys.stderr)
    if size > MAX_BYTES:
        sys.exit(f"That is over the limit of {MAX_BYTES / 1e6:.0f} MB.")
    if (sys.platform, platform.machine()) == ("linux", MACHINE):
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "POWERTOOLS_TRACE_DISABLED": "1"}
        quiet["AWS_EC2_METADATA_DISABLED"] = "true"
        # Without site-packages, so that only the layer is on the path.
        command = [sys.executable, "-S", "-B", "-c", self_test]
        if subprocess.run(command, cwd=target, env=quiet).returncode:
            sys.exit("The layer cannot import something that it needs.")


if __name__ == "__main__":
    layer, folder = sys.argv[1:]
    {"core": build_core, "sandbox": build_sandbox}[layer](Path(folder).resolve() / "python")
