"""The machine's Firefox, driven through Marionette, the WebDriver protocol that is built into it.

Playwright drives only a Firefox of its own making.
"""

import json
import socket
import subprocess
from contextlib import contextmanager

from tests.console.browser import installed
from tests.servers import eventually

_PREFERENCES = {
    "marionette.port": 0,
    # With no names to resolve and no proxy, it stays off the network.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "dom.ipc.processPrelaunch.enabled": False,
}


@contextmanager
def firefox(profile):
    program = installed("firefox-esr", "firefox")
    profile.mkdir()
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in _PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command) as process:
        try:
            announced = profile / "MarionetteActivePort"
            port = eventually(lambda: announced.exists() and announced.read_text(), 120)
            connection = socket.create_connection(("127.0.0.1", int(port)), timeout=120)
            with connection, connection.makefile("rwb") as pipe:
                yield Firefox(pipe)
        finally:
            process.terminate()


class Firefox:
    """Elements are named by XPath, and each method waits until its element is there."""

    def __init__(self, pipe):
        self._pipe = pipe
        self._receive()
        self._send("NewSession", timeouts={"implicit": 30_000})

    def open(self, url):
        self._send("Navigate", url=url)

    def find(self, xpath):
        [element] = self._send("FindElement", using="xpath", value=xpath)["value"].values()
        return element

    def click(self, xpath):
        self._send("ElementClick", id=self.find(xpath))

    def type(self, xpath, text):
        self._send("ElementSendKeys", id=self.find(xpath), text=text)

    def _send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._pipe.write(b"%d:%b" % (len(message), message))
        self._pipe.flush()
        _, _, error, result = self._receive()
        assert error is None, f"{error['message']}\n{self._send('GetPageSource')['value']}"
        return result

    def _receive(self):
        length = b""
        while (byte := self._pipe.read(1)).isdigit():
            length += byte
        return json.loads(self._pipe.read(int(length)))
