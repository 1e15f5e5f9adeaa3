"""The functions' handlers, given events directly."""

import json
import os
import socket
import subprocess
from types import SimpleNamespace

import pytest

from tests.aws.stack import ROOT, aws, receive
from tests.standin import call, fail, say
from toolcrib.access.caller import LOCAL
from toolcrib.bootstrap import AwsApp
from toolcrib.catalog.admit import admit
from toolcrib.lambdas.worker import Worker
from toolcrib.operations.tools import delete_tool
from toolcrib.ports import Task
from toolcrib.runs.agents import Agent
from toolcrib.runs.models import RunRequest

CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
NO_FAILURES = {"batchItemFailures": []}


def sample(name):
    return json.loads((ROOT / f"events/{name}.json").read_text())


def messages(*bodies, attributes=None):
    [record] = sample("job")["Records"]
    typed = {k: {"stringValue": v, "dataType": "String"} for k, v in (attributes or {}).items()}
    return {
        "Records": [
            record | {"body": body, "messageId": os.urandom(8).hex(), "messageAttributes": typed}
            for body in bodies
        ]
    }


@pytest.fixture
def make_worker(deployed_app, claude, monkeypatch):
    """A worker in this process, on the stack's tables but with queues that nothing else reads."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
    claude.policy = lambda request: say("Done.")
    urls = {
        f"{setting}_url": aws("sqs").create_queue(QueueName=name)["QueueUrl"]
        for setting, name in {
            "jobs_queue": "toolcrib-JobsQueue",
            "steps_queue": "toolcrib-StepsQueue",
            "batch_queue": "toolcrib-BatchQueue",
            "jobs_dead_letter": "toolcrib-DeadLetters",
        }.items()
    }

    def make(**settings):
        app = AwsApp(deployed_app.settings.model_copy(update=urls | {"event_bus": ""} | settings))
        return Worker(app), app

    yield make
    for url in urls.values():
        aws("sqs").delete_queue(QueueUrl=url)


def waiting(url):
    counts = aws("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    return sum(int(counts[f"ApproximateNumberOfMessages{kind}"]) for kind in ("", "Delayed"))


@pytest.mark.parametrize(
    ("event", "function", "expected"),
    [
        ("step", "worker", NO_FAILURES),
        ("spill", "worker", NO_FAILURES),
        ("sweep", "worker", None),
        ("catalog-change", "indexer", None),
    ],
)
def test_a_deployed_function_takes_its_sample_event(stack, event, function, expected):
    reply = aws("lambda").invoke(
        FunctionName=f"{stack.name}-{function}", Payload=json.dumps(sample(event))
    )

    assert json.loads(reply["Payload"].read() or "null") == expected


def test_asking_for_the_admin_key_again_leaves_it_alone_and_says_what_to_do(stack):
    reply = aws("lambda").invoke(
        FunctionName=f"{stack.name}-worker", Payload=json.dumps(sample("admin-key"))
    )

    assert "another name" in json.load(reply["Payload"])["error"]
    assert stack.api("GET", "v1/me")["role"] == "admin"


@pytest.mark.on_ministack
class TestJobs:
    def test_a_message_that_comes_twice_is_one_run_and_needs_no_other_queue(
        self, make_worker, claude
    ):
        worker, app = make_worker()
        asked = len(claude.requests)

        for _ in range(2):
            assert worker.handle(sample("job"), CONTEXT) == NO_FAILURES

        assert len(claude.requests) == asked + 1
        assert waiting(app.settings.steps_queue_url) == waiting(app.settings.batch_queue_url) == 0

    def test_an_agents_job_makes_its_allowed_write_and_returns_json(
        self, make_worker, claude, echo
    ):
        worker, app = make_worker(prefetch=False)
        app.catalog.put([admit(echo.tool(name)) for name in ("job_label", "job_close")])
        fields = {"tools": ["job_*"], "allow": ["job_label"], "output_schema": {"type": "array"}}
        app.agents.put("nightly", Agent(callers=["@queue"], **fields))
        claude.script(call("job_label"), call("job_close"), say("[1]"))
        job = {"message": "Tidy up.", "agent": "nightly", "on_approval": "decline"}

        event = messages(json.dumps(job), json.dumps(job | {"agent": "absent"}))
        assert worker.handle(event, CONTEXT) == NO_FAILURES

        runs = [summary.run for _, summary in app.journal.summaries.latest(None, None, 20)]
        assert [run.output for run in runs if run.agent == "nightly"] == [[1]]
        assert [received.path for received in echo.received] == ["/job_label"]
        assert waiting(app.settings.jobs_dead_letter_url) == 1
        app.agents.delete("nightly")
        for name in ("job_label", "job_close"):
            delete_tool(app, LOCAL, name)

    def test_a_job_resumes_from_the_batch_queue_and_a_chat_from_the_steps_queue(
        self, make_worker, claude
    ):
        worker, app = make_worker()
        claude.script(fail(529))
        worker.handle(messages('{"message": "Hi"}'), CONTEXT)
        chat = app.runs.start(LOCAL, RunRequest(message="Hi"))
        app.backend.queue.send(Task("run", chat.id))

        job = json.loads(receive(app.settings.batch_queue_url)[0])
        assert json.loads(receive(app.settings.steps_queue_url)[0])["id"] == chat.id
        assert waiting(app.settings.steps_queue_url) == 0
        assert app.runs.cancel(LOCAL, job["id"]).caller == "@queue"
        app.runs.cancel(LOCAL, chat.id)

    def test_a_job_over_the_budget_is_put_off_and_stays_the_same_job(self, make_worker, claude):
        worker, app = make_worker()
        worker.handle(messages('{"message": "Spend some tokens."}'), CONTEXT)
        broke, _ = make_worker(caller_tokens_per_day=1)
        event, asked = messages('{"message": "Later"}'), len(claude.requests)

        assert broke.handle(event, CONTEXT) == NO_FAILURES
        assert (waiting(app.settings.jobs_queue_url), len(claude.requests)) == (1, asked)

        job_id = event["Records"][0]["messageId"]
        worker.handle(
            messages('{"message": "Later"}', attributes={"toolcrib_job_id": job_id}), CONTEXT
        )
        worker.handle(event, CONTEXT)
        assert len(claude.requests) == asked + 1

    def test_only_the_record_that_failed_comes_again(self, make_worker):
        worker, _ = make_worker(jobs_dead_letter_url="http://127.0.0.1/000000000000/missing")
        event = messages("malformed", '\ufeff{"message": "Hi"}')

        failures = worker.handle(event, CONTEXT)["batchItemFailures"]

        assert failures == [{"itemIdentifier": event["Records"][0]["messageId"]}]

    @pytest.mark.parametrize(
        "body",
        ['{"message": "Hi", "\\u0000": 1}', '{"message": "\\ud800"}', "[" * 9999, "x" * 2**20],
        ids=["control-character", "surrogate", "deep", "largest"],
    )
    def test_any_malformed_job_reaches_the_dead_letters(self, make_worker, body):
        worker, app = make_worker()

        assert worker.handle(messages(body), CONTEXT) == NO_FAILURES

        kept, attributes = receive(app.settings.jobs_dead_letter_url)
        assert body.startswith(kept)
        assert attributes["cause"].isprintable()

    def test_a_field_that_can_have_no_effect_on_a_job_is_named(self, make_worker):
        worker, app = make_worker()

        worker.handle(messages('{"message": "Hi", "wait_seconds": 5}'), CONTEXT)

        assert "wait_seconds" in receive(app.settings.jobs_dead_letter_url)[1]["cause"]


SEARCH = """
import json, sys
from types import SimpleNamespace
from handler import handle
context = SimpleNamespace(
    function_name="api", memory_limit_in_mb=1, invoked_function_arn="arn", aws_request_id="1"
)
reply = handle(json.load(sys.stdin), context)
assert reply["statusCode"] == 200, reply
assert "anthropic" not in sys.modules
"""


@pytest.mark.on_ministack
@pytest.mark.not_on_own
def test_a_search_imports_no_anthropic_and_its_trace_holds_no_key_or_query(stack):
    """On the layer alone. The deployed stacks have no X-Ray daemon, so they do not trace."""
    event = json.dumps(sample("api")).replace("KEY", stack.key)
    with socket.socket(type=socket.SOCK_DGRAM) as daemon:
        daemon.bind(("127.0.0.1", 0))
        daemon.settimeout(1)
        traced = {
            "PYTHONPATH": str(ROOT / ".aws-sam/build/CoreLayer/python"),
            "POWERTOOLS_TRACE_DISABLED": "false",
            "LAMBDA_TASK_ROOT": str(ROOT / "functions/api"),
            "AWS_XRAY_DAEMON_ADDRESS": f"127.0.0.1:{daemon.getsockname()[1]}",
            "_X_AMZN_TRACE_ID": f"Root=1-{1:08x}-{1:024x};Parent={1:016x};Sampled=1",
        }
        subprocess.run(
            [os.environ["PYTHON"], "-S", "-B", "-c", SEARCH],
            input=event.encode(),
            cwd=traced["LAMBDA_TASK_ROOT"],
            env=os.environ | stack.environment | traced,
            check=True,
        )
        trace = b""
        while b"## " not in trace:  # The handler's own segment comes last.
            trace += daemon.recv(65_536)

    assert b"GetItem" in trace
    assert stack.key.encode() not in trace
    assert b"refund" not in trace
