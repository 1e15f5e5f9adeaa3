"""The function that serves streams. It is a web server, which Lambda Web Adapter calls."""

import logging

import uvicorn

from toolcrib.api.app import create_api
from toolcrib.bootstrap import StreamingApp
from toolcrib.lambdas.telemetry import logger, observed_server


def main() -> None:
    app = StreamingApp()
    # This is where a crash in the HTTP API is reported.
    logging.getLogger("uvicorn").parent = logging.getLogger(logger.name)
    uvicorn.run(
        observed_server(create_api(app)),
        host="127.0.0.1",
        port=app.settings.stream_port,
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        # The function is frozen between requests, so an idle connection must not seem too old.
        timeout_keep_alive=86_400,
    )


if __name__ == "__main__":
    main()
