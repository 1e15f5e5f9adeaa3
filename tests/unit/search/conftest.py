from dataclasses import replace

import pytest

from tests.unit.search.helpers import SharedEmbedder
from toolcrib.bootstrap import App


@pytest.fixture
def process(app):
    """Start another process on the test's data. Its indexer runs only when the test says so."""

    def start(word_index=None, **settings):
        backend = replace(app.backend, word_index=word_index)
        other = App(app.settings.model_copy(update=settings), backend)
        if "embedding_model" not in settings:
            other.embedder = SharedEmbedder()
        return other

    return start


@pytest.fixture
def crib(process):
    return process()
