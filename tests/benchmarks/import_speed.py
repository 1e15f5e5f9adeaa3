"""Time an import, embedding included, beside another checkout of toolcrib.

python -m tests.benchmarks.import_speed OTHER/layers/core [TOOLS]

Both run at once, so that a busy machine slows them alike.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import apis
from tests.benchmarks.catalogs import ROOT, all_definitions
from tests.benchmarks.invented import invented_tools

PROGRAM = """
import sys, tempfile, time, toolcrib
with tempfile.TemporaryDirectory() as home, toolcrib.Client(home=home) as client:
    wall, processor = time.perf_counter(), time.process_time()
    client.import_file(sys.argv[1])
    app = client.connection.app
    while not app.indexer.catch_up(app.clock() + 600):
        pass
    print(time.perf_counter() - wall, time.process_time() - processor)
"""


def operations():
    fields = {"name", "description", "input_schema", "target"}
    for api in apis.FITTED:
        yield from (tool.model_dump(mode="json", include=fields) for tool in apis.tools(api))


def spread(rows, count):
    """Take this many rows from all over, and repeat them under new names if there are too few."""
    taken = itertools.islice(itertools.cycle(rows[:: max(len(rows) // count, 1)]), count)
    return [row | {"name": f"{row['name'][:56]}_{n}"} for n, row in enumerate(taken)]


def main(other, count=10_000):
    catalogs = {
        "OpenAPI operations": lambda: spread(list(operations()), int(count)),
        "The public sets' tools": lambda: spread(all_definitions(), int(count)),
        "Generated tools": lambda: invented_tools(int(count), "http://127.0.0.1:9"),
    }
    for name, rows in catalogs.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "tools.json")
            file.write_text(json.dumps(rows()))
            runs = [
                subprocess.Popen(
                    [sys.executable, "-c", PROGRAM, file],
                    env=os.environ | {"PYTHONPATH": str(code)},
                    stdout=subprocess.PIPE,
                )
                for code in (ROOT / "layers/core", other)
            ]
            ours, theirs = ([float(s) for s in run.communicate()[0].split()] for run in runs)
        for clock, mine, others in zip(("wall", "processor"), ours, theirs, strict=True):
            print(f"{name}, {clock}: {mine:.1f} s against {others:.1f} s, {mine / others:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
