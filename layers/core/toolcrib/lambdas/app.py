"""toolcrib as its functions put it together."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from toolcrib.backends.aws.blobs import S3Blobs
from toolcrib.backends.aws.clients import client
from toolcrib.backends.aws.cloud import AwsCloud
from toolcrib.backends.aws.queue import SqsQueue
from toolcrib.backends.aws.secrets import ManagedSecrets
from toolcrib.backends.aws.store import DynamoStore
from toolcrib.backends.aws.words import OpenSearchWords
from toolcrib.bootstrap import App
from toolcrib.ports import Backend, Task
from toolcrib.settings import AwsSettings

if TYPE_CHECKING:
    from anthropic import Anthropic

# The layer's build puts it beside the package.
_BUNDLED_MODEL = Path(__file__).parents[2] / "embedding-model"


class AwsApp(App):
    settings: AwsSettings

    def __init__(self, settings: AwsSettings | None = None) -> None:
        settings = settings or AwsSettings()
        if _BUNDLED_MODEL.is_dir():
            settings = settings.model_copy(update={"embedding_model": str(_BUNDLED_MODEL)})
        blobs = S3Blobs(settings.bucket)
        self.store = DynamoStore(settings.table, settings.catalog_table, blobs)
        backend = Backend(
            store=self.store,
            blobs=blobs,
            queue=SqsQueue(settings.steps_queue_url, settings.batch_queue_url, self.store),
            secrets=ManagedSecrets(settings.secrets_prefix),
            own_secrets=ManagedSecrets(settings.own_secrets_prefix),
            cloud=AwsCloud(),
            word_index=_word_index(settings) if settings.opensearch_url else None,
        )
        super().__init__(settings, backend)

    def request_indexing(self) -> None:
        self.backend.queue.send(Task("index"))

    def claude_client(self) -> Anthropic:
        if workspace_id := self.settings.claude_workspace_id:
            return _claude_on_aws(workspace_id)
        return _claude(self.backend.own_secrets.get("anthropic_api_key"))


def _word_index(settings: AwsSettings) -> OpenSearchWords:
    url = settings.opensearch_url
    if "://" not in url:
        # CloudFormation names only the host. It speaks HTTPS on AWS, and HTTP on an emulator.
        url = f"{client('dynamodb').meta.endpoint_url.partition(':')[0]}://{url}"
    return OpenSearchWords(url, settings.opensearch_index)


@lru_cache(maxsize=1)
def _claude(api_key: str) -> Anthropic:
    from anthropic import Anthropic

    return Anthropic(api_key=api_key, max_retries=0)


@lru_cache(maxsize=1)
def _claude_on_aws(workspace_id: str) -> Anthropic:
    from anthropic import AnthropicAWS

    return AnthropicAWS(workspace_id=workspace_id, max_retries=0)
