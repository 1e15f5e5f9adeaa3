"""A deployed stack, as its operator and its callers see it."""

import io
import json
import os
import subprocess
import time
import zipfile
from functools import cache
from pathlib import Path

import boto3
import httpx2

ROOT = Path(__file__).parents[2]
BUILT_TEMPLATE = ROOT / ".aws-sam/build/template.yaml"
EMULATOR = os.environ.get("EMULATOR")
EMULATOR_URL = os.environ.get("EMULATOR_URL")
OPENSEARCH_URL = os.environ.get("OPENSEARCH_URL")

aws = cache(boto3.client)


def eventually(check, timeout_s=120):
    """Return the first true result. Emulators that share two cores can be slow."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
        time.sleep(0.3)
    return result


def reachable(url):
    """Return a loopback URL as the functions have to spell it."""
    return url.replace("127.0.0.1", os.environ.get("LOOPBACK_HOST", "127.0.0.1"))


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.write(Path(__file__).with_name("functions") / name, name)
    return buffer.getvalue()


def receive(queue_url):
    """Wait for one message and take it."""
    reply = eventually(
        lambda: (
            aws("sqs")
            .receive_message(QueueUrl=queue_url, MessageAttributeNames=["All"], WaitTimeSeconds=1)
            .get("Messages")
        )
    )
    aws("sqs").delete_message(QueueUrl=queue_url, ReceiptHandle=reply[0]["ReceiptHandle"])
    attributes = {k: v["StringValue"] for k, v in reply[0].get("MessageAttributes", {}).items()}
    return reply[0]["Body"], attributes


def sam(*arguments, cwd=ROOT):
    done = subprocess.run(
        # Not the settings that a guided deploy has saved for a real account.
        [os.environ["SAM"], *arguments, "--config-env", "emulator"],
        cwd=cwd,
        env={**os.environ, "SAM_CLI_POLL_DELAY": "0.5"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


@cache
def emulated_template():
    if EMULATOR != "ministack":
        return BUILT_TEMPLATE
    # CloudFormation reads `~1` in a media type as a slash, but MiniStack has to be given one.
    copy = BUILT_TEMPLATE.with_name("ministack.yaml")
    copy.write_text(BUILT_TEMPLATE.read_text().replace("*~1*", "*/*"))
    return copy


class Stack:
    def __init__(self, name, template=None, **parameters):
        self.name = name
        # There is no X-Ray daemon here.
        self.parameters = parameters | {"Tracing": "false"}
        aws("s3").create_bucket(Bucket="toolcrib-artifacts")
        self.deploy(template)
        described = aws("cloudformation").describe_stacks(StackName=name)["Stacks"][0]
        self.outputs = {each["OutputKey"]: each["OutputValue"] for each in described["Outputs"]}
        self.environment = self.configuration("worker")["Environment"]["Variables"]
        self.api_id = httpx2.URL(self.outputs["Url"]).host.partition(".")[0]
        self.url = f"{EMULATOR_URL}/_aws/execute-api/{self.api_id}/api/"
        # The command in docs/deploy.md.
        invoke = f"remote invoke Worker --stack-name {name} --event-file events/admin-key.json"
        self.key = json.loads(sam(*invoke.split()))["key"]
        self.http = httpx2.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {self.key}"}, timeout=60
        )

    def deploy(self, template=None):
        """Create the stack, or update it in place."""
        overrides = [f"{key}={value}" for key, value in self.parameters.items()]
        sam(
            *(
                "deploy",
                "--stack-name",
                self.name,
                "--template-file",
                template or emulated_template(),
            ),
            *("--s3-bucket", "toolcrib-artifacts"),
            *("--capabilities", "CAPABILITY_IAM", "--no-confirm-changeset"),
            *("--parameter-overrides", *overrides),
        )

    def configuration(self, function):
        return aws("lambda").get_function_configuration(FunctionName=f"{self.name}-{function}")

    def api(self, method, path, body=None):
        response = self.http.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json()

    def search(self, query, mode="hybrid", **more):
        found = self.api("POST", "v1/search", {"query": query, "mode": mode, **more})
        return [tool["name"] for tool in found["tools"]]

    def finished(self, run_id, timeout_s=120):
        def read():
            run = self.api("GET", f"v1/runs/{run_id}")
            return run["status"] not in ("queued", "running") and run

        return eventually(read, timeout_s)

    def command(self, *arguments):
        """Return the arguments for `subprocess` that run the CLI against this stack."""
        return {
            "args": [ROOT / ".venv/bin/toolcrib", *arguments],
            "env": {**os.environ, "TOOLCRIB_URL": self.url, "TOOLCRIB_API_KEY": self.key},
            "text": True,
        }

    def cli(self, *arguments):
        done = subprocess.run(**self.command(*arguments), capture_output=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def put_secret(self, path, value):
        manager, name = aws("secretsmanager"), f"{self.name}/{path}"
        try:
            manager.create_secret(Name=name, SecretString=value)
        except manager.exceptions.ResourceExistsException:
            manager.put_secret_value(SecretId=name, SecretString=value)

    def send_job(self, body):
        text = body if isinstance(body, str) else json.dumps(body)
        aws("sqs").send_message(QueueUrl=self.outputs["JobsQueueUrl"], MessageBody=text)

    def logs(self):
        lines = []
        # An emulator may ignore the template's choice of log group.
        for group in aws("logs").describe_log_groups()["logGroups"]:
            if self.name in group["logGroupName"]:
                reader = aws("logs").get_paginator("filter_log_events")
                for page in reader.paginate(logGroupName=group["logGroupName"]):
                    lines += [event["message"] for event in page["events"]]
        return "\n".join(lines)

    def logged(self, *texts):
        """Count the lines of the log that hold all the texts."""
        return sum(all(text in line for text in texts) for line in self.logs().splitlines())
