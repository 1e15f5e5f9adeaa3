"""Bedrock's and Vertex AI's own errors, which have other shapes and names than the Claude API's."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import anthropic

# Passing: try again. Outgrown: try a new segment. Rejected: the request itself is at fault.
# Account: no request will pass until someone sees to the key, the bill or a spend limit.
Kind = Literal["passing", "outgrown", "rejected", "account", "permanent"]

# Bedrock begins a name with a small letter inside a stream, so these are in lower case.
_KINDS: dict[str, Kind] = {
    "throttlingexception": "passing",
    "internalserverexception": "passing",
    "serviceunavailableexception": "passing",
    "modelerrorexception": "passing",
    "modelnotreadyexception": "passing",
    "modelstreamerrorexception": "passing",
    "modeltimeoutexception": "passing",
    "accessdeniedexception": "account",
    "expiredtokenexception": "account",
    "invalidsignatureexception": "account",
    "servicequotaexceededexception": "account",
    "unrecognizedclientexception": "account",
    "validationexception": "rejected",
    "resourcenotfoundexception": "permanent",
    "resource_exhausted": "passing",
    "failed_precondition": "account",
    "permission_denied": "account",
    "unauthenticated": "account",
    "not_found": "permanent",
}
# Only Bedrock's text tells these from others of the same name.
_KINDS_BY_TEXT: dict[str, Kind] = {
    "Too many tokens per day": "account",
    "Model use case details": "account",
    "Operation not allowed": "account",
    "Access to Anthropic models is not allowed": "account",
    "Input is too long": "outgrown",
    "The provided model identifier": "permanent",
    "Invocation of model ID": "permanent",
}
_ADVICE = {
    "account": " (Check the cloud's credentials, their access to the model, and the quotas.)",
    "permanent": " (Check TOOLCRIB_MODEL, and that this region has the model.)",
}


def read_cloud_error(exc: anthropic.APIStatusError) -> tuple[str, Kind] | None:
    """Return the cause and its kind, or None if the error is not one that a cloud has named."""
    match exc.body:
        # Vertex AI puts the error of a streaming request in a list.
        case {"error": {"status": name, "message": text}} | [
            {"error": {"status": name, "message": text}}
        ]:
            cloud = "Vertex AI"
        case {"error": {"type": name, "message": text}}:
            cloud = "Bedrock"
        case {"message": text} | {"Message": text}:
            cloud, name = "Bedrock", exc.response.headers.get("x-amzn-errortype", "")
        case _:
            return None
    name, text = str(name).partition(":")[0], str(text)[:1000]
    kind = _KINDS.get(name.lower())
    # Claude Platform on AWS has the same gateway errors as Bedrock, and other advice.
    if kind is None or not re.search(r"/models?/", exc.request.url.path):
        return None
    kind = next((known for start, known in _KINDS_BY_TEXT.items() if text.startswith(start)), kind)
    return f"{cloud} answered {name}: {text}{_ADVICE.get(kind, '')}", kind
