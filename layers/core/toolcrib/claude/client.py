"""The one place that builds a client for Claude's API."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from toolcrib.errors import NotFound
from toolcrib.settings import AwsSettings, Settings

if TYPE_CHECKING:
    import anthropic


def new_client(
    settings: Settings, api_key: str | None = None, *, retries: int = 0
) -> anthropic.Anthropic:
    """Build the client that the settings ask for. With no key, the SDK finds its own.

    The SDK sleeps between its retries, so a run asks for none and lets the queue do the waiting.
    """
    import anthropic  # Takes seconds, which only a model call should pay.

    if settings.provider != "anthropic":
        # toolcrib uses only what all of the SDK's clients have in common.
        return cast(anthropic.Anthropic, _cloud_client(settings, retries))
    if isinstance(settings, AwsSettings) and settings.claude_workspace_id:
        workspace_id = settings.claude_workspace_id
        return anthropic.AnthropicAWS(workspace_id=workspace_id, max_retries=retries)
    workspace = settings.anthropic_workspace_id
    headers = {"anthropic-workspace-id": workspace} if workspace else None
    return anthropic.Anthropic(api_key=api_key, max_retries=retries, default_headers=headers)


def _cloud_client(settings: Settings, retries: int) -> object:
    from toolcrib.claude.clouds import Bedrock, Vertex

    if settings.provider == "bedrock":
        try:
            bedrock = Bedrock(max_retries=retries)
        except ValueError:
            raise NotFound("Bedrock needs a region. Set AWS_REGION.") from None
        bedrock.geography = settings.bedrock_geography
        return bedrock
    try:
        import google.auth  # noqa: F401
    except ImportError:
        raise NotFound("Vertex AI needs an extra. Install toolcrib[vertex].") from None
    project, region = settings.vertex_project, settings.vertex_region
    return Vertex(project_id=project, region=region, max_retries=retries)
