import pytest

from tests.upgrade import recording
from tests.upgrade.upgraded import Clock, client, outside, upgraded

__all__ = ["client", "outside", "upgraded"]


@pytest.fixture
def recorded_home(home):
    """The test's home, as the release left it. Nothing has opened it yet."""
    recording.load_home(home)
    return home


@pytest.fixture
def open_recorded(recorded_home, outside, claude, make_app):
    """Return a function that builds an app on the recorded data, as a new process would."""
    clock = Clock()
    return lambda: make_app(clock)


@pytest.fixture
def stored_results(home):
    return lambda: [path for path in (home / "blobs/results").rglob("*") if path.is_file()]
