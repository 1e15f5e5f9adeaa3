"""`python -m tests.benchmarks.apply`: a second `apply` of 10,000 tools against a sync of them."""

import json
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.invented import invented_tools
from toolcrib import Client
from toolcrib.client.applying import Apply
from toolcrib.operations.sources import sync_source

TOOLS, ROUNDS = 10_000, 5
CONFIG = """
sources:
  big:
    location: tools.json
    overrides: [{tools: ["*delete*"], enabled: false}]
"""


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    with TemporaryDirectory() as home, closing(Client(home=home)) as client:
        file, connection = Path(home, "toolcrib.yaml"), client.connection
        file.write_text(CONFIG)
        Path(home, "tools.json").write_text(json.dumps(invented_tools(TOOLS, "http://127.0.0.1")))

        def apply():
            return Apply(connection, file, prune=False, loosen=False).run(dry_run=False)

        def sync():
            return connection.send(sync_source, "big")

        assert len(apply().tools.added) == TOOLS
        rounds = [(cpu_seconds(apply), cpu_seconds(sync)) for _ in range(ROUNDS)]
        again_s, sync_s = map(min, zip(*rounds, strict=True))
        print(f"apply {again_s:.2f} s, sync {sync_s:.2f} s, ratio {again_s / sync_s:.2f}")


if __name__ == "__main__":
    main()
