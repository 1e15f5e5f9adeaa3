"""A caller is a named identity with a role and the tools that it may see."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.errors import Forbidden

Role = Literal["search", "agent", "admin"]
_ROLES: tuple[Role, ...] = get_args(Role)
Globs = tuple[tuple[str, ...], ...]


class Caller(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The names of callers without a key start with "@", which a key's name cannot.
    name: str
    # Whatever belongs to a caller is stored under its id, which outlasts a rotation and is never
    # given out again. The name is only for show. It is the id of keyless callers and 0.1.0's keys.
    id: str = Field(default_factory=lambda fields: fields["name"])
    role: Role
    # Globs in which only `*` and `?` are special. A leading `!` excludes.
    tools: tuple[str, ...] = ("*",)
    # In an agent's run: the agent's globs, which a tool has to pass as well.
    within: tuple[str, ...] = Field(("*",), exclude_if=lambda globs: globs == ("*",))
    # What tells a key from a revoked one of its name, even if 0.1.0 made both.
    grant: str | None = None
    # The one person for whom it acts. A caller without one vouches for any user that it names.
    user: str | None = None
    # The agents that a person's groups may use.
    agents: tuple[str, ...] = ()

    @property
    def globs(self) -> Globs:
        """The lists of globs that a tool has to pass. There are none if every tool may be used."""
        return tuple(globs for globs in (self.tools, self.within) if globs != ("*",))

    def may_use(self, tool_name: str) -> bool:
        return _pattern(self.tools, self.within).match(tool_name) is not None

    def acting_for(self, user: str | None) -> str | None:
        """Return the user of a request that names this one, or none."""
        if self.user and user not in (None, self.user):
            raise Forbidden(f"This key or token acts only for {self.user!r}. Leave `user` out.")
        return self.user or user

    def require(self, role: Role) -> None:
        if _ROLES.index(self.role) < _ROLES.index(role):
            raise Forbidden(f"This needs the role {role!r}, and {self.name!r} has {self.role!r}.")


# Whoever can open the local data.
LOCAL = Caller(name="@local", role="admin")
# Its runs have ids that start with "job_", which keeps their steps in a queue of their own.
QUEUE_CALLER = "@queue"
SLACK_CALLER = "@slack"


def highest(roles: Iterable[Role]) -> Role:
    return max(roles, key=_ROLES.index)


def allows(globs: tuple[str, ...], tool_name: str) -> bool:
    return _pattern(globs).match(tool_name) is not None


def split_globs(globs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the globs that include and those that exclude. Exclusions alone mean "all but"."""
    included = [glob for glob in globs if not glob.startswith("!")]
    excluded = [glob[1:] for glob in globs if glob.startswith("!")]
    return included or (["*"] if excluded else []), excluded


@lru_cache(maxsize=1024)
def _pattern(*lists: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for the names that each list includes and none excludes.

    Exclusions ignore case, so that a slip in case always allows less, never more.
    """
    parts = (f"(?={_any_of(yes)})(?!(?i:{_any_of(no)}))" for yes, no in map(split_globs, lists))
    return re.compile("".join(parts))


def _any_of(globs: list[str]) -> str:
    return "|".join(map(translate, globs)) or "(?!)"
