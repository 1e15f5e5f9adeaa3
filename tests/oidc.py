"""A real OpenID provider, npm's `oidc-provider`, on loopback.

    with Oidc(install(), claims={"ann": {"groups": ["staff"]}}) as provider:
        provider.access_token("ann", resource="http://127.0.0.1:8080/mcp")

Tests get one from the `oidc` fixture, or their own from `make_oidc`. Any name can sign in, and any
client can register. A token for a `resource` is a JWT with that audience and the scope `tools`.
Refresh tokens rotate, and using one twice ends its grant.
"""

import fcntl
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, urljoin, urlsplit

import httpx2

PACKAGE = "oidc-provider@9.16.1"
_REDIRECT = "http://127.0.0.1/back"
_OWN_CLIENT = {
    "client_id": "tests",
    "token_endpoint_auth_method": "none",
    "redirect_uris": [_REDIRECT],
}


class NoOidc(Exception):
    """The provider is not installed, and cannot be."""


def install():
    """Return the folder that has the package, installing it first if need be."""
    folder = Path(tempfile.gettempdir(), f"toolcrib-{os.getuid()}-{PACKAGE}")
    if not (shutil.which("node") and shutil.which("npm")):
        raise NoOidc(f"{PACKAGE} needs node and npm.")
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit"]
            done = subprocess.run([*command, PACKAGE], capture_output=True, text=True)
            if done.returncode:
                raise NoOidc(f"npm could not install {PACKAGE}: {done.stderr}")
            (folder / "installed").touch()
    return folder


class Oidc:
    """`claims` go into each user's access tokens. `clients` are registered beforehand."""

    def __init__(self, folder, *, access_seconds=3600, claims=None, clients=()):
        options = {
            "accessSeconds": access_seconds,
            "claims": claims or {},
            "clients": [_OWN_CLIENT, *clients],
        }
        script = Path(__file__).parent / "oidc_provider/server.mjs"
        self._command = ["node", script, folder, json.dumps(options)]

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(self._command, text=True, **pipes)
        ready = next((line for line in self._process.stdout if line.startswith("ready ")), None)
        assert ready, "oidc-provider did not start"
        self.issuer = ready.split()[1]
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.communicate()

    @property
    def grants(self):
        """What the token endpoint has answered: each has a `type`, and tokens or an `error`."""
        return httpx2.get(f"{self.issuer}/test/grants").json()

    @property
    def private_key(self):
        """The signing key as PEM, with the id "test", for making tokens that are slightly wrong."""
        return httpx2.get(f"{self.issuer}/test/key").text

    def consent(self, url, user):
        """Sign in and consent as a browser would. Return the address that it is sent back to."""
        with httpx2.Client() as browser:
            while url.startswith(f"{self.issuer}/"):
                reply = browser.get(url)
                if not reply.has_redirect_location:
                    prompt = re.search(r'name="prompt" value="(\w+)"', reply.text)
                    assert prompt, reply.text
                    form = {"prompt": prompt[1], "login": user, "password": "any"}
                    reply = browser.post(url, data=form)
                url = urljoin(url, reply.headers["location"])
        return url

    def access_token(self, user, resource):
        """Return a JWT for that audience, by the whole authorization code flow."""
        from mcp.client.auth import PKCEParameters

        pkce = PKCEParameters.generate()
        both = {"client_id": "tests", "redirect_uri": _REDIRECT, "resource": resource}
        query = {"response_type": "code", "scope": "tools", "code_challenge_method": "S256"}
        query |= {"code_challenge": pkce.code_challenge}
        back = self.consent(str(httpx2.URL(f"{self.issuer}/auth", params=both | query)), user)
        form = {"grant_type": "authorization_code", "code_verifier": pkce.code_verifier}
        form |= {"code": dict(parse_qsl(urlsplit(back).query))["code"]}
        return httpx2.post(f"{self.issuer}/token", data=both | form).json()["access_token"]
