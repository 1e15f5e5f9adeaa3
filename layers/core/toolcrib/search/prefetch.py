"""Whether the tools for a user's message are worth loading before Claude asks for them."""

import math
from functools import cached_property

import numpy as np

from toolcrib.search import fitted
from toolcrib.search.embedding import Embedder, Floats
from toolcrib.search.query import Query
from toolcrib.search.ranking import Ranked

PREFETCH_TOOLS = 5

# A right guess saves a model call, which is taken to be worth this many input tokens: a prompt
# read again, a search written out at five times the price, and the wait.
_SAVED_TOKENS = 3000
# A wrong guess may also lead Claude astray, however small its definitions are.
_MIN_CHANCE = 0.65

_SMALL_TALK = (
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
_CHANCE_COSINE = 0.3


def signals_of(ranked: Ranked) -> dict[str, float]:
    """Return what tells a sure result from a guess, in a catalog of any size or kind."""
    odds = np.sort(np.exp(ranked.log_odds - ranked.log_odds.max()))[::-1]
    # The constant stands for a tool that was not found, and bounds the ratio in a small catalog.
    lead = odds[:PREFETCH_TOOLS].sum() / (odds[PREFETCH_TOOLS:].sum() + 0.02)
    return {
        "constant": 1,
        "best score": float(ranked.scores.max()),
        "closest cosine": ranked.closest_cosine,
        "lead over the rest": math.log(lead),
    }


def chance_of(ranked: Ranked) -> float:
    """Estimate how likely the right tool is to be among those that a prefetch would load."""
    if not len(ranked.log_odds):
        return 0
    return 1 / (1 + math.exp(-fitted.weigh("prefetch", signals_of(ranked))))


def pays(chance: float, tokens: int = 0) -> bool:
    """Whether the model call that may be saved outweighs the definitions that may be wasted."""
    return chance >= _MIN_CHANCE and chance * _SAVED_TOKENS >= (1 - chance) * tokens


class SmallTalk:
    """Tells small talk from a request, so that "thanks" loads no tool for thank-you letters."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def outweighs(self, query: Query, closest_tool: float) -> bool:
        """Whether the message is closer to small talk than this cosine to a tool."""
        return bool(
            np.vecdot(self._vectors, query.vector).max() > max(closest_tool, _CHANCE_COSINE)
        )

    @cached_property
    def _vectors(self) -> Floats:
        return np.array([Query.read(text, self._embedder).vector for text in _SMALL_TALK])
