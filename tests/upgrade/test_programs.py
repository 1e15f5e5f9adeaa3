"""What users of release 0.1.0 hold outside the store: their programs, its `Client` and exports."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import toolcrib
from tests.upgrade import recording
from tests.upgrade.outside import obey
from tests.upgrade.test_stored import LISTINGS, known_fields

HERE = Path(__file__).parent


@pytest.mark.parametrize("installed", ["0.1.0", "today"])
def test_a_program_for_the_release_works_against_todays_server(
    installed, outside, claude, server, tmp_path
):
    claude.policy = obey
    packages = Path(toolcrib.__file__).parents[1]
    if installed == "0.1.0":
        packages = tmp_path / "release"
        with tarfile.open(HERE / "toolcrib-0.1.0.tar.xz") as archive:
            archive.extractall(packages, filter="data")
    environment = os.environ | {
        "PYTHONPATH": f"{packages}{os.pathsep}{HERE.parents[1]}",
        "TOOLCRIB_URL": server.url,
        "TOOLCRIB_API_KEY": server.admin_key,
    }

    command = [sys.executable, "-m", "tests.upgrade.program"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240
    )

    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.strip()).is_relative_to(packages)
    assert outside.bodies("/refund") == [{"id": id} for id in (1, 2, 3, 4)]


def test_the_releases_export_is_restored(words_only):
    def cli(*arguments):
        command = [sys.executable, "-m", "toolcrib", *arguments, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    cli("import", recording.FOLDER / "export.json")

    tools = LISTINGS["tools"]["tools"]
    assert known_fields(cli("tools", "list")["tools"], tools) == tools
    exported, then = cli("export"), recording.read("export.json")
    assert known_fields(exported["tools"], then["tools"]) == then["tools"]
    assert known_fields(exported["sources"], then["sources"]) == then["sources"]
