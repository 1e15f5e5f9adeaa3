"""From a link to a connection.

Anyone may come by a link, so completing one connects nobody. It ends on a page with a one-time
code, and the grant lies aside until the caller hands in that code for the user who asked. Only the
person who consented has seen the code, and no tool takes one, so a model cannot hand it in.
"""

import hashlib
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel

from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.ports import Cipher, Store
from toolcrib.tables import SpreadTable
from toolcrib.targets.connections.connections import Connections
from toolcrib.targets.connections.models import Connection, Grant, Holder, Service

CODE_MINUTES = 10
_CONSENT_S = 1800
# Users share a client that toolcrib has registered. A server may forget one, so not for long.
_CLIENT_S = 3600
# No two of these look alike. A code has 80 bits.
_CODE_LETTERS, _CODE_GROUPS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789", 4
# A code within what a person has typed.
SIGN_IN_CODE = re.compile(r"\b[A-Z2-9]{4}(-[A-Z2-9]{4}){3}\b", re.IGNORECASE)


class _Expiring(BaseModel):
    expires_at: float


class Link(_Expiring):
    # Who has to hand in the code, and that caller's name. For a source's own it is an admin.
    asker: Holder
    caller_name: str
    holder: Holder
    service: Service


class _Consent(_Expiring):
    """A browser is at the authorization server."""

    link: Link
    sealed: str


class _Unconfirmed(_Expiring):
    asker: Holder
    connection: Connection


class _Client(_Expiring):
    sealed: str


T = TypeVar("T", bound=_Expiring)


class SignIns:
    def __init__(
        self,
        store: Store,
        connections: Connections,
        cipher: Cipher,
        public_url: Callable[[], str],
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._connections = connections
        self._cipher = cipher
        self._public_url = public_url
        self._clock = clock
        self._links = SpreadTable(store, "connections/links", Link)
        self._consents = SpreadTable(store, "connections/consents", _Consent)
        self._unconfirmed = SpreadTable(store, "connections/unconfirmed", _Unconfirmed)
        self._clients = SpreadTable(store, "connections/clients", _Client)

    def new_link(self, link: Link) -> str:
        ticket = secrets.token_hex(16)
        self._keep(self._links, ticket, link)
        return f"{self._public_url()}/connect/{ticket}"

    def link(self, ticket: str) -> Link:
        link = self._links.get(_hashed(ticket))
        if link is None or link.expires_at <= self._clock():
            raise NotFound("This link is unknown or has expired. Ask again for a new one.")
        return link

    def begin_consent(self, link: Link) -> str:
        """Return the authorization server's address for one browser."""
        flow = self._connections.flow(link.service, self._back_url)
        url, state, begun = flow.begin(self._kept_client)
        sealed = self._cipher.encrypt(begun, _hashed(state))
        consent = _Consent(link=link, sealed=sealed, expires_at=self._clock() + _CONSENT_S)
        self._keep(self._consents, state, consent)
        return url

    def finish_consent(self, state: str, place: str, query: str) -> tuple[Link, str]:
        """Take the authorization server's answer, and return its link and the one-time code."""
        if (consent := self._take(self._consents, state)) is None:
            raise Invalid("This sign-in is unknown, used or expired. Open the link again.")
        begun = self._cipher.decrypt(consent.sealed, _hashed(state))
        flow = self._connections.flow(consent.link.service, self._back_url)
        grant = flow.finish(begun, f"{self._back_url}/{place}?{query}")
        return consent.link, self.set_aside(consent.link, grant)

    def set_aside(self, link: Link, grant: Grant) -> str:
        """Keep a grant out of use, and return the one-time code that confirms it."""
        groups = [
            "".join(secrets.choice(_CODE_LETTERS) for _ in range(4)) for _ in range(_CODE_GROUPS)
        ]
        unconfirmed = _Unconfirmed(
            asker=link.asker,
            connection=self._connections.new(link.holder, link.service, grant),
            expires_at=self._clock() + 60 * CODE_MINUTES,
        )
        self._keep(self._unconfirmed, "".join(groups), unconfirmed)
        return "-".join(groups)

    def confirm(self, asker: Holder, code: str) -> Connection:
        """Use up the code, whoever brings it, and return its connection if it was for them."""
        unconfirmed = self._take(self._unconfirmed, re.sub(r"[\s-]", "", code).upper())
        if unconfirmed is None:
            raise Invalid("That code is unknown, used or expired. Open the link again.")
        if unconfirmed.asker != asker:
            raise Invalid("That code came from someone else's link, so nobody was connected.")
        return unconfirmed.connection

    @property
    def _back_url(self) -> str:
        return f"{self._public_url()}/connect/back"

    def _kept_client(self, name: str, register: Callable[[], str]) -> str:
        kept = self._clients.get(_hashed(name))
        if kept and kept.expires_at > self._clock():
            return self._cipher.decrypt(kept.sealed, _hashed(name))
        client = register()
        sealed = self._cipher.encrypt(client, _hashed(name))
        self._keep(
            self._clients, name, _Client(sealed=sealed, expires_at=self._clock() + _CLIENT_S)
        )
        return client

    def _keep(self, table: SpreadTable[T], name: str, value: T) -> None:
        table.save(_hashed(name), value, expires_at=value.expires_at)

    def _take(self, table: SpreadTable[T], name: str) -> T | None:
        """Remove a row and return its value, to one taker only."""
        if row := table.row(_hashed(name)):
            with suppress(Conflict):
                self._store.write([table.delete(row.key, row.version)])
                return row.value if row.value.expires_at > self._clock() else None
        return None


def _hashed(name: str) -> str:
    """Rows lie under a hash, so that reading the store yields no code."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()
