"""How far the indexer has come."""

from pydantic import BaseModel, ConfigDict


class IndexStatus(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    pending: int
    """Changed tools that wait to be embedded."""
    behind: int
    """Revisions of the catalog that the vectors or OpenSearch have yet to follow."""
    rebuilding: bool
    model_error: str | None
    """Why the embedding model cannot be had, if it cannot. Search then goes by words alone."""
