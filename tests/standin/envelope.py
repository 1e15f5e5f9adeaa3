"""Rules for the HTTP request around the body: route, key, version, size and JSON."""

from pydantic_core import from_json

from .errors import Rejected

API_VERSION = "2026-10-21"
MESSAGES, COUNT_TOKENS = "/v1/messages", "/v1/messages/count_tokens"
# The docs give 32 MB for requests with PDFs and, in some editions, 128 MB otherwise.
MAX_BODY_BYTES = 32_000_000
# The API has such a cap but does not publish it. This one leaves room for 10,000 large tools.
MAX_JSON_VALUES = 2_000_000


def read_body(method, path, headers, raw, api_key):
    if method != "POST" or path not in (MESSAGES, COUNT_TOKENS):
        raise Rejected(f"Not found: {method} {path}", status=404)
    if len(raw) > MAX_BODY_BYTES:
        raise Rejected("Request exceeds the maximum allowed number of bytes.", status=413)
    if headers.get("x-api-key") != api_key and headers.get("authorization") != f"Bearer {api_key}":
        raise Rejected("invalid API key", status=401)
    version = headers.get("anthropic-version")
    if version is None:
        raise Rejected("anthropic-version: header is required")
    if version != API_VERSION:
        raise Rejected(f"anthropic-version: {version!r} is not a valid version")
    try:
        # Unlike the standard parser, this one refuses NaN and lone surrogates, as the API does.
        body = from_json(raw, allow_inf_nan=False)
    except ValueError as exc:
        raise Rejected(f"The request body is not valid JSON: {exc}") from None
    if not isinstance(body, dict):
        raise Rejected("The request body must be a JSON object.")
    # A value and its separator take two bytes or more, so a smaller body needs no count.
    if len(raw) > 2 * MAX_JSON_VALUES and _count_values(body) > MAX_JSON_VALUES:
        raise Rejected(
            "The request has too many JSON values.", code="request_json_values_limit_exceeded"
        )
    return body


def check_workspace(headers, workspace_id):
    """A key that is not scoped to a workspace has to name one in each request."""
    named = headers.get("anthropic-workspace-id")
    if workspace_id and not named:
        raise Rejected(
            "anthropic-workspace-id is required when authenticating with an identity-linked "
            "API key; send the id of the workspace this request acts in."
        )
    if workspace_id and named != workspace_id:
        raise Rejected(f"Workspace `{named}` not found.", status=404)


def read_betas(headers):
    return [beta for beta in headers.get_list("anthropic-beta", split_commas=True) if beta]


def _count_values(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(_count_values, value)) if isinstance(value, list) else 1
