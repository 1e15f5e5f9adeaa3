"""`make bench`: print the tables of docs/benchmarks.md, and write them into that page.

Name some of apis, accuracy, learning, prefetch, speed, cold and scale to run only those.
"""

import re
import sys
from contextlib import ExitStack

from tests.benchmarks import accuracy, apis, search_speed
from tests.benchmarks.catalogs import DATA, ROOT, all_definitions, definitions, loaded

PAGE = ROOT / "docs/benchmarks.md"


class Homes(dict):
    """Folders of local data by catalog, each made when it is first asked for."""

    def __init__(self, stack):
        self._stack = stack

    def __missing__(self, catalog):
        print(f"Indexing {catalog}.", file=sys.stderr)
        if catalog in apis.HELD_OUT:
            rows = apis.tools(catalog)
        else:
            rows = all_definitions() if catalog == "all" else definitions(catalog)
        self[catalog] = self._stack.enter_context(loaded(rows))
        return self[catalog]


def accuracy_and_chart(homes):
    results = accuracy.accuracy(homes)
    accuracy.chart(results, PAGE.with_suffix(".svg"))
    return accuracy.accuracy_table(results)


TABLES = {
    "apis": accuracy.apis_table,
    "accuracy": accuracy_and_chart,
    "learning": accuracy.learning_table,
    "prefetch": accuracy.prefetch_table,
    "speed": lambda homes: search_speed.speed_table(homes["all"]),
    "cold": lambda homes: search_speed.cold_table(homes["mcp-3k"]),
    "scale": lambda homes: search_speed.scale_table(),
}


def publish(name, table):
    head, *rows = (f"| {' | '.join(row)} |" for row in table)
    text = "\n".join([head, "|---" * len(table[0]) + "|", *rows])
    print(f"\n{name}\n\n{text}", flush=True)
    place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page = PAGE.read_text("utf-8")
    PAGE.write_text(place.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page), "utf-8")


def main():
    if not DATA.is_dir():
        sys.exit(f"The benchmarks read the public sets from {DATA}. See docs/benchmarks.md.")
    with ExitStack() as stack:
        homes = Homes(stack)
        for name in sys.argv[1:] or TABLES:
            publish(name, TABLES[name](homes))


if __name__ == "__main__":
    main()
