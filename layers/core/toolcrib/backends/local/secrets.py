"""Secrets from environment variables."""

from toolcrib.errors import NotFound
from toolcrib.settings import SECRET_PREFIX, read_secret


class EnvironmentSecrets:
    def __init__(self, prefix: str = SECRET_PREFIX) -> None:
        self._prefix = prefix

    def get(self, name: str, *, fresh: bool = False) -> str:
        variable = self._prefix + name.upper().replace("-", "_")
        if value := (read_secret(variable) or "").strip():
            return value
        raise NotFound(
            f"The secret {name!r} is not set. Put it in the variable {variable} "
            "of the process that runs toolcrib, such as `toolcrib serve`."
        )
