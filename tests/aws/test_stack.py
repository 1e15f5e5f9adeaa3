"""The deployed stack, from outside. The tests share it, and the slowest come last."""

import asyncio
import json
import re
import subprocess
import threading
import time

import httpx2
import pytest

from tests.aws.stack import Stack, aws, eventually, reachable, receive, zipped
from tests.e2e.test_examples import blocks, shell
from tests.standin import call, say
from tests.standin.server import Server
from tests.unit.runs.test_attachments import PNG, file

WEBHOOK_KEY = "whsec_dGhlIGtleSBvZiB0aGUgdGVzdHMnIHdlYmhvb2s="
ANY = {"type": "object"}


@pytest.fixture
def service():
    """A team's HTTP service. It keeps its requests, and answers once `open` is set."""

    def answer(method, path, headers, body):
        server.requests.append((headers, body))
        server.open.wait(200)
        return 200, {"content-type": "text/plain"}, b"done"

    server = Server(answer)
    server.requests, server.open = [], threading.Event()
    server.open.set()
    server.target = {"type": "http", "method": "POST", "url": reachable(server.url)}
    yield server
    server.open.set()
    server.stop()


def put_tool(stack, name, target, **more):
    tool = {"name": name, "input_schema": ANY, "target": target, "requires_approval": False}
    return stack.api("PUT", f"v1/tools/{name}", tool | more)


def using(name, arguments=None):
    """A policy for Claude: find the tool, call it, and repeat its result."""

    def policy(request):
        if request.results and not request.references:
            return say(request.result_text)
        if name in request.loaded:
            return call(name, arguments)
        return call("search_tools", {"query": name})

    return policy


def indexed(stack):
    def level():
        status = stack.api("GET", "v1/index")
        assert status["model_error"] is None
        return not (status["behind"] or status["rebuilding"])

    eventually(level)


def queries_served(stack, opensearch_url):
    stats = httpx2.get(f"{opensearch_url}/{stack.name}-*/_stats/search", timeout=60).json()
    return stats["_all"]["total"]["search"]["query_total"]


@pytest.fixture(scope="module")
def five_servers(stack, shared):
    stack.cli("import", shared / "retrieval/five-servers/tools.jsonl")
    indexed(stack)


@pytest.fixture
def replies(stack, request):
    url = aws("sqs").create_queue(QueueName=f"{stack.name}-replies{id(request)}")["QueueUrl"]
    stack.cli("destinations", "add", "replies", "--queue", url)
    return url


def test_the_health_check_and_the_console_need_no_key_and_the_rest_does(stack):
    refused = httpx2.get(f"{stack.url}v1/tools", timeout=60)

    assert httpx2.get(f"{stack.url}health", timeout=60).status_code == 200
    assert "<title>" in httpx2.get(stack.url, timeout=60).text
    assert refused.status_code == 401
    assert "key" in refused.json()["detail"]


def test_the_api_has_no_stage_but_the_throttled_one(stack):
    stages = aws("apigateway").get_stages(restApiId=stack.api_id)["item"]

    assert [stage["stageName"] for stage in stages] == ["api"]


def test_imported_tools_are_found_in_all_three_modes(stack, five_servers):
    assert "github__create_pull_request" in stack.search("propose my branch for merging")
    assert "github__create_pull_request" in stack.search("create pull request", "bm25")
    assert stack.search("^slack__.*reply", "regex") == ["slack__slack_reply_to_thread"]


def test_opensearch_serves_bm25_also_during_and_after_a_rebuild(
    stack, five_servers, opensearch_url
):
    def indexes():
        return set(httpx2.get(f"{opensearch_url}/{stack.name}-*", timeout=60).json())

    old, expected = indexes(), stack.search("list dashboards", "bm25")

    def finds():
        assert stack.search("list dashboards", "bm25") == expected
        return True

    eventually(lambda: finds() and queries_served(stack, opensearch_url))
    with subprocess.Popen(**stack.command("reindex")) as reindex:
        eventually(lambda: finds() and reindex.poll() is not None and not indexes() & old)

    assert reindex.returncode == 0
    assert len(indexes()) == 1
    eventually(lambda: finds() and queries_served(stack, opensearch_url))


