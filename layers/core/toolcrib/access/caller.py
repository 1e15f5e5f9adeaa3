"""A caller is a named identity with a role and the tools that it may see."""

import re
from fnmatch import translate
from functools import lru_cache
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.errors import Forbidden

Role = Literal["search", "agent", "admin"]
_ROLES: tuple[Role, ...] = get_args(Role)


class Caller(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The names of callers without a key start with "@", which a key's name cannot.
    name: str
    # Whatever belongs to a caller is stored under its id, which outlasts a rotation and is never
    # given out again. The name is only for show. It is the id of keyless callers and 0.1.0's keys.
    id: str = Field(default_factory=lambda fields: fields["name"])
    role: Role
    # Globs in which only `*` and `?` are special.
    tools: tuple[str, ...] = ("*",)
    # What tells a key from a revoked one of its name, even if 0.1.0 made both.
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
