"""One suite for both backends. tests/aws runs it again with a `backend` of its own."""

import pytest


@pytest.fixture
def backend(app):
    return app.backend


@pytest.fixture
def set_secret(monkeypatch):
    def put(name, value, own=False):
        monkeypatch.setenv(f"TOOLCRIB_{'' if own else 'SECRET_'}{name.upper()}", value)

    return put
