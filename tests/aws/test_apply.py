"""Two agents on the deployed stack, from the example's one file."""

import json
import re
import shutil

from tests.aws.stack import ROOT, aws, reachable, receive
from tests.standin import call, say


def test_one_file_gives_a_chat_agent_and_a_job_agent(stack, claude, echo, tmp_path):
    queue = aws("sqs").create_queue(QueueName=f"{stack.name}-replies-applied")["QueueUrl"]
    file = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop") / "toolcrib.yaml"
    text = file.read_text().replace("https://shop.example.com", reachable(echo.url))
    file.write_text(re.sub(r'https://sqs[^"]+', queue, text))
    stack.put_secret("tools/shop", "the-token-of-the-shop")

    stack.cli("apply", file)
    stack.cli("apply", file, "--dry-run")  # It fails on drift.

    claude.script(say("Hello."))
    run = stack.api("POST", "v1/runs", {"message": "Hello.", "agent": "support"})
    assert stack.finished(run["id"])["text"] == "Hello."
    chat = claude.requests[-1]
    assert chat.body["model"] == "claude-sonnet-5-6"
    assert "shop__getOrder" in chat.loaded and "shop__cancelOrder" not in chat.loaded

    claude.script(
        call("shop__refundOrder", {"id": "7", "amount": 20}),
        call("shop__cancelOrder", {"id": "7"}),
        say('{"refunded": 20}'),
    )
    job = {"message": "Order 7 came late.", "agent": "refunds"}
    stack.send_job(job | {"on_approval": "decline", "reply_to": "results"})

    run = json.loads(receive(queue)[0])
    assert (run["status"], run["output"]) == ("completed", {"refunded": 20})
    assert [(r.path, r.arguments) for r in echo.received] == [("/orders/7/refunds", {"amount": 20})]
    last = claude.requests[-1]
    assert last.body["model"] == "claude-haiku-5-5"
    assert "shop__cancelOrder" in last.loaded and "shop__getOrder" not in last.loaded
    assert "declined" in last.result_text
