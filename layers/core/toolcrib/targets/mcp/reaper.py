"""A program that ends servers' process groups once toolcrib has ended, even by `kill -9`.

It reads a group's id from each line of its input, which closes when toolcrib's process is gone.
"""

import os
import select
import signal
import time

GRACE_S = 2


def _signalled(groups: set[int], number: int) -> set[int]:
    """Send the signal, and return the groups that still exist. Signal 0 only asks."""
    left = set()
    for group in groups:
        try:
            os.killpg(group, number)
        except OSError:
            continue
        left.add(group)
    return left


def main() -> None:
    groups: set[int] = set()
    with open(0, "rb", buffering=0) as lines:
        while True:
            # A group that has ended is soon forgotten, since another process may get its id.
            groups = _signalled(groups, 0)
            if select.select([lines], [], [], 1)[0]:
                if not (line := lines.readline()):
                    break
                groups.add(int(line))
    groups = _signalled(groups, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_S
    while groups and time.monotonic() < deadline:
        time.sleep(0.05)
        groups = _signalled(groups, 0)
    _signalled(groups, signal.SIGKILL)


if __name__ == "__main__":
    main()
