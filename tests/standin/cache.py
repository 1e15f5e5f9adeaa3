"""Prompt caching: where breakpoints may go, and what each request reads and writes."""

from .blocks import THINKING_TYPES
from .errors import Rejected
from .prompt import ttl_of

MAX_BREAKPOINTS = 4
LOOKBACK_POSITIONS = 20
TTL_S = {"5m": 300, "1h": 3600}


def find_breakpoints(body, positions):
    """Return (index of the position, ttl) for each breakpoint, in the prompt's order."""
    found = [(index, ttl) for index, each in enumerate(positions) for ttl in each.ttls]
    cacheable = [index for index, each in enumerate(positions) if each.kind not in THINKING_TYPES]
    if body.get("cache_control") and cacheable:
        last, ttl = cacheable[-1], ttl_of(body)
        if set(positions[last].ttls) - {ttl}:
            raise Rejected("cache_control: The top-level ttl differs from that of the last block.")
        found.append((last, ttl))
    if len(found) > MAX_BREAKPOINTS:
        raise Rejected(
            f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. "
            f"Found {len(found)}."
        )
    ttls = [ttl for _, ttl in found]
    if ttls != sorted(ttls, key=TTL_S.get, reverse=True):
        raise Rejected(
            "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
        )
    return found


class Cache:
    def __init__(self, clock):
        self._clock = clock
        self._entries = {}  # key: (last use, ttl)

    def account(self, prompt, breakpoints, minimum):
        """Read and write the cache, and return the input side of `usage`."""
        now, positions = self._clock(), prompt.positions
        read = max((self._read(positions, index, now) for index, _ in breakpoints), default=0)
        cached, written = read, dict.fromkeys(TTL_S, 0)
        for index, ttl in breakpoints:
            position = positions[index]
            if position.tokens >= minimum:
                self._entries[position.key] = now, ttl
                written[ttl] += max(position.tokens - cached, 0)
                cached = max(position.tokens, cached)
        return {
            "input_tokens": prompt.tokens - cached,
            "cache_creation_input_tokens": cached - read,
            "cache_read_input_tokens": read,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": n for ttl, n in written.items()},
        }

    def _read(self, positions, start, now):
        steps = 0
        for index in range(start, -1, -1):
            position = positions[index]
            in_run = position.kind in ("tool_use", "tool_result") and index < start
            if not (in_run and positions[index + 1].kind == position.kind):
                steps += 1
            if steps > LOOKBACK_POSITIONS:
                break
            if position.key in self._entries:
                used, ttl = self._entries[position.key]
                if now - used < TTL_S[ttl]:
                    self._entries[position.key] = now, ttl
                    return position.tokens
        return 0
