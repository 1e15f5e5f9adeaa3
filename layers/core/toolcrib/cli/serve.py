"""`toolcrib serve`."""

import sys
from typing import Annotated

import typer

from toolcrib.cli.common import note

commands = typer.Typer()

# The highest limit of open files that macOS allows.
_OPEN_FILES = 10_240


@commands.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8080,
    host: Annotated[str, typer.Option(help="Put TLS in front of anything but loopback.")] = (
        "127.0.0.1"
    ),
) -> None:
    """Serve the HTTP API and the console on the local data."""
    import logging
    import socket

    from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter

    from toolcrib.api.server import Server
    from toolcrib.bootstrap import LocalApp
    from toolcrib.claude.stream import check_model
    from toolcrib.errors import Invalid
    from toolcrib.settings import read_settings
    from toolcrib.text import log_line

    if not host.strip():  # To a socket, that means every address.
        raise Invalid("--host is empty. To listen on every address, give 0.0.0.0.")

    handler = logging.StreamHandler()
    handler.setFormatter(LambdaPowertoolsFormatter(json_serializer=log_line))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("toolcrib").setLevel(logging.INFO)

    if sys.platform != "win32":
        import resource

        # Each call under way has a socket, and the usual limit is 256 or 1,024 open files.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))

    app = LocalApp(read_settings())
    check_model(app.settings.model)
    server = Server(app)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as exc:
        raise Invalid(f"{exc.strerror}. Choose another --port or --host.") from exc
    # Accepted connections inherit it. Without it each reply would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    note(f"Serving {app.settings.home} at http://{host}:{listener.getsockname()[1]}")
    if not app.keys.page("", 1):
        note("There is no key yet. Make one with: toolcrib keys create NAME --role admin")
    server.run([listener])
