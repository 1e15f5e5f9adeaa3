"""The AWS calls that tools and deliveries make."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from typing import Any

from toolcrib.backends.aws.clients import client, new_client, translated
from toolcrib.errors import Invalid, Unavailable

# SQS's limit for a message, less a kilobyte for its attributes.
MAX_MESSAGE_BYTES = 1_047_552

# In a function's ARN or a queue's URL.
_REGION = re.compile(r"(?:^arn:[^:]+:lambda:|//sqs\.)([a-z]+(?:-[a-z]+)+-\d)")


class AwsCloud:
    """Imports boto3 on first use, because the local backend builds one too."""

    def invoke(
        self, function: str, payload: bytes, timeout_s: float, context: Mapping[str, str]
    ) -> tuple[bytes, bool]:
        from botocore.exceptions import ClientError, HTTPClientError, IncompleteReadError

        # Escaped, the longest name of a user would not fit in Lambda's 3,583 bytes of context.
        text = json.dumps({"custom": dict(context)}, ensure_ascii=False)
        custom = base64.b64encode(text.encode()).decode()
        # A client of its own: a kept connection may have died, and this call is never repeated.
        with (
            translated(f"invoke {function}"),
            closing(new_client("lambda", _region(function), timeout_s, attempts=1)) as functions,
        ):
            try:
                reply = functions.invoke(
                    FunctionName=function, Payload=payload, ClientContext=custom
                )
                return reply["Payload"].read(), "FunctionError" in reply
            except (HTTPClientError, IncompleteReadError, ClientError) as exc:
                answer = exc.response if isinstance(exc, ClientError) else None
                if answer and answer["ResponseMetadata"]["HTTPStatusCode"] < 500:
                    raise  # Lambda refused the call, so the function did not run.
                raise Unavailable(
                    f"No answer came from {function}: {exc}. "
                    "It may have run: the outcome is unknown."
                ) from exc

    def sign(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        *,
        role_arn: str,
        service: str,
        region: str,
    ) -> dict[str, str]:
        from botocore.auth import S3SigV4Auth, SigV4Auth
        from botocore.awsrequest import AWSRequest

        with translated(f"assume {role_arn}"):
            credentials = _role(role_arn).get_frozen_credentials()
        # Proxies and the HTTP client may change other headers after they were signed.
        signed = {
            name: value
            for name, value in headers.items()
            if name.lower() in ("host", "content-type") or name.lower().startswith("x-amz-")
        }
        if service == "aoss":  # OpenSearch Serverless wants the body's hash in a header too.
            signed["X-Amz-Content-SHA256"] = hashlib.sha256(body).hexdigest()
        request = AWSRequest(method, url, signed, body)
        signer = S3SigV4Auth if service == "s3" else SigV4Auth
        signer(credentials, service, region).add_auth(request)
        return dict(request.headers.items())

    def send_message(self, queue_url: str, body: str, message_id: str, group: str) -> None:
        if len(body.encode()) > MAX_MESSAGE_BYTES:
            raise Invalid("The run is over SQS's limit of 1 MiB. Read it from the API.")
        order = {
            "MessageDeduplicationId": hashlib.sha256(message_id.encode()).hexdigest(),
            "MessageGroupId": hashlib.sha256(group.encode()).hexdigest(),
        }
        with translated(f"send to {queue_url}"):
            client("sqs", _region(queue_url)).send_message(
                QueueUrl=queue_url,
                MessageBody=body,
                MessageAttributes={
                    "delivery_id": {"DataType": "String", "StringValue": message_id}
                },
                **(order if queue_url.endswith(".fifo") else {}),
            )

    def put_event(self, bus: str, detail_type: str, detail: str) -> None:
        entry = {"EventBusName": bus, "DetailType": detail_type, "Detail": detail}
        with translated(f"put an event on {bus}"):
            reply = client("events").put_events(Entries=[{"Source": "toolcrib", **entry}])
        if reply["FailedEntryCount"]:
            raise Unavailable(f"Cannot put an event on {bus}: {reply['Entries'][0]['ErrorCode']}")


def _region(address: str) -> str | None:
    return match[1] if (match := _REGION.search(address)) else None


@lru_cache(maxsize=256)
def _role(arn: str) -> Any:
    """Return credentials for the role, which renew themselves before they expire."""
    from botocore.credentials import DeferredRefreshableCredentials

    def assume() -> dict[str, str]:
        keys = client("sts").assume_role(RoleArn=arn, RoleSessionName="toolcrib")["Credentials"]
        return {
            "access_key": keys["AccessKeyId"],
            "secret_key": keys["SecretAccessKey"],
            "token": keys["SessionToken"],
            "expiry_time": keys["Expiration"].isoformat(),
        }

    return DeferredRefreshableCredentials(assume, "assume-role")
