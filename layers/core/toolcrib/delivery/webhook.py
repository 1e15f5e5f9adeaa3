"""A POST that is signed as Standard Webhooks (standardwebhooks.com) specifies."""

import time
from datetime import UTC, datetime
from functools import cache

import httpx2
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from toolcrib.errors import Invalid, RateLimited, Unavailable
from toolcrib.targets.download import new_client, send

# The least that the specification advises.
_TIMEOUT_S = 15
_client = cache(new_client)


def post(url: str, keys: str, delivery_id: str, body: str, now: float) -> None:
    """Sign with each of the keys, which spaces separate, so that one can be rotated."""
    moment = datetime.fromtimestamp(now, UTC)
    try:
        signatures = [Webhook(key).sign(delivery_id, moment, body) for key in keys.split()]
    except (ValueError, EmptyWebhookSecretError):
        raise Unavailable("The webhook's secret must be 'whsec_' and a key in base64.") from None
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery_id,
        "webhook-timestamp": str(int(now)),
        "webhook-signature": " ".join(signatures),
    }
    request = _client().build_request("POST", url, headers=headers, content=body)
    try:
        with send(_client(), request, time.monotonic() + _TIMEOUT_S) as response:
            pass  # The reply's body is never read.
    except httpx2.HTTPError as exc:
        raise Unavailable(f"The webhook did not answer: {type(exc).__name__}.") from exc
    if response.is_success:
        return
    cause = f"The webhook answered {response.status_code}."
    if response.status_code == httpx2.codes.GONE:
        raise Invalid(cause)
    if (wait := response.headers.get("retry-after", "")).isdecimal():
        raise RateLimited(cause, int(wait[:9]))
    raise Unavailable(cause)
