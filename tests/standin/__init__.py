"""A strict stand-in for Claude's Messages API, which the real SDK talks to.

    with Standin() as claude:
        claude.script(call("get_rate", {"currency": "EUR"}), say("It is 1.08."))
        ...  # point the code under test at claude.url, with claude.api_key
        assert claude.rejected == []

It imports nothing from toolcrib, so that it judges independently. Its rules come from Anthropic's
documentation, the SDK's types and reported errors; none has been compared with the live API.
"""

from .api import Standin
from .errors import Rejected
from .request import Request
from .script import (
    Reply,
    after_thinking,
    builtin_search,
    call,
    calls,
    cut_stream,
    fail,
    held,
    of_length,
    say,
    spend_limit,
)
from .tools import check_tool

__all__ = [
    "Rejected",
    "Reply",
    "Request",
    "Standin",
    "after_thinking",
    "builtin_search",
    "call",
    "calls",
    "check_tool",
    "cut_stream",
    "fail",
    "held",
    "of_length",
    "say",
    "spend_limit",
]
