"""A caller is a named identity with a role and the tools that it may see."""

import re
from fnmatch import translate
from functools import lru_cache
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from toolcrib.errors import Forbidden

Role = Literal["search", "agent", "admin"]
_ROLES: tuple[Role, ...] = get_args(Role)


class Caller(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The names of callers without a key start with "@", which a key's name cannot.
    name: str
    role: Role
    # Globs in which only `*` and `?` are special.
    tools: tuple[str, ...] = ("*",)
    # Stays the same when a key is rotated, and ends when it is revoked.
    grant: str | None = None

    def may_use(self, tool_name: str) -> bool:
        return _pattern(self.tools).match(tool_name) is not None

    def require(self, role: Role) -> None:
        if _ROLES.index(self.role) < _ROLES.index(role):
            raise Forbidden(f"This needs the role {role!r}, and {self.name!r} has {self.role!r}.")


# Whoever can open the local data.
LOCAL = Caller(name="@local", role="admin")
# Its runs have ids that start with "job_", which keeps their steps in a queue of their own.
QUEUE_CALLER = "@queue"


@lru_cache(maxsize=1024)
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(glob) for glob in globs) or "(?!)")
