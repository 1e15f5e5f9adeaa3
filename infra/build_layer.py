"""Build a Lambda layer from toolcrib and the locked Linux wheels.

Usage: build_layer.py core|sandbox FOLDER. The core layer also has the embedding model, and the
sandbox's has only Monty and pydantic.
It needs no Docker, but must run on Lambda's version of Python.
"""

import ast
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
# The layers that the template gives each function.
LAYERS = {
    "api": ["core"],
    "indexer": ["core"],
    "sandbox": ["sandbox"],
    "stream": ["core", "web-adapter"],
    "worker": ["core"],
}
# The build cannot measure a layer that AWS publishes, so it leaves this much room.
PUBLISHED_BYTES = {"web-adapter": 5_000_000}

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
    "jsonschema/benchmarks",
    "jsonschema/tests",
    "numpy/**/tests",
    "numpy/_core/_simd.*",  # For numpy's own tests.
    "numpy/_core/include",
    "numpy/f2py",
    "numpy/random/_examples",
    "numpy/testing",
    "regex/tests",
    "*.dist-info/RECORD",  # For uninstalling.
    "**/*.c",
    "**/*.pyi",
    "**/__pycache__",
]
# The rest ship as bytecode alone. Pydantic reads toolcrib's source for the descriptions of fields,
# and anyio reads its own to import lazily.
KEEPS_SOURCE = {"toolcrib", "anyio"}
AWS_SERVICES = {"dynamodb", "events", "kms", "lambda", "s3", "secretsmanager", "sqs", "sts", "xray"}
AWS_SERVICES |= {"bedrock-runtime"}  # Claude's SDK reads Bedrock's stream by this model.

# Functions in toolcrib import these only outside Lambda.
NEVER_IMPORTED = ("rich", "huggingface_hub", "google.auth", "toolcrib.scripts.local")

# Finds what pruning broke, which a deployed function would show only on first use.
SELF_TEST = f"""
import importlib, io, pkgutil, zoneinfo, toolcrib
for module in pkgutil.walk_packages(toolcrib.__path__, "toolcrib."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

# These libraries load more code or data of their own when they are first used.
import anthropic, boto3, botocore.eventstream, chardet, jsonschema, pypdf
anthropic.Anthropic(api_key="test").beta.messages
aws = boto3.Session("test", "test", region_name="us-east-1")
for service in {sorted(AWS_SERVICES)}:
    aws.client(service)
assert chardet.detect("Привет, как у вас дела?".encode("cp1251"))["encoding"]
jsonschema.Draft202012Validator.check_schema(True)
writer, pdf = pypdf.PdfWriter(), io.BytesIO()
writer.add_blank_page(10, 10)
writer.write(pdf)
assert pypdf.PdfReader(pdf).pages[0].extract_text() == ""
zoneinfo.reset_tzpath([])
zoneinfo.ZoneInfo("Asia/Tokyo")
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
AESGCM(bytes(32)).encrypt(bytes(12), b"a test", None)
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
OTLPSpanExporter()
import uvicorn
uvicorn.Config(lambda scope, receive, send: None).load()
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
    check_size("core", target)
    run_self_test(target, "\n".join([SELF_TEST, *lazy_imports(target)]))


def build_sandbox(target: Path) -> None:
    install(target, export(), "pydantic", "pydantic-monty", "--constraints", "-")
    precompile(target)
    check_size("sandbox", target)
    run_self_test(target, SANDBOX_SELF_TEST)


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
    for path in list(target.iterdir()):
        alone = path.name not in KEEPS_SOURCE
        compile = compileall.compile_dir if path.is_dir() else compileall.compile_file
        folder = f"/opt/python/{path.name}" if path.is_dir() else "/opt/python"
        if not compile(path, ddir=folder, quiet=1, legacy=alone, invalidation_mode=mode):
            sys.exit(f"{path.name} does not compile.")
        for source in list(path.rglob("*.py")) if alone else []:
            source.unlink()


def check_size(layer: str, target: Path) -> None:
    """Stop the build if any function that has this layer is too large with all of its layers."""
    sizes = {layer: size_of(target), **PUBLISHED_BYTES}
    for function in sorted((ROOT / "functions").iterdir()):
        if function.is_dir() and layer in LAYERS[function.name]:
            size = size_of(function) + sum(sizes[name] for name in LAYERS[function.name])
            print(f"{function.name} and its layers are {size / 1e6:.0f} MB.", file=sys.stderr)
            if size > MAX_BYTES:
                sys.exit(f"That is over the limit of {MAX_BYTES / 1e6:.0f} MB unzipped.")


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def lazy_imports(target: Path) -> list[str]:
    """Return the import statements inside toolcrib's functions, which importing it does not run."""
    statements = {
        ast.unparse(node)
        for source in (target / "toolcrib").rglob("*.py")
        for function in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    return sorted(line for line in statements if not line.split()[1].startswith(NEVER_IMPORTED))


def run_self_test(target: Path, self_test: str) -> None:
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
