"""The places that results may go to. Only an admin names them."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, HttpUrl, model_validator

from toolcrib.catalog.target import SecretName
from toolcrib.errors import Invalid, NotFound
from toolcrib.ports import Store
from toolcrib.tables import CopiedTable

# The built-in destinations start with "@", which these cannot.
NAME_PATTERN = r"[A-Za-z0-9_-]{1,64}"
_NAME = re.compile(NAME_PATTERN)


class Address(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    type: Literal["webhook", "queue"]
    url: HttpUrl
    """The webhook's URL, or the SQS queue's."""
    secret: SecretName | None = None
    """For a webhook: the name of the secret that holds its `whsec_` signing key."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.type == "webhook") != (self.secret is not None):
            raise ValueError("a webhook needs a secret to sign with, and a queue takes none")
        if self.secret and self.secret.startswith("whsec_"):
            raise ValueError("secret is the name of a secret, not the key itself")
        if self.url.username or self.url.password:
            raise ValueError("the URL may not hold a user name or password")
        return self


class Destination(Address):
    name: str


class Destinations:
    def __init__(self, store: Store) -> None:
        self._table = CopiedTable(store, "destinations", Destination)

    def get(self, name: str) -> Destination:
        # One that 0.1.0 stored has no copies until the migration ends.
        if _NAME.fullmatch(name) and (found := self._table.copy(name) or self._table.get(name)):
            return found
        raise NotFound(f"There is no destination named {name!r}. An admin can add it.")

    def page(self, after: str, limit: int) -> list[Destination]:
        return self._table.page(after, limit)

    def put(self, name: str, address: Address) -> Destination:
        if not _NAME.fullmatch(name):
            raise Invalid("A destination's name is 1 to 64 letters, digits, '_' and '-'.")
        destination = Destination(name=name, **dict(address))
        self._table.save(name, destination)
        return destination

    def delete(self, name: str) -> Destination:
        destination = self.get(name)
        self._table.remove(name)
        return destination
