"""What the service can tell about its own set-up."""

import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App, LocalApp
from toolcrib.catalog.target import secret_names
from toolcrib.claude.stream import Failure, ask, check_model, failure_of
from toolcrib.errors import ToolcribError
from toolcrib.operations import operation

_CLAUDE_S = 10
# Room for the largest result that a tool may give.
_LEAST_FREE_MB = 20


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    # What was found and, unless all is well, how to fix it.
    detail: str


class Checks(BaseModel):
    checks: list[Check]


@operation("GET", "/v1/checks", "admin")
def run_checks(app: App, caller: Caller) -> Checks:
    """Check the disk, the model, its key, the embedding model, the index and the tools' secrets."""
    disk = [_disk(app.settings.home)] if isinstance(app, LocalApp) else []
    return Checks(checks=[_claude(app), _embedding_model(app), _index(app), *_secrets(app), *disk])


def _disk(home: Path) -> Check:
    free_mb = shutil.disk_usage(home).free // 1_000_000
    if free_mb < _LEAST_FREE_MB:
        detail = f"It is full, with {free_mb} MB free for {home}. Make room, or runs will fail."
        return Check(name="disk", status="failed", detail=detail)
    return Check(name="disk", status="ok", detail=f"{free_mb:,} MB are free.")


def _claude(app: App) -> Check:
    import anthropic

    model = app.settings.model
    try:
        check_model(model)
        client = app.claude_client()
    except ToolcribError as exc:
        return Check(name="Claude", status="failed", detail=str(exc))
    if app.settings.provider != "anthropic":
        return _cloud(app)
    keys = (client.api_key, client.auth_token, client.credentials)
    if not any(keys) and not hasattr(client, "aws_region"):
        detail = "There is no key. Search works, but runs need ANTHROPIC_API_KEY."
        return Check(name="Claude", status="warning", detail=detail)
    try:
        # Counting tokens is free, and needs the address, the key and the model to be right.
        client.messages.count_tokens(
            model=model, messages=[{"role": "user", "content": "Hello"}], timeout=_CLAUDE_S
        )
        return Check(name="Claude", status="ok", detail=f"The API takes the key and knows {model}.")
    except anthropic.APIConnectionError:
        detail = f"No answer from {client.base_url}. Check the network and ANTHROPIC_BASE_URL."
    except anthropic.APIStatusError as exc:
        failure = failure_of(exc)
        # A gateway may lack this route, and still serve runs.
        lacks_route = failure.kind == "permanent" and model not in exc.message
        if lacks_route or failure.kind == "passing":
            detail = f"Not confirmed by counting tokens, so try `toolcrib ask`. {failure.cause}"
            return Check(name="Claude", status="warning", detail=detail)
        detail = failure.cause
    return Check(name="Claude", status="failed", detail=detail)


def _cloud(app: App) -> Check:
    """Ask for one token. A cloud's count of tokens takes other rights and other model ids."""
    model = app.settings.model
    request = {"model": model, "max_tokens": 1, "messages": [{"role": "user", "content": "Hello"}]}
    outcome = ask(app.claude_client, request, threading.Event())
    if isinstance(outcome, Failure):
        return Check(name="Claude", status="failed", detail=outcome.cause)
    return Check(name="Claude", status="ok", detail=f"{model} answers on {app.settings.provider}.")


def _embedding_model(app: App) -> Check:
    try:
        app.embedder.embed(["check"])
    except ToolcribError as exc:
        fix = "Search goes by words alone. Allow the download, or name a folder with the files in"
        detail = f"{exc}. {fix} TOOLCRIB_EMBEDDING_MODEL."
        return Check(name="embedding model", status="failed", detail=detail)
    return Check(name="embedding model", status="ok", detail=app.settings.embedding_model)


def _index(app: App) -> Check:
    if not app.catalog.revision():
        detail = "The catalog is empty. Add tools with `toolcrib import`."
        return Check(name="index", status="warning", detail=detail)
    status = app.indexer.status()
    if status.behind and not status.model_error:
        detail = f"It is {status.behind:,} changes behind. If that lasts, run `toolcrib reindex`."
        return Check(name="index", status="warning", detail=detail)
    return Check(name="index", status="ok", detail="It has every change to the catalog.")


def _secrets(app: App) -> Iterator[Check]:
    names: set[str] = set()
    for tool in app.catalog.scan():
        names |= secret_names(tool.target, tool.auth)
    for name in sorted(names):
        try:
            app.backend.secrets.get(name, fresh=True)
            yield Check(name=f"secret {name}", status="ok", detail="It is set.")
        except ToolcribError as exc:
            yield Check(name=f"secret {name}", status="failed", detail=str(exc))
