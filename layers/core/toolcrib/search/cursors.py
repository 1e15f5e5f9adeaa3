"""A cursor is how far one of the indexer's jobs has followed the catalog's log."""

from pydantic import BaseModel, Field

from toolcrib.ports import ABSENT, Put, Store
from toolcrib.search.snapshots import ROOT

# The cursor of the word index on a server, and the one that a rebuild is asked for with.
SERVER, REBUILD = "server", "rebuild"


class Cursor(BaseModel):
    revision: int = 0
    # The furthest it has been. A rebuild goes back to the start, but what was stored stays good.
    reached: int = 0
    generation: str = ""
    version: str = Field(ABSENT, exclude=True)

    def moved(self, job: str, revision: int, generation: str | None = None) -> Put:
        """Return the write that moves the cursor, which fails if another indexer has moved it."""
        moved = Cursor(
            revision=revision,
            reached=max(self.reached, revision),
            generation=self.generation if generation is None else generation,
        )
        return Put(ROOT, cursor_key(job), moved.model_dump_json().encode(), self.version)


def cursor_key(job: str) -> str:
    return f"cursor/{job}"


def read_cursor(store: Store, job: str) -> Cursor:
    item = store.get(ROOT, cursor_key(job))
    if item is None:
        return Cursor()
    return Cursor.model_validate_json(item.value).model_copy(update={"version": item.version})
