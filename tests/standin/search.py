"""A simple likeness of the built-in tool search. Its ranking says nothing about Anthropic's."""

import math
import re
from collections import Counter

from .errors import Rejected
from .schemas import subschemas
from .tools import is_search

LIMIT = 5
MAX_PATTERN_CHARS = 200
MAX_QUERY_CHARS = 500
# BM25's customary constants.
_K1, _B = 1.2, 0.75


def search_blocks(query, tools, call_id):
    name = next((tool["name"] for tool in tools if is_search(tool)), None)
    if name is None:
        raise Rejected("the script searches, but the request declares no built-in search tool")
    argument, rank = ("pattern", _regex) if name.endswith("regex") else ("query", _bm25)
    texts = {tool["name"]: _texts(tool) for tool in tools if tool.get("defer_loading")}
    try:
        found = [{"type": "tool_reference", "tool_name": hit} for hit in rank(query, texts)[:LIMIT]]
        result = {"type": "tool_search_tool_search_result", "tool_references": found}
    except (re.error, ValueError) as exc:
        result = {
            "type": "tool_search_tool_result_error",
            "error_code": "invalid_tool_input",
            "error_message": str(exc),
        }
    return [
        {"type": "server_tool_use", "id": call_id, "name": name, "input": {argument: query}},
        {"type": "tool_search_tool_result", "tool_use_id": call_id, "content": result},
    ]


def _texts(tool):
    texts = [tool["name"], tool.get("description", "")]
    for schema in subschemas(tool.get("input_schema")):
        texts += [schema.get("description", ""), *schema.get("properties", {})]
    return texts


def _regex(pattern, texts):
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ValueError(f"The pattern is longer than {MAX_PATTERN_CHARS} characters.")
    search = re.compile(pattern, re.IGNORECASE).search
    return [name for name, own in texts.items() if any(map(search, own))]


def _bm25(query, texts):
    if len(query) > MAX_QUERY_CHARS:
        raise ValueError(f"The query is longer than {MAX_QUERY_CHARS} characters.")
    counts = {name: Counter(_words(" ".join(own))) for name, own in texts.items()}
    total = sum(words.total() for words in counts.values())
    scores = Counter()
    for word in dict.fromkeys(_words(query)):
        holders = {name: words for name, words in counts.items() if word in words}
        rarity = math.log(1 + (len(counts) - len(holders) + 0.5) / (len(holders) + 0.5))
        for name, words in holders.items():
            length = 1 - _B + _B * words.total() * len(counts) / total
            scores[name] += rarity * words[word] / (words[word] + _K1 * length)
    return [name for name, _ in scores.most_common()]


def _words(text):
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
