from tests.unit.runs.conftest import crib  # noqa: F401
