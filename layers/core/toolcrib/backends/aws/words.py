"""The word index in OpenSearch. Term weights arrive ready, so it ranks as the local index does."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from toolcrib.access.caller import split_globs
from toolcrib.errors import NotFound, Unavailable

if TYPE_CHECKING:
    from opensearchpy import OpenSearch

# A search that takes longer is answered from the function's own index.
_SEARCH_TIMEOUT_S = 2
_WRITE_TIMEOUT_S = 30
# The smallest domains take 10 MB in a request.
_BULK_BYTES = 5_000_000
_RETRY_PAUSES_S = (0.2, 1, 3)

_INDEX = {
    "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-2"},
    "mappings": {
        "dynamic": "strict",
        "properties": {"name": {"type": "keyword"}, "terms": {"type": "rank_features"}},
    },
}

log = logging.getLogger(__name__)


class OpenSearchWords:
    def __init__(self, url: str, prefix: str) -> None:
        self._url = url
        self._prefix = prefix

    def create(self, generation: str) -> None:
        with self._translated(harmless="resource_already_exists_exception"):
            self._client.indices.create(index=self._index(generation), body=_INDEX)

    def update(
        self, generation: str, revision: int, documents: Mapping[str, Mapping[str, float]]
    ) -> None:
        index, left = self._index(generation), dict(documents)
        with self._translated():
            # A bulk request would make the index anew, and it would look complete.
            if not self._client.indices.exists(index=index):
                raise NotFound(f"OpenSearch has no index {index}.")
            for pause_s in (0, *_RETRY_PAUSES_S):
                time.sleep(pause_s)
                left = {name: left[name] for name in self._bulk(index, revision, left)}
                if not left:
                    break
            else:
                raise Unavailable(f"OpenSearch is too busy to take {len(left)} tools.")
            self._client.indices.refresh(index=index)

    def search(
        self,
        generation: str,
        terms: Mapping[str, float],
        globs: Sequence[Sequence[str]],
        limit: int,
    ) -> dict[str, float]:
        if not terms or not all(globs):
            return {}
        query: dict[str, Any] = {
            "should": [
                {"rank_feature": {"field": f"terms.{term}", "linear": {}, "boost": weight}}
                for term, weight in terms.items()
            ],
            "minimum_should_match": 1,
        }
        if globs:
            query["filter"] = list(map(_name_filter, globs))
        with self._translated():
            reply = self._client.search(
                index=self._index(generation),
                body={
                    "query": {"bool": query},
                    "size": limit,
                    "_source": False,
                    "track_total_hits": False,
                },
                allow_partial_search_results=False,
                request_timeout=_SEARCH_TIMEOUT_S,
            )
        return {hit["_id"]: hit["_score"] for hit in reply["hits"]["hits"]}

    def drop(self, generation: str) -> None:
        with self._translated(harmless="index_not_found_exception"):
            self._client.indices.delete(index=self._index(generation))

    def _bulk(
        self, index: str, revision: int, documents: Mapping[str, Mapping[str, float]]
    ) -> Iterator[str]:
        """Send the documents, and yield the names of those to send again."""
        from opensearchpy.helpers import streaming_bulk

        # A deleted tool stays as a document with no terms. OpenSearch forgets the version of a
        # document that is really deleted after a minute, and a late write would bring it back.
        actions = (
            {
                "_id": name,
                "version": revision,
                "version_type": "external_gte",
                "_source": {"name": name, "terms": dict(terms)},
            }
            for name, terms in documents.items()
        )
        for _, failure in streaming_bulk(
            self._client,
            actions,
            index=index,
            max_chunk_bytes=_BULK_BYTES,
            raise_on_error=False,
            yield_ok=False,
        ):
            name, status = failure["index"]["_id"], failure["index"]["status"]
            if status == 400:
                log.error("OpenSearch refused a tool", extra={"tool": name})
            elif status != 409:  # It holds a later revision.
                yield name

    @cached_property
    def _client(self) -> OpenSearch:
        import boto3
        from opensearchpy import OpenSearch, Urllib3AWSV4SignerAuth

        aws = boto3.Session()
        signer = Urllib3AWSV4SignerAuth(aws.get_credentials(), aws.region_name)
        # One retry, for a connection that died while the function was frozen. None after a timeout.
        return OpenSearch(self._url, http_auth=signer, timeout=_WRITE_TIMEOUT_S, max_retries=1)

    def _index(self, generation: str) -> str:
        return f"{self._prefix}-{generation}"

    @contextmanager
    def _translated(self, harmless: str | None = None) -> Iterator[None]:
        from opensearchpy import OpenSearchException, TransportError

        try:
            yield
        except OpenSearchException as exc:
            # Without the reply's text, which may quote the query.
            cause = type(exc).__name__
            if isinstance(exc, TransportError) and isinstance(exc.status_code, int):
                if exc.error == harmless:
                    return
                cause = f"{exc.status_code} {cause}"
            log.warning("OpenSearch failed", extra={"cause": cause, "metric": "OpenSearchFailures"})
            raise Unavailable(f"OpenSearch did not answer: {cause}.") from exc


def _name_filter(globs: Sequence[str]) -> dict[str, Any]:
    included, excluded = split_globs(globs)
    should = [_wildcard(glob, ignores_case=False) for glob in included]
    must_not = [_wildcard(glob, ignores_case=True) for glob in excluded]
    return {"bool": {"should": should, "minimum_should_match": 1, "must_not": must_not}}


def _wildcard(glob: str, ignores_case: bool) -> dict[str, Any]:
    pattern = {"value": glob.replace("\\", "\\\\"), "case_insensitive": ignores_case}
    return {"wildcard": {"name": pattern}}