def test_a_new_tool_is_found_and_a_deleted_one_is_gone_at_once(stack, five_servers):
    put_tool(stack, "feed_the_axolotl", None)
    assert stack.search("axolotl", "bm25") == ["feed_the_axolotl"]
    indexed(stack)

    stack.api("DELETE", "v1/tools/feed_the_axolotl")

    for mode in ("hybrid", "bm25", "regex"):
        assert "feed_the_axolotl" not in stack.search("axolotl", mode)


def test_a_huge_schema_comes_back_as_it_was_stored(stack):
    codes = [f"{n * 2654435761 % 2**64:x}" for n in range(8000)]
    schema = {"type": "object", "properties": {"z": {"multipleOf": 0.1}, "a": {"enum": codes}}}

    put_tool(stack, "huge", None, input_schema=schema)

    stored = stack.api("GET", "v1/tools/huge")
    assert json.dumps((stored.get("original") or stored)["input_schema"]) == json.dumps(schema)
    indexed(stack)
    stack.api("DELETE", "v1/tools/huge")


def test_a_run_finds_and_calls_a_lambda_function(stack, five_servers, claude, make_function):
    put_tool(stack, "check_stock", {"type": "lambda", "function": make_function("tool-stock")})
    claude.policy = using("check_stock", {"sku": "é-7"})

    run = stack.finished(stack.api("POST", "v1/runs", {"message": "Any left, Zanzibar?"})["id"])

    assert (run["status"], json.loads(run["text"])) == ("completed", {"sku": "é-7", "in_stock": 42})
    failed = stack.api("POST", "v1/tools/check_stock/call", {"input": {"sku": "broken"}})
    assert failed["is_error"]
    assert "no such shelf" in failed["content"]
    eventually(lambda: stack.logged('"run ended"', run["id"]))
    read = sum(count for kind, count in run["usage"].items() if kind.endswith("input_tokens"))
    eventually(lambda: stack.logged('"RunsCompleted"', f'"InputTokens":[{read}.0]'))
    assert not re.search(f"Zanzibar|{claude.api_key}|{stack.key}", stack.logs())


@pytest.mark.on_ministack
@pytest.mark.not_on_own
def test_a_tool_reaches_only_the_functions_that_the_parameter_allows(stack, make_function):
    for function in (make_function("other"), stack.configuration("worker")["FunctionArn"]):
        put_tool(stack, "off_limits", {"type": "lambda", "function": function}, read_only=True)

        result = stack.api("POST", "v1/tools/off_limits/call", {"input": {"sku": "1"}})

        assert result["is_error"]
        assert "AccessDenied" in result["content"]


def test_a_tool_signs_its_request_as_an_allowed_role(stack, service, role):
    auth = {"type": "sigv4", "role_arn": role, "service": "execute-api", "region": "eu-west-1"}
    put_tool(stack, "signed", service.target, auth=auth, read_only=True)

    result = stack.api("POST", "v1/tools/signed/call", {"input": {}})

    assert result["content"] == "done"
    [(headers, _)] = service.requests
    assert "/eu-west-1/execute-api/aws4_request" in headers["authorization"]
    assert headers["x-amz-security-token"]


