import pytest

from .workshop import OverHttp


@pytest.fixture
def serve():
    servers = []

    def start(**options):
        servers.append(OverHttp(**options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
