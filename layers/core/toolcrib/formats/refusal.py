"""A definition that could not be taken, and why."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from toolcrib.catalog.values import whole_text

# A refusal quotes a document, which may hold anything.
_Quoted = Annotated[str, BeforeValidator(lambda v: whole_text(v[:5000]) if type(v) is str else v)]


class Refusal(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # None for a definition that has no name. Then the reason gives its place.
    name: _Quoted | None
    reason: _Quoted
