"""An accepted request, as scripts and tests see it."""

from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import httpx2

from .blocks import as_blocks, inner_blocks, references_in, text_of


@dataclass
class Request:
    body: dict
    raw: bytes = field(repr=False)
    headers: httpx2.Headers = field(repr=False)
    loaded: list  # Names of the tools that the model can see now.
    usage: dict | None = None  # Of the reply; None until then, and after a scripted failure.
    hung_up: bool = False  # Whether the client closed the stream while the model was thinking.

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def results(self):
        """The tool_result blocks of the last user turn."""
        return [block for block in next(self._user_turns(), []) if block["type"] == "tool_result"]

    @property
    def result_text(self):
        return text_of(block for result in self.results for block in inner_blocks(result))

    @property
    def references(self):
        return [name for result in self.results for name in references_in(result)]

    @property
    def user_text(self):
        """The text of the latest user message that has any."""
        users = (message for message in reversed(self.messages) if message["role"] == "user")
        return next(filter(None, (text_of(as_blocks(each["content"])) for each in users)), "")

    def _user_turns(self):
        """Latest first. Consecutive user messages are one turn."""
        for role, group in groupby(reversed(self.messages), key=itemgetter("role")):
            if role == "user":
                yield [b for message in reversed([*group]) for b in as_blocks(message["content"])]
