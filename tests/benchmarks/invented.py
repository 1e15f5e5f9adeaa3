"""Catalogs of any size that nothing was tuned to, and a quick way to give them vectors."""

import random

import numpy as np

from toolcrib.search.embedding import Embedder

_VERBS = "list get create update delete archive export approve assign merge sync audit".split()  # noqa: SIM905
_NOUNS = (  # noqa: SIM905
    "invoice order ticket shipment customer refund contract device alert report payroll lease "
    "warehouse supplier campaign license sensor policy claim booking recipe vehicle patient "
    "course exam permit meter route budget asset incident backup domain voucher shift quote"
).split()


def invented_tools(count, url):
    """Return read-only tools of about 700 bytes each, in services of 50."""
    chance = random.Random(count)
    tools = []
    for n in range(count):
        verb, (noun, other, *rest) = chance.choice(_VERBS), chance.sample(_NOUNS, 6)
        properties = {
            f"{word}_id": {
                "type": "string",
                "description": f"The {word} of this {noun}, by its id.",
            }
            for word in rest
        }
        tools.append(
            {
                "name": f"service{n // 50}__{verb}_{noun}_{other}_{n % 50}",
                "description": f"{verb.title()} the {noun} that belongs to a {other}. "
                f"Use it for a {rest[0]} or a {rest[1]} in region {chance.randrange(10**4)}.",
                "input_schema": {"type": "object", "properties": properties},
                "target": {"type": "http", "url": f"{url}/tool"},
                "read_only": True,
            }
        )
    return tools


def invented_query(chance, mode="hybrid"):
    verb, noun, other = chance.choice(_VERBS), *chance.sample(_NOUNS, 2)
    return f"{verb}_{noun}.*{other}" if mode == "regex" else f"{verb} the {noun} of a {other}"


class RandomVectors(Embedder):
    """Has the real model's tag, so searches use its vectors, which cost as much to scan."""

    def embed(self, texts):
        return np.random.default_rng().standard_normal((len(texts), 384), np.float32)
