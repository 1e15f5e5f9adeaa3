import pytest

from tests.e2e.test_examples import blocks, shell


@pytest.mark.parametrize("page", ["catalog.md", "sources.md", "openapi.md"])
def test_the_example_runs(page, tmp_path):
    [script] = blocks(f"docs/{page}", "sh")

    output = shell(f'cd "$FOLDER"\n{script}', tmp_path, FOLDER=str(tmp_path))
    assert "1 of 1 tool will run without approval" in output
