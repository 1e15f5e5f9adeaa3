"""Time new processes beside the libraries that they cannot do without.

python -m tests.benchmarks.cold_start [ROUNDS]

The times are the processor's. A process ends just before it would connect to Claude.
"""

import os
import subprocess
import sys
from statistics import median

from tests.benchmarks.catalogs import loaded
from tests.benchmarks.invented import invented_tools
from toolcrib.search.embedding import DEFAULT_MODEL, find_model

UNUSED_URL = "http://127.0.0.1:9"
END_AT_FIRST_CALL = """
import os, sys
sys.addaudithook(lambda event, _: event == "socket.connect" and os._exit(0))
"""
# A floor gets toolcrib's setting of the cycle collector, so that the setting earns nothing here.
FLOOR = "import gc; gc.set_threshold(50_000)\n"
WORDS = "import numpy, pydantic, pydantic_settings, sqlite3, Stemmer\n"
MODELS = """
import anthropic, onnxruntime, tokenizers
onnxruntime.InferenceSession({network!r})
tokenizers.Tokenizer.from_file({tokenizer!r}).compile()
anthropic.Anthropic().beta.messages.create(model="any", max_tokens=1, messages=[])
"""
AWS = """
import aws_lambda_powertools.utilities.batch, boto3
aws_lambda_powertools.Logger(), aws_lambda_powertools.Tracer(patch_modules=["botocore"])
for service in ("dynamodb", "s3", "secretsmanager", "sqs"):
    boto3.client(service, "us-east-1", aws_access_key_id="dummy", aws_secret_access_key="dummy")
"""
# The worker's own imports and AWS clients, and then a run on the local backend.
WORKER = f"""
import toolcrib.bootstrap, toolcrib.lambdas.telemetry, toolcrib.lambdas.worker
from toolcrib.backends.aws import blobs, secrets, store, words
{AWS}
toolcrib.Client().ask("refund an order")
"""


def command(*arguments):
    return f"sys.argv[1:] = {arguments!r}\nfrom toolcrib.cli import main; main()"


def seconds(program, environment):
    before = os.times()
    code = END_AT_FIRST_CALL + program
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True)
    after = os.times()
    user_s = after.children_user - before.children_user
    return user_s + after.children_system - before.children_system


def main(rounds=7):
    network, tokenizer, _ = map(str, find_model(DEFAULT_MODEL))
    models = WORDS + MODELS.format(network=network, tokenizer=tokenizer)
    pairs = {
        "`toolcrib --help`": (command("--help"), "import typer"),
        "A bm25 search": (command("search", "refund", "--mode", "bm25"), f"import typer\n{WORDS}"),
        "`toolcrib ask`": (command("ask", "refund an order"), f"import typer\n{models}"),
        "The worker function": (WORKER, AWS + models),
    }
    print("| A new process | Time | Floor | Ratio |\n|---|--:|--:|--:|")
    with loaded(invented_tools(100, UNUSED_URL)) as home:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ANTHROPIC_", "AWS_", "TOOLCRIB_"))
        }
        environment |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": UNUSED_URL}
        environment |= {"TOOLCRIB_HOME": home, "ORT_DISABLE_TELEMETRY": "1"}
        for name, (program, floor) in pairs.items():
            turns = [
                (seconds(program, environment), seconds(FLOOR + floor, environment))
                for _ in range(int(rounds))
            ]
            ours, least = map(median, zip(*turns, strict=True))
            print(f"| {name} | {ours:.2f} s | {least:.2f} s | {ours / least:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
