"""People as callers: the access tokens of an OpenID provider, which stand in for keys."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import httpx2
import jwt

from toolcrib.access.caller import Caller, Role, highest
from toolcrib.errors import Forbidden, Unauthenticated, Unavailable

# Only signatures by a private key. With a shared secret, whoever has the public key could sign.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
# Machines' clocks differ a little.
_LEEWAY_S = 5
_TIMEOUT_S = 5
_MAX_SUBJECT_CHARS = 256
# The group that everyone with a valid token is in.
_EVERYONE = "*"


class Rights(Protocol):
    """What the members of one group may do."""

    @property
    def role(self) -> Role: ...
    @property
    def tools(self) -> Sequence[str]: ...
    @property
    def agents(self) -> Sequence[str]: ...


class Issuer:
    def __init__(
        self,
        url: str,
        audiences: Sequence[str],
        scopes: Sequence[str],
        groups_claim: str,
        groups: Mapping[str, Rights],
    ) -> None:
        self._url = url
        self._audiences = audiences
        self._scopes = scopes
        self._groups_claim = groups_claim
        self._groups = groups

    def authenticate(self, token: str) -> Caller:
        claims = self._verified(token)
        subject = claims["sub"]
        if not 0 < len(subject) <= _MAX_SUBJECT_CHARS:
            raise Unauthenticated("The token's subject is empty or too long.")
        granted = claims.get("scope") or claims.get("scp") or ()
        if missing := set(self._scopes) - set(_words(granted)):
            raise Forbidden(f"The token lacks the scope {', '.join(sorted(missing))}.")
        own = claims.get(self._groups_claim) or []
        names = [_EVERYONE, *(own if isinstance(own, list) else [own])]
        rights = [group for name, group in self._groups.items() if name in names]
        if not rights:
            raise Forbidden(
                f"No group in the token's claim {self._groups_claim!r} is in TOOLCRIB_OIDC_GROUPS."
            )
        # A subject means one person only together with its issuer.
        digest = hashlib.sha256(f"{self._url} {subject}".encode()).hexdigest()
        return Caller(
            name=f"@person-{digest[:24]}",
            role=highest(group.role for group in rights),
            tools=_joined([group.tools for group in rights]),
            user=subject,
            agents=tuple(agent for group in rights for agent in group.agents),
        )

    def _verified(self, token: str) -> dict[str, Any]:
        try:
            jwt.get_unverified_header(token)  # What is no token at all costs no request.
            return jwt.decode(
                token,
                self._keys.get_signing_key_from_jwt(token).key,
                algorithms=_ALGORITHMS,
                issuer=self._url,
                audience=self._audiences,
                leeway=_LEEWAY_S,
                options={"require": ["exp", "sub"]},
            )
        except jwt.PyJWKClientConnectionError as exc:
            raise Unavailable(f"Cannot read the keys of {self._url}: {exc}") from exc
        # A key that does not suit the token's algorithm gives a TypeError.
        except (jwt.PyJWTError, TypeError) as exc:
            raise Unauthenticated(f"This is no valid key or token: {str(exc)[:200]}") from None

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        """The client keeps the issuer's keys, and reads them again when it meets a new one."""
        address = f"{self._url.rstrip('/')}/.well-known/openid-configuration"
        try:
            metadata = httpx2.get(address, timeout=_TIMEOUT_S).raise_for_status().json()
            issuer, keys_url = metadata["issuer"], metadata["jwks_uri"]
        except (httpx2.HTTPError, ValueError, KeyError, TypeError) as exc:
            raise Unavailable(f"Cannot read {address}: {type(exc).__name__}.") from exc
        if issuer != self._url:
            raise Unavailable(f"TOOLCRIB_OIDC_ISSUER must be exactly the issuer's name, {issuer}.")
        return jwt.PyJWKClient(keys_url, timeout=_TIMEOUT_S)


def _words(claim: object) -> list[str]:
    """Issuers give scopes as one text or as a list."""
    return [str(each) for each in claim] if isinstance(claim, list) else str(claim).split()


def _joined(lists: list[Sequence[str]]) -> tuple[str, ...]:
    """Allow what any group includes and none excludes. A group's exclusions grant nothing."""
    globs = tuple(dict.fromkeys(glob for globs in lists for glob in globs))
    return globs if any(not glob.startswith("!") for glob in globs) else ()
