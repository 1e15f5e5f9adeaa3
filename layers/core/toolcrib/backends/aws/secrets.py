"""Secrets under one prefix in Secrets Manager."""

import time

from toolcrib.backends.aws.clients import client, translated
from toolcrib.errors import NotFound

# Each read is billed. This is also how long a changed secret takes to be noticed.
CACHE_S = 300


class ManagedSecrets:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._cache: dict[str, tuple[float, str]] = {}

    def get(self, name: str, *, fresh: bool = False) -> str:
        good_until, value = self._cache.get(name, (0, ""))
        if fresh or time.time() > good_until:
            value = self._read(self._prefix + name)
            self._cache[name] = (time.time() + CACHE_S if value else 0, value)
        if not value:
            raise NotFound(
                f"The secret {name!r} is not set. "
                f"Put it in Secrets Manager, as text named {self._prefix}{name}."
            )
        return value

    def _read(self, secret_id: str) -> str:
        with translated(f"read the secret {secret_id}"):
            manager = client("secretsmanager")
            try:
                value: str = manager.get_secret_value(SecretId=secret_id).get("SecretString", "")
            # The second is raised for a secret whose deletion is scheduled.
            except (
                manager.exceptions.ResourceNotFoundException,
                manager.exceptions.InvalidRequestException,
            ):
                return ""
            # A value that came from a file ends in a newline, which no header may hold.
            return value.strip()