def test_a_repeated_job_is_one_run_whose_result_reaches_the_queue_and_the_bus(
    stack, claude, service, replies
):
    heard = aws("sqs").create_queue(QueueName=f"{stack.name}-events")["QueueUrl"]
    arn = f"arn:aws:sqs:us-east-1:000000000000:{stack.name}-events"
    allowed = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}}
    policy = {"Statement": [allowed | {"Action": "sqs:SendMessage", "Resource": arn}]}
    aws("sqs").set_queue_attributes(QueueUrl=heard, Attributes={"Policy": json.dumps(policy)})
    pattern = json.dumps({"source": ["toolcrib"], "detail": {"thread_id": ["order-7"]}})
    aws("events").put_rule(Name="runs", EventBusName=stack.name, EventPattern=pattern)
    aws("events").put_targets(
        Rule="runs", EventBusName=stack.name, Targets=[{"Id": "q", "Arn": arn}]
    )
    put_tool(stack, "send_refund", service.target)
    claude.policy = using("send_refund")
    job = {
        "message": "Pay it.",
        "reply_to": "replies",
        "idempotency_key": "7",
        "thread_id": "order-7",
    }

    stack.send_job(job)
    stack.send_job(job)

    body, attributes = receive(replies)
    run, event = json.loads(body), json.loads(receive(heard)[0])
    assert run == stack.api("GET", f"v1/runs/{run['id']}")
    assert (run["status"], run["text"], run["caller"]) == ("completed", "done", "@queue")
    assert attributes["delivery_id"].startswith("msg_")
    assert (event["detail-type"], event["detail"]["run_id"]) == ("Run completed", run["id"])
    eventually(lambda: stack.logged('"job accepted"', run["id"]) == 2)
    assert len(service.requests) == 1


def test_the_batch_in_the_docs_gets_every_answer(stack, claude, replies, tmp_path):
    [setup, *_], [program] = blocks("docs/queues.md", "sh"), blocks("docs/queues.md", "python")
    (tmp_path / "batch.py").write_text(program)
    (tmp_path / "messages.txt").write_text("".join(f"Job {n}\n\n" for n in range(6)))
    claude.policy = lambda request: say(f"{request.user_text} is done.")
    variables = {"JOBS_QUEUE_URL": stack.outputs["JobsQueueUrl"], "REPLY_QUEUE_URL": replies}

    output = shell(f"cd {tmp_path}\n{setup}", tmp_path, **stack.command()["env"], **variables)

    assert sorted(re.findall(r"completed Job (\d+) is done", output), key=int) == [
        str(n) for n in range(6)
    ]


def test_a_result_reaches_a_webhook_signed(stack, claude, service):
    from standardwebhooks import Webhook

    stack.put_secret("tools/hook_key", WEBHOOK_KEY)
    stack.cli(
        *("destinations", "add", "hook", "--webhook", service.target["url"], "--secret", "hook_key")
    )
    claude.policy = lambda request: say("Grüße")

    stack.send_job({"message": "Hello", "reply_to": "hook"})

    [(headers, body)] = eventually(lambda: service.requests)
    assert Webhook(WEBHOOK_KEY).verify(body, dict(headers))["text"] == "Grüße"


@pytest.mark.parametrize(
    ("job", "cause"),
    [("{not json", "Invalid JSON"), ('{"message": "Hi", "reply_to": "nobody"}', "no destination")],
)
def test_a_malformed_job_is_a_dead_letter_with_its_cause(stack, job, cause):
    stack.send_job(job)

    body, attributes = receive(stack.outputs["JobsDeadLettersUrl"])
    assert body == job
    assert cause in attributes["cause"]


def test_deleting_a_thread_deletes_its_long_results(stack, claude, deployed_app):
    def kept():
        bucket = deployed_app.settings.bucket
        return aws("s3").list_objects_v2(Bucket=bucket, Prefix="results/")["KeyCount"]

    of_other_threads = kept()
    put_tool(stack, "read_the_ledger", None)
    claude.policy = using("read_the_ledger")
    run = stack.finished(stack.api("POST", "v1/runs", {"message": "Go", "thread_id": "t1"})["id"])
    result = {"call_id": run["pending"][0]["call_id"], "content": "a line\n" * 100_000}
    stack.api("POST", f"v1/runs/{run['id']}/tool-results", result)
    assert stack.finished(run["id"])["status"] == "completed"
    assert kept() == of_other_threads + 1

    stack.api("DELETE", "v1/threads/t1")

    assert kept() == of_other_threads


