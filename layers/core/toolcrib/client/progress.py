"""Progress through many tools, on standard error: as a bar, or else as a line now and then."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TOOLS_A_LINE = 2000


@contextmanager
def progress(doing: str, did: str, total: int, *, as_bar: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how many tools are done."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not as_bar) as bars:
        bar, before = bars.add_task(f"{doing} {total:,} tools", total=total or None), 0

        def reach(done: int) -> None:
            nonlocal before
            bars.update(bar, completed=done)
            if not as_bar and done // _TOOLS_A_LINE > before // _TOOLS_A_LINE:
                print(f"{did} {done:,} of {total:,} tools.", file=sys.stderr)
            before = done

        yield reach
