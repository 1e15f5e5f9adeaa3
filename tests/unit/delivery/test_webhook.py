import socket
import threading
import time
from contextlib import suppress

import pytest

from tests.unit.delivery.test_deliveries import KEY
from toolcrib.delivery import webhook
from toolcrib.errors import Unavailable


@pytest.mark.parametrize(
    ("start", "drip", "end"),
    [
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n", b"HTTP/1.1 204 OK\r\n\r\n"),
        (b"HTTP/1.1 204 OK\r\nX-Slow: ", b"a", b"\r\n\r\n"),
    ],
)
def test_a_receiver_that_drips_its_answer_gets_no_more_time(monkeypatch, start, drip, end):
    def answer():
        with listener.accept()[0] as connection, suppress(OSError):
            for part in (start, *[drip] * 40, end):
                connection.sendall(part)
                time.sleep(0.05)

    monkeypatch.setattr(webhook, "_TIMEOUT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(Unavailable, match="Timeout"):
            webhook.post(f"http://127.0.0.1:{listener.getsockname()[1]}", KEY, "1", "{}", 0)
