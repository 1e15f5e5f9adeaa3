import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["catalog.md", "sources.md"])
def test_the_example_runs(page, tmp_path):
    text = (Path(__file__).parents[3] / "docs" / page).read_text()
    [script] = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    result = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "1 of 1 tool will run without approval" in result.stdout
