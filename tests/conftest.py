import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import Echo, LiveServer
from toolcrib.bootstrap import LocalApp
from toolcrib.settings import Settings

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# No test may reach a real account, whatever the machine has set.
for variable in list(os.environ):
    if variable.startswith(("ANTHROPIC_", "TOOLCRIB_", "AWS_", "OTEL_")):
        del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    ANTHROPIC_API_KEY="dummy",
    ANTHROPIC_BASE_URL="http://127.0.0.1:9",
)


@pytest.fixture(scope="session")
def shared():
    """The folder of real catalogs and API descriptions, which is kept outside the repository."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI_NEEDS_DATA") else pytest.skip)(f"{SHARED} is missing")
    return SHARED / "data"


@pytest.fixture(scope="module")
def gitea():
    """A real Gitea with accounts and no repository, which a module's tests share."""
    from tests.gitea import Gitea, NoGitea, install

    try:
        prefix = install()
    except NoGitea as exc:
        (pytest.fail if os.environ.get("CI_NEEDS_DATA") else pytest.skip)(str(exc))
    with Gitea(prefix) as server:
        yield server


@pytest.fixture(scope="module")
def make_oidc():
    """Start real OpenID providers, which last as long as the module. See tests/oidc.py."""
    from tests.oidc import NoOidc, Oidc, install

    try:
        folder = install()
    except NoOidc as exc:
        (pytest.fail if os.environ.get("CI_NEEDS_DATA") else pytest.skip)(str(exc))
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Oidc(folder, **options))


@pytest.fixture(scope="module")
def oidc(make_oidc):
    return make_oidc()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def make_app():
    """Build an app on this test's local data. Keywords are settings, or `clock`."""
    apps = []

    def make(clock=None, **overrides):
        apps.append(LocalApp(Settings(**overrides), **({"clock": clock} if clock else {})))
        return apps[-1]

    yield make
    for app in apps:
        app.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def words_only(tmp_path, monkeypatch):
    """Search without the embedding model, for tests that are not about meaning."""
    (tmp_path / "no-model").mkdir()
    monkeypatch.setenv("TOOLCRIB_EMBEDDING_MODEL", str(tmp_path / "no-model"))


@pytest.fixture
def claude(monkeypatch):
    """The stand-in for the Messages API. The test fails if it had to reject a request."""
    from tests.standin import Standin

    with Standin() as standin:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", standin.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", standin.api_key)
        yield standin
    assert standin.rejected == []


@pytest.fixture
def echo():
    with Echo() as server:
        yield server


@pytest.fixture
def server(app):
    with LiveServer(app) as live:
        yield live
