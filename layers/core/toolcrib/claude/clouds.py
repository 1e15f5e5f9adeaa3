"""The SDK's clients for Amazon Bedrock and Vertex AI, made to take the Claude API's requests.

A journal holds each request in the Claude API's form. What a cloud needs otherwise is changed
here, on the way out, and in the same way each time, so the cached prefix stays as it was.
Importing this module imports the SDK, which is slow.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anthropic
import httpx2

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, NotFound

# The SDK speaks the API's version 2026-10-21, which Bedrock serves only from Claude 4.7 on.
_TOO_OLD_FOR_BEDROCK = re.compile(r"claude-[a-z]+-4-[56]\b")
# Bedrock documents no pings, so its stream may be silent for as long as Claude thinks.
_BEDROCK_SILENCE_S = 600
# Up to 4.5, a model's id on Vertex AI has its date.
_VERTEX_DATES = {
    "claude-haiku-4-5": "20251001",
    "claude-opus-4-5": "20251101",
    "claude-sonnet-4-5": "20250929",
}


class Bedrock(anthropic.AnthropicBedrock):
    geography = "global"
    # AWS documents `tool_reference` results with this beta.
    betas: tuple[str, ...] = ("tool-search-tool-2025-10-19",)

    def post(self, path: str, **arguments: Any) -> Any:
        body = _with_explicit_breakpoint(arguments["body"])
        body["model"] = self._model_id(body["model"])
        if self.betas and body.get("tools"):
            body["anthropic_beta"] = list(self.betas)
        options = {"timeout": httpx2.Timeout(_BEDROCK_SILENCE_S, connect=5)}
        arguments.update(body=body, options=options)
        return super().post(path, **arguments)

    def _model_id(self, model: str) -> str:
        if _TOO_OLD_FOR_BEDROCK.search(model):
            raise Invalid(
                f"On Bedrock, {model} lacks the version of the API that toolcrib speaks. "
                "Choose a model of version 4.7 or later, such as claude-haiku-5-5."
            )
        return f"{self.geography}.anthropic.{model}" if model.startswith("claude-") else model

    def _prepare_request(self, request: httpx2.Request) -> None:
        with _finding_credentials("AWS credentials for Bedrock"):
            super()._prepare_request(request)


class Vertex(anthropic.AnthropicVertex):
    def post(self, path: str, **arguments: Any) -> Any:
        body = _with_explicit_breakpoint(arguments["body"])
        if date := _VERTEX_DATES.get(body["model"]):
            body["model"] += f"-{date}"
        body["model"] = re.sub(r"-(\d{8})$", r"@\1", body["model"])
        arguments.update(body=body)
        return super().post(path, **arguments)

    def _prepare_request(self, request: httpx2.Request) -> None:
        with _finding_credentials("Google credentials for Vertex AI"):
            super()._prepare_request(request)


@contextmanager
def _finding_credentials(which: str) -> Iterator[None]:
    """The clouds' libraries have many ways to say that there are none, and no common class."""
    try:
        yield
    except anthropic.APIConnectionError:
        raise
    except Exception as exc:
        raise NotFound(f"There are no usable {which}: {exc}") from exc


def _with_explicit_breakpoint(request: Json) -> Json:
    """Move a top-level `cache_control`, which Bedrock refuses, to the block that it stands for."""
    body = dict(request)
    if marker := body.pop("cache_control", None):
        *earlier, last = body["messages"]
        content = last["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        for index in reversed(range(len(blocks))):
            if blocks[index]["type"] not in ("thinking", "redacted_thinking"):
                blocks[index] = blocks[index] | {"cache_control": marker}
                break
        body["messages"] = [*earlier, last | {"content": blocks}]
    return body
