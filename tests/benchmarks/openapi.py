"""Time the conversion of a parsed OpenAPI document beside FastMCP's `from_openapi`.

python -m tests.benchmarks.openapi ../shared/data/openapi/stripe.yaml.gz
"""

import argparse
import asyncio
import copy
import os
import statistics
import time

from toolcrib.catalog.admit import admit
from toolcrib.formats.documents import read
from toolcrib.formats.openapi import convert

BASE_URL = "http://127.0.0.1:9"
TARGET_RATIO = 10


def timed(job, document):
    """Return the processor seconds that a job takes on a fresh copy, and its result."""
    document = copy.deepcopy(document)
    start = time.process_time()
    result = job(document)
    return time.process_time() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("document")
    document = read(parser.parse_args().document)

    os.environ.update(FASTMCP_CHECK_FOR_UPDATES="off", FASTMCP_TELEMETRY_MODE="off")
    import httpx2
    from fastmcp import FastMCP

    runs = [
        timed(lambda each: [admit(raw, "api") for raw in convert(each, None, BASE_URL)], document)
        for _ in range(3)
    ]
    ours_s = statistics.median(seconds for seconds, _ in runs)
    client = httpx2.AsyncClient(base_url=BASE_URL)
    theirs_s, server = timed(lambda each: FastMCP.from_openapi(each, client), document)

    print(f"toolcrib  {ours_s:6.2f} s  {len(runs[0][1])} tools")
    print(f"FastMCP   {theirs_s:6.2f} s  {len(asyncio.run(server.list_tools()))} tools")
    print(f"ratio     {theirs_s / ours_s:6.1f}    (target: {TARGET_RATIO})")
    raise SystemExit(theirs_s / ours_s < TARGET_RATIO)


if __name__ == "__main__":
    main()
