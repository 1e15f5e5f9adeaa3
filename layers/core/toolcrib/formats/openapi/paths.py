"""Path templates, and the names that they give to operations."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from toolcrib.catalog.target import PLACEHOLDER


def normalize(path: str, declared: Iterable[str]) -> tuple[str, set[str]]:
    """Return the path with plain `{name}` placeholders, and those that may hold slashes."""
    names, spanning = set(declared), set()

    def plain(match: re.Match[str]) -> str:
        if match[1] in names:
            return match[0]
        # RFC 6570's {+name} and {?query}, API Gateway's {name+}, Google's {name=shelves/*}.
        if match[1].startswith(("?", "&")):
            return ""
        name, _, pattern = match[1].replace(":", "=").partition("=")
        bare = name.strip("+*")
        if bare != name or "/" in pattern or pattern in ("**", ".*", ".+", "path"):
            spanning.add(bare)
        return f"{{{bare}}}"

    path = re.sub(r"\{([^{}]+)\}", plain, path.strip().partition("#")[0])
    path = re.sub(r"(?<=/):(\w+)", lambda m: f"{{{m[1]}}}" if m[1] in names else m[0], path)
    return path if path.startswith(("/", "?")) or not path else f"/{path}", spanning


def words(path: str) -> str:
    """Turn `/pets/{id}/toys` into `pets_by_id_toys`."""
    return "_".join(re.findall(r"[^\W_]+", PLACEHOLDER.sub(r"/by/\1/", path)))


class Routes:
    """Finds the values that would turn one operation's path into another's.

    `GET /user/{name}` must not reach `/user/logout`, nor, on the many servers that decode `%2F`
    before they route, `/user/7/keys`.
    """

    def __init__(self, operations: Iterable[tuple[str, str]], spend: Callable[[int], None]) -> None:
        self._spend = spend
        # By method and start of path, and then by last step: what follows that start.
        self._rests: dict[tuple[str, ...], dict[str, list[list[str]]]] = defaultdict(dict)
        for method, path in operations:
            steps = _steps(path)
            spend(len(steps) ** 2 // 20)
            for at in range(len(steps)):
                self._rests[method, *steps[:at]].setdefault(steps[-1], []).append(steps[at:])

    def rivals(self, method: str, path: str, name: str) -> list[str]:
        """Return them as `Parameter.routes` has them."""
        steps, raw = _steps(path), path.partition("?")[0].rstrip("/").split("/")
        if f"{{{name}}}" not in raw:
            return []
        at = raw.index(f"{{{name}}}")
        own, rests, found = steps[at + 1 :], self._rests[method, *steps[:at]], set()
        ends = rests if steps[-1] == "*" else (steps[-1], "*")
        others = [rest for end in ends for rest in rests.get(end, ())]
        self._spend(len(others))
        for first, *rest in others:
            extra = len(rest) - len(own)
            if extra >= 0 and all(map(_alike, own, rest[extra:])):
                found.add(f"/{rest[0]}" if extra else first)
        return sorted(found - {"*"})


def _alike(one: str, other: str) -> bool:
    return one == other or "*" in (one, other)


def _steps(path: str) -> list[str]:
    return PLACEHOLDER.sub("*", path.partition("?")[0]).lower().rstrip("/").split("/")
