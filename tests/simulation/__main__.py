import argparse
import sys
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.simulation.invariants import violations
from tests.simulation.world import World


def play(seed, conditional):
    world = World(seed, conditional=conditional).play()
    seen = Counter({f"{fault} {where}": n for (fault, where), n in world.scheduler.faults.items()})
    for entry in world.store.entries:
        seen[f"journal: {entry['type']} {entry.get('status', '')}"] += 1
        seen["unknown outcomes"] += "is unknown" in str(entry.get("content"))
    seen["lost writes"] = sum(what == "loses a write" for _, _, what in world.scheduler.trace)
    seen["requests to Claude"] = len(world.claude.requests)
    seen["tool calls"] = sum(map(len, world.done.values()))
    return seed, violations(world), seen


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one schedule's steps")
    parser.add_argument(
        "--unconditional",
        dest="conditional",
        action="store_false",
        help="remove the condition from the journal's write, to see the checks fail",
    )
    options = parser.parse_args()
    if options.show is not None:
        world = World(options.show, conditional=options.conditional).play()
        for at, who, what in world.scheduler.trace:
            print(f"{at:12.3f}  {who or '':10}  {what}")
        return "\n".join(violations(world)) or None

    total, broken = Counter(), 0
    seeds = range(options.first, options.first + options.schedules)
    with Pool() as pool:
        played = pool.imap(partial(play, conditional=options.conditional), seeds, chunksize=25)
        for seed, found, seen in played:
            total += seen
            if seed % 500 == 499:
                print(f"up to seed {seed}", file=sys.stderr)
            if found:
                broken += 1
                print(f"seed {seed}: {'; '.join(found)}", flush=True)
    for what, times in sorted(total.items()):
        print(f"{times:9,}  {what}")
    print(f"{len(seeds):,} schedules, {broken} with a violation")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
