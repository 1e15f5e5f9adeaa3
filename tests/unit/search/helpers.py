import subprocess
import sys

from toolcrib.access.caller import LOCAL, Caller, allows
from toolcrib.catalog.tool import Tool
from toolcrib.errors import NotFound, Unavailable
from toolcrib.search.embedding import DEFAULT_MODEL, Embedder

MODES = ["hybrid", "bm25", "regex"]

_MODEL = Embedder(DEFAULT_MODEL)


def tool(name, description="", schema=None, **fields):
    schema = schema or {"type": "object"}
    return Tool(name=name, description=description, input_schema=schema, **fields)


OFFICE = [
    tool("billing__refund", "Return a payment to the customer."),
    tool("billing__get_invoice", "Fetch one invoice by its number."),
    tool("weather__forecast", "Tell the temperature and precipitation for a city."),
    tool("mail__send", "Send an email to a recipient."),
    tool("calendar__book", "Reserve a meeting room."),
]


def filler(count):
    return [tool(f"filler{n}", f"Stands in shelf {n}.") for n in range(count)]


def caller(*globs, name="bot", grant="1"):
    return Caller(name=name, role="agent", tools=globs or ("*",), grant=grant)


def names(app, query, mode="hybrid", limit=5, by=LOCAL):
    return [found.name for found, _ in app.search.find(by, query, mode, limit).tools]


def scores(app, query, mode="hybrid", limit=5, by=LOCAL):
    return {found.name: score for found, score in app.search.find(by, query, mode, limit).tools}


def index(app, *tools):
    app.catalog.put(tools)
    assert app.indexer.catch_up(app.clock() + 600)


def modules_after(code):
    """Run the code in a new interpreter, and return the modules that it has imported."""
    script = f"{code}\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


class SharedEmbedder:
    """The real model, loaded once for all tests, with a record of the tools that it embeds."""

    tag, read, knows = _MODEL.tag, _MODEL.read, _MODEL.knows

    def __init__(self):
        self.tools = []

    def embed(self, texts):
        self.tools += filter(None, texts[:1])
        return _MODEL.embed(texts)


class WordServer:
    """The WordIndex port in memory. The real one is tested against OpenSearch."""

    def __init__(self):
        self.generations, self.down, self.searches = {}, False, 0

    def create(self, generation):
        self._check()
        self.generations.setdefault(generation, {})

    def update(self, generation, revision, documents):
        self._check()
        if generation not in self.generations:
            raise NotFound(generation)
        self.generations[generation].update(documents)

    def search(self, generation, terms, globs, limit):
        self.searches += 1
        self._check()
        if generation not in self.generations:
            raise Unavailable(generation)
        found = {
            name: sum(weights.get(term, 0) * weight for term, weight in terms.items())
            for name, weights in self.generations[generation].items()
            if all(allows(each, name) for each in globs) and weights.keys() & terms
        }
        return dict(sorted(found.items(), key=lambda hit: -hit[1])[:limit])

    def drop(self, generation):
        self.generations.pop(generation, None)

    def _check(self):
        if self.down:
            raise Unavailable("The server is down.")
