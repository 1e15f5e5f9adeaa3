"""boto3 clients, and the place where botocore's errors end."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from toolcrib.errors import Unavailable

# One for each thread of a parallel read.
MAX_CONNECTIONS = 16

# A boto3 session is not thread-safe, though the clients that it makes are.
_making = threading.Lock()


@cache
def client(service: str, region: str | None = None) -> Any:
    """Return a shared client. boto3's own minute of waiting would outlast API Gateway's 29 s."""
    return new_client(service, region, timeout_s=8, attempts=3)


def new_client(service: str, region: str | None, timeout_s: float, attempts: int) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=min(timeout_s, 3),
        read_timeout=timeout_s,
        retries={"mode": "standard", "total_max_attempts": attempts},
        max_pool_connections=MAX_CONNECTIONS,
    )
    with _making:
        return boto3.client(service, region_name=region, config=config)  # type: ignore[call-overload]


@contextmanager
def translated(doing: str) -> Iterator[None]:
    """Turn any failure of an AWS call into Unavailable: "Cannot {doing}: {cause}"."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as exc:
        raise Unavailable(f"Cannot {doing}: {exc}") from exc