@pytest.mark.on_ministack  # LocalStack does not take */* as a binary media type.
def test_an_attachment_reaches_claude_and_comes_back_through_the_gateway(stack, claude):
    claude.policy = lambda request: say("Seen.")
    body = {"message": "See.", "thread_id": "t2", "attachments": [file("a.png", "image/png", PNG)]}

    run = stack.finished(stack.api("POST", "v1/runs", body)["id"])

    assert body["attachments"][0]["data"] in json.dumps(claude.requests[-1].messages)
    [info] = stack.api("GET", f"v1/runs/{run['id']}/events")["events"][0]["files"]
    assert stack.http.get(f"v1/runs/{run['id']}/files/{info['id']}").content == PNG
    stack.api("DELETE", "v1/threads/t2")


def test_the_official_mcp_client_lists_searches_and_calls(stack, five_servers, service):
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    put_tool(stack, "ping_the_lighthouse", service.target, read_only=True)

    async def converse():
        async with (
            httpx2.AsyncClient(headers=stack.http.headers, timeout=60) as http,
            Client(streamable_http_client(f"{stack.url}mcp", http_client=http)) as client,
        ):
            return (
                await client.list_tools(),
                await client.call_tool("search_tools", {"query": "lighthouse"}),
                await client.call_tool(
                    "call_tool", {"name": "ping_the_lighthouse", "arguments": {}}
                ),
            )

    listed, found, called = asyncio.run(converse())

    assert {"search_tools", "call_tool"} <= {tool.name for tool in listed.tools}
    assert "ping_the_lighthouse" in found.content[0].text
    assert called.content[0].text == "done"


def test_a_run_that_outlasts_the_gateway_gets_202_and_ends_in_the_worker(stack, claude, service):
    put_tool(stack, "slow_export", service.target, timeout_seconds=120)
    claude.policy = using("slow_export")
    service.open.clear()
    began = time.monotonic()

    accepted = stack.http.post("v1/runs", json={"message": "Go"})
    time.sleep(max(began + 30 - time.monotonic(), 0))
    service.open.set()

    assert accepted.status_code == 202
    assert stack.finished(accepted.json()["id"])["text"] == "done"
    assert len(service.requests) == 1


def test_search_answers_while_opensearch_is_down_and_a_metric_says_so(
    stack, five_servers, opensearch_url
):
    indexed(stack)
    expected = stack.search("list dashboards", "bm25")
    failures = stack.logged('"OpenSearchFailures":')

    def counted():
        assert stack.search("list dashboards", "bm25") == expected
        return stack.logged('"OpenSearchFailures":') > failures

    httpx2.post(f"{opensearch_url}/{stack.name}-*/_close", timeout=60).raise_for_status()
    try:
        eventually(counted)
    finally:
        httpx2.post(f"{opensearch_url}/{stack.name}-*/_open", timeout=60)


@pytest.mark.on_localstack
def test_a_worker_that_times_out_in_a_call_leaves_a_finished_run_and_one_call(
    stack, claude, service
):
    functions, worker = aws("lambda"), {"FunctionName": f"{stack.name}-worker"}
    code = httpx2.get(functions.get_function(**worker)["Code"]["Location"]).content

    def replace(zip_file, timeout_s):
        functions.update_function_code(**worker, ZipFile=zip_file)
        functions.get_waiter("function_updated_v2").wait(**worker)
        functions.update_function_configuration(**worker, Timeout=timeout_s)
        functions.get_waiter("function_updated_v2").wait(**worker)

    put_tool(stack, "wire_money", service.target, timeout_seconds=120)
    claude.policy = using("wire_money")
    service.open.clear()
    # Time enough for a cold start and two model calls, also on a busy machine.
    timeout_s = 40
    replace(zipped("handler.py"), timeout_s)
    try:
        run = stack.api("POST", "v1/runs", {"message": "Go", "wait_seconds": 0})
        eventually(lambda: service.requests, 180)
        time.sleep(timeout_s)
    finally:
        replace(code, 900)

    # Nothing but the sweep's schedule resumes it, once the lease has run out.
    run = stack.finished(run["id"], 240)
    assert run["status"] == "completed"
    assert "unknown" in run["text"]
    assert len(service.requests) == 1


