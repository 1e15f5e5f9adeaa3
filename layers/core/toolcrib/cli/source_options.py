"""The options that state a source's settings, which `import` and `sources set` share."""

import json
import re
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

import typer


def _text(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


Enabled = Annotated[bool | None, typer.Option("--enabled/--disabled", help="Can be found and run.")]
Deferred = Annotated[
    bool | None, typer.Option("--deferred/--hot", help="Hot tools are always in Claude's context.")
]
Timeout = Annotated[float | None, _text("SECONDS", "The time limit for a call.", "--timeout")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the changes without making them.")]
Loosen = Annotated[
    bool, typer.Option("--loosen", help="Accept definitions that stop a tool needing approval.")
]

_SIGN_INS = {"each": "user_oauth", "shared": "shared_oauth", "token": "user_token"}
_SETTINGS = {
    "description": Annotated[str, _text("TEXT", "One line for Claude on what the source is.")],
    "approval": Annotated[
        Literal["writes", "destructive", "never"] | None,
        typer.Option(help="Which tools wait for approval. At first: writes."),
    ],
    "enabled": Enabled,
    "defer_loading": Deferred,
    "timeout_seconds": Timeout,
    "base_url": Annotated[str, _text("URL", "Where calls go, in place of the document's servers.")],
    "include": Annotated[list[str], _text("GLOB", "Take only tools with such a name.")],
    "exclude": Annotated[list[str], _text("GLOB", "Leave out tools with such a name.")],
    "tags": Annotated[list[str], _text("TAG", "Take only tools with such a tag.", "--tag")],
    "read_only": Annotated[
        bool | None, typer.Option("--read-only/--no-read-only", help="Take only read-only tools.")
    ],
    "sync_minutes": Annotated[int, _text("N", "Sync every N minutes. 0 ends the schedule.")],
    "bearer": Annotated[
        list[str], _text("SECRET_NAME", "The name of the secret with a bearer token.")
    ],
    "header_key": Annotated[
        list[str], _text("HEADER=SECRET_NAME", "Send a secret in this header.")
    ],
    "query_key": Annotated[
        list[str], _text("PARAMETER=SECRET_NAME", "Send a secret in the query.")
    ],
    "basic": Annotated[
        list[str], _text("USER=SECRET_NAME", "A user, and the secret with the password.")
    ],
    "user_header": Annotated[
        list[str], _text("HEADER", "Act as each user, who is named in this header.")
    ],
    "sign_in": Annotated[
        Literal["each", "shared", "token"] | None,
        typer.Option(help="Each user signs in, you do for everyone, or each user gives a token."),
    ],
    "auth": Annotated[list[str], _text("JSON", "Any `auth`, such as OAuth 2 or SigV4, or null.")],
}


def with_settings(command: Any) -> Any:
    """Put an option for each setting in place of the command's last parameter, `**settings`."""
    *own, _ = signature(command, eval_str=True).parameters.values()
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _SETTINGS.items()
    ]
    command.__signature__ = Signature([*own, *added])
    return command


def settings_in(options: dict[str, Any]) -> dict[str, Any]:
    """Return the source's settings that a command's options state."""
    from toolcrib.sources.source import SourceSettings

    stated: dict[str, Any] = {}
    for key, value in options.items():
        if key not in SourceSettings.model_fields or key == "auth" or value in (None, (), []):
            continue
        # An empty value clears a filter, the base URL or the schedule.
        if isinstance(value, list | tuple):
            stated[key] = [item for item in value if item]
        elif key in ("base_url", "sync_minutes"):
            stated[key] = value or None
        else:
            stated[key] = value
    return stated | _auth_in(options)


def _auth_in(options: dict[str, Any]) -> dict[str, Any]:
    """Every credential that the options give is sent, and together they replace the stored ones."""
    from toolcrib.errors import Invalid

    keys = ("bearer", "header_key", "query_key", "basic")
    credentials = [_credential(key, value) for key in keys for value in options[key] or ()]
    credentials += [{"type": "user_header", "name": name} for name in options["user_header"] or ()]
    if options["sign_in"]:
        credentials.append({"type": _SIGN_INS[options["sign_in"]]})
    for text in options["auth"] or ():
        try:
            given = json.loads(text)
        except ValueError as exc:
            raise Invalid(f"--auth takes JSON: {exc}.") from None
        credentials += given if isinstance(given, list) else [given]
    if not credentials:
        return {"auth": None} if options["auth"] else {}
    return {"auth": credentials[0] if len(credentials) == 1 else credentials}


def _credential(key: str, value: str) -> dict[str, str]:
    from toolcrib.catalog.literals import looks_like_secret_value
    from toolcrib.errors import Invalid

    label, _, secret = value.rpartition("=")
    secret = secret.removeprefix("TOOLCRIB_SECRET_")
    if not re.fullmatch(r"[\w-]+", secret) or looks_like_secret_value(secret):
        raise Invalid(
            "Give the secret's name, not its value, which goes in TOOLCRIB_SECRET_<NAME>."
        )
    if key in ("header_key", "query_key") and not label:
        raise Invalid(f"--{key.replace('_', '-')} takes NAME=SECRET_NAME.")
    named = {"username" if key == "basic" else "name": label} if label else {}
    return {"type": key.removesuffix("_key"), "secret": secret, **named}
