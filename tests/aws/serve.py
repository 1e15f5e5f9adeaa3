"""`infra/test-aws.sh --serve`: deploy a stack to try by hand, and play Claude's part for it."""

import signal
import sys

from tests.aws.stack import EMULATOR_URL, OPENSEARCH_URL, Stack, aws, reachable
from tests.standin import Standin, call, say


def play_claude(request):
    if not request.results:
        return call("search_tools", {"query": request.user_text[:200]})
    return say(f"This is a stand-in. It found {', '.join(request.references) or 'no tool'}.")


with Standin() as standin:
    standin.policy = play_claude
    defaults = {
        "ClaudeBaseUrl": reachable(standin.url),
        "SearchIndex": "domain" if OPENSEARCH_URL else "none",
    }
    stack = Stack("toolcrib", **defaults | dict(each.split("=", 1) for each in sys.argv[1:]))
    stack.put_secret("own/anthropic_api_key", standin.api_key)
    replies = aws("sqs").create_queue(QueueName="replies")["QueueUrl"]
    print(
        "The stack is up, until you press Ctrl-C. In another shell:",
        f"export TOOLCRIB_URL={stack.url} TOOLCRIB_API_KEY={stack.key}",
        f"export JOBS_QUEUE_URL={stack.outputs['JobsQueueUrl']} REPLY_QUEUE_URL={replies}",
        f"export AWS_ENDPOINT_URL={EMULATOR_URL} AWS_DEFAULT_REGION=us-east-1",
        "export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test",
        sep="\n",
        flush=True,
    )
    signal.pause()
