"""A request as the model would read it: tools, system, then messages, with references expanded.

One pass keeps two running hashes. The cache's depends on key order and on some parameters; the
one that thinking blocks are bound to depends on neither.
"""

import hashlib
import json
from typing import NamedTuple

from .blocks import THINKING_TYPES, as_blocks, inner_blocks, references_in
from .errors import Rejected
from .media import pdf_pages
from .tools import TOOLS_LIMIT_CODE, is_deferred, name_of, type_of, unsupported

CHARS_PER_TOKEN = 4
# About what the largest image costs before the API scales it down.
IMAGE_TOKENS = 1600
# The top of the documented range, which starts at 1,500.
PDF_PAGE_TOKENS = 3000
MAX_RENDERED_TOOL_CHARS = 4 * 2**20

_ordered = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class Position(NamedTuple):
    """The end of one tool or block, where a cache entry can be."""

    kind: str
    key: bytes
    tokens: int  # From the start of the prompt.
    ttls: list  # Of the breakpoints here.


def fingerprint(block):
    """Tell blocks apart by all but key order and, where one is allowed, a cache marker."""
    if block.get("type") not in THINKING_TYPES:
        block = {**block, "cache_control": None}
    return hashlib.sha256(_sorted(block).encode()).digest()


def _essence(block):
    """Drop what the API's parser drops: cache markers, nulls and the order of a block's fields."""
    essence = {k: block[k] for k in sorted(block) if k != "cache_control" and block[k] is not None}
    if block.get("type") == "tool_result" and "content" in essence:
        essence["content"] = [_essence(inner) for inner in inner_blocks(block)]
    return essence


class Prompt:
    def __init__(self, body, model, turns):
        self.positions = []
        self.thinking = []  # (path, block, hash of all that precedes it)
        self.loaded = []
        self.tokens = 0
        self._body, self._model = body, model
        self._tool_chars = 0
        self._cache_hash = hashlib.sha256(body["model"].encode())
        self._binding_hash = hashlib.sha256()
        self._tools = {name_of(tool): tool for tool in body.get("tools", [])}

        for name, tool in self._tools.items():
            if not is_deferred(tool):
                self._load(name)
                self._mark("tool", [tool])
        self._cache_hash.update((body.get("speed") or "standard").encode())
        for block in as_blocks(body.get("system")):
            self.append("system prompt", block)
        self._cache_hash.update(_sorted(_message_settings(body, turns)).encode())
        for turn in turns:
            for path, block in turn.located():
                if block["type"] in THINKING_TYPES:
                    self.thinking.append((path, block, self.binding))
                self.append(turn.role, block)
        if self._tool_chars > MAX_RENDERED_TOOL_CHARS:
            raise Rejected("tools: The tool definitions exceed 4 MiB.", code=TOOLS_LIMIT_CODE)

    @property
    def binding(self):
        """The hash that a thinking block at this point is bound to."""
        return self._binding_hash.hexdigest()[:32]

    def append(self, role, block):
        parts = [*inner_blocks(block), block]
        chars = self._absorb(role, block)
        for part in parts:
            if part["type"] == "image":
                chars += IMAGE_TOKENS * CHARS_PER_TOKEN - len(part["source"].get("data", ""))
            elif pages := pdf_pages(part):
                chars += pages * PDF_PAGE_TOKENS * CHARS_PER_TOKEN - len(part["source"]["data"])
        self.tokens += -(-chars // CHARS_PER_TOKEN)
        for name in references_in(block):
            self._refer(name)
        if block["type"] in ("tool_addition", "tool_removal"):
            self._change_tools(block)
        self._mark(block["type"], parts)

    def _absorb(self, role, item):
        essence = _essence(item)
        text = _ordered(essence)
        self._cache_hash.update(f"{role}{text}".encode())
        self._binding_hash.update(f"{role}{_sorted(essence)}".encode())
        return len(text)

    def _mark(self, kind, parts):
        ttls = [ttl_of(part) for part in parts if part.get("cache_control")]
        self.positions.append(Position(kind, self._cache_hash.digest(), self.tokens, ttls))

    def _load(self, name):
        self.loaded.append(name)
        chars = self._absorb("tool", self._tools[name])
        self._tool_chars += chars
        self.tokens += -(-chars // CHARS_PER_TOKEN)

    def _refer(self, name):
        if not self._model.tool_search:
            raise unsupported(self._body, "tool_reference")
        if name in self._tools:
            if name not in self.loaded:
                self._load(name)
        elif not any(
            # Only the server knows the tools of an MCP toolset, so its prefix has to do.
            type_of(tool) == "mcp_toolset" and name.startswith(f"{tool['mcp_server_name']}_")
            for tool in self._tools.values()
        ):
            raise Rejected(f"Tool reference '{name}' not found in available tools")

    def _change_tools(self, block):
        if block["tool"]["type"] == "tool_reference":
            name = block["tool"]["name"]
            self._refer(name)
            if block["type"] == "tool_removal" and name in self.loaded:
                self.loaded.remove(name)


def ttl_of(marked):
    return marked["cache_control"].get("ttl", "5m")


def _message_settings(body, turns):
    """What loses the cached messages when it changes."""
    choice = {"type": "auto", "disable_parallel_tool_use": False, **body.get("tool_choice", {})}
    images = any(
        part["type"] == "image"
        for turn in turns
        for block in turn.blocks
        for part in (block, *inner_blocks(block))
    )
    return [choice, images, body.get("thinking"), body.get("output_config", {}).get("effort")]