@pytest.mark.on_ministack
def test_a_stack_without_opensearch_or_any_option_searches_and_says_what_it_lacks(name, standin):
    stack = Stack(f"{name}bare", SearchIndex="none", ClaudeBaseUrl=reachable(standin.url))
    put_tool(stack, "refund_order", None, description="Give a customer their money back.")
    indexed(stack)

    run = stack.finished(stack.api("POST", "v1/runs", {"message": "Hi"})["id"], 30)

    assert (
        stack.search("reimburse a purchase") == stack.search("refund", "bm25") == ["refund_order"]
    )
    assert f"{name}bare/own/anthropic_api_key" in run["error"]
    made = aws("cloudformation").describe_stack_resources(StackName=stack.name)["StackResources"]
    assert not [each for each in made if "OpenSearch" in each["ResourceType"]]
    aws("cloudformation").delete_stack(StackName=stack.name)


@pytest.mark.on_ministack
def test_a_stack_takes_an_existing_domain_and_claude_platform_on_aws(name, opensearch_url):
    stack = Stack(
        f"{name}joined",
        SearchIndex="existing",
        OpenSearchEndpoint=reachable(opensearch_url),
        OpenSearchArn="arn:aws:es:us-east-1:000000000000:domain/ours",
        SearchIndexPrefix=f"{name}joined",
        ClaudeWorkspaceId="wrkspc_1",
        AlarmTopicArn=aws("sns").create_topic(Name=name)["TopicArn"],
    )
    put_tool(stack, "refund_order", None)
    indexed(stack)

    assert stack.search("refund", "bm25") == ["refund_order"]
    eventually(lambda: stack.search("refund", "bm25") and queries_served(stack, opensearch_url))
    role = stack.configuration("worker")["Role"].rpartition("/")[2]
    granted = ""
    for policy in aws("iam").list_attached_role_policies(RoleName=role)["AttachedPolicies"]:
        granted += str(aws("iam").get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1"))
    for action in (":CreateInference", "sts:GetWebIdentityToken", "sts:TagGetWebIdentityToken"):
        assert action in granted
    aws("cloudformation").delete_stack(StackName=stack.name)


@pytest.mark.on_ministack
def test_ten_thousand_tools_are_imported_and_listed_within_lambdas_limits(stack, tmp_path):
    """Through a proxy that refuses what AWS would, because no emulator does."""

    def limited(method, path, headers, body):
        kept = {
            name: headers[name] for name in ("authorization", "content-type") if name in headers
        }
        reply = httpx2.request(method, stack.url + path[1:], headers=kept, content=body, timeout=29)
        assert len(body) * 4 / 3 < 6e6
        assert len(json.dumps(reply.text)) < 6e6
        return reply.status_code, {"content-type": reply.headers["content-type"]}, reply.content

    notes = {"type": "string", "description": "Anything that the depot has to know. " * 18}
    schema = {"type": "object", "properties": {"notes": notes}}
    tools = [
        {"name": f"depot_{n}", "description": f"Restock crate {n}.", "input_schema": schema}
        for n in range(10_000)
    ]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    proxy = Server(limited)
    command = stack.command("import", tmp_path / "tools.json")
    command["env"]["TOOLCRIB_URL"] = proxy.url

    # The command goes on to wait for the vectors, which would take minutes.
    with subprocess.Popen(**command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as importing:
        progress = next((line for line in importing.stdout if line.startswith("Indexing")), None)
        importing.terminate()
    assert progress

    names, body = set(), {"query": "restock crate", "mode": "bm25", "limit": 10_000}
    while body.get("cursor", "first"):
        page = httpx2.post(
            f"{proxy.url}/v1/search", json=body, headers=stack.http.headers, timeout=60
        ).json()
        names |= {tool["name"] for tool in page["tools"]}
        body["cursor"] = page["next_cursor"]
    proxy.stop()
    assert names >= {tool["name"] for tool in tools}
