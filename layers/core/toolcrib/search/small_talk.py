"""Tell small talk from a request, so that "thanks" loads no tool for thank-you letters."""

from functools import cached_property

import numpy as np

from toolcrib.search.embedder import Embedder, Floats
from toolcrib.search.ranking import Query

_EXAMPLES = (
    "Hello!",
    "Good evening.",
    "How are you doing?",
    "Lovely day, isn't it?",
    "Thank you.",
    "Thanks for your help, Sam.",
    "Well done, good job.",
    "That worked.",
    "Yes, sure.",
    "Okay, I understand.",
    "No, never mind.",
    "I'm sorry.",
    "Wait a moment.",
    "I like you.",
    "Are you a real person or an AI?",
    "What can you help me with?",
    "Have a good day, take care.",
    "Goodbye, see you later.",
)
# Any two texts can be this close by chance.
_MIN_COSINE = 0.3


class SmallTalk:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def outweighs(self, query: Query, closest_tool: float) -> bool:
        """Whether the message is closer to small talk than this cosine to a tool."""
        return bool(np.vecdot(self._vectors, query.vector).max() > max(closest_tool, _MIN_COSINE))

    @cached_property
    def _vectors(self) -> Floats:
        return np.array([Query.read(text, self._embedder).vector for text in _EXAMPLES])
