"""Amazon Bedrock's runtime and Vertex AI, each in front of the stand-in.

A cloud checks its own paths, credentials and body, hands the request on in the Claude API's form,
and frames the reply in its own way. The rules come from the clouds' documentation and the SDK's
source; none has been compared with a live service.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from collections import deque
from urllib.parse import parse_qs, quote, unquote

import httpx2
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from .envelope import API_VERSION, MESSAGES
from .errors import Rejected
from .models import MODELS
from .server import Server

_JSON = {"content-type": "application/json"}


class _Cloud:
    """Use it in `with`. What it refuses is noted in the stand-in's `rejected`."""

    def __init__(self, claude):
        self.models = []  # The ids that were asked for.
        self._claude = claude
        self._errors = deque()

    def __enter__(self):
        self._server = Server(self._answer)
        self.url = self._server.url
        return self

    def __exit__(self, *exc_info):
        self._server.stop()

    def fail(self, status, name, message="It failed."):
        """Answer the next request with one of the cloud's errors. 200 puts it inside a stream."""
        self._errors.append((status, name, message))

    def _answer(self, method, path, headers, raw):
        try:
            return self._serve(method, path, headers, raw)
        except Rejected as exc:
            self._claude.rejected.append(str(exc))
            return self._error(exc.status, self.ERRORS[exc.status], str(exc))

    def _ask_claude(self, body, model, betas):
        if body.pop("anthropic_version", None) != API_VERSION:
            raise Rejected("anthropic_version: Field required")
        if "model" in body:
            raise Rejected("model: Extra inputs are not permitted")
        if self._errors:
            return self._error(*self._errors.popleft())
        headers = {"x-api-key": self._claude.api_key, "anthropic-version": API_VERSION}
        headers = httpx2.Headers(headers | {"anthropic-beta": ",".join(betas)})
        raw = json.dumps(body | {"model": model}).encode()
        return self._framed(*self._claude._answer("POST", MESSAGES, headers, raw))


class Bedrock(_Cloud):
    ERRORS = {  # noqa: RUF012
        400: "ValidationException",
        403: "InvalidSignatureException",
        404: "ResourceNotFoundException",
        429: "ThrottlingException",
    }
    BETA = "tool-search-tool-2025-10-19"
    MAX_BODY_BYTES = 20_000_000

    def __init__(self, claude, region="us-east-1", access_key="test", secret_key="test"):
        super().__init__(claude)
        self.region, self.access_key, self.secret_key = region, access_key, secret_key

    def _serve(self, method, path, headers, raw):
        route = re.fullmatch(r"/model/([^/]+)/invoke-with-response-stream", path)
        if method != "POST" or not route:
            raise Rejected(f"Unknown operation: {method} {path}", status=404)
        self._check_signature(path, headers, raw)
        if len(raw) > self.MAX_BODY_BYTES:
            raise Rejected("Input is too long for requested model.")
        self.models.append(unquote(route[1]))
        profile = re.fullmatch(r"(?:global|us|eu|apac|jp|au)\.anthropic\.(.+)", self.models[-1])
        if not profile or profile[1] not in MODELS:
            raise Rejected("The provided model identifier is invalid.")
        if re.search(r"-4-[0-6]\b", profile[1]):
            raise Rejected(f"Invalid API version: {API_VERSION}")
        body = json.loads(raw)
        for field in sorted(body.keys() & {"stream", "cache_control"}):
            raise Rejected(f"{field}: Extra inputs are not permitted")
        # Bedrock reads betas from the body alone.
        betas = body.pop("anthropic_beta", [])
        if self.BETA not in betas and any("defer_loading" in t for t in body.get("tools", ())):
            raise Rejected("tools.0.custom.defer_loading: Extra inputs are not permitted")
        others = [beta for beta in betas if beta != self.BETA]
        return self._ask_claude(body | {"stream": True}, profile[1], others)

    def _check_signature(self, path, headers, raw):
        """Signature Version 4, worked out here without botocore."""
        at = headers.get("x-amz-date", "")
        scope = f"{at[:8]}/{self.region}/bedrock/aws4_request"
        given = re.fullmatch(
            rf"AWS4-HMAC-SHA256 Credential={self.access_key}/{scope}, "
            r"SignedHeaders=(\S*\bhost\b\S*), Signature=(\w+)",
            headers.get("authorization", ""),
        )
        if not given or "x-api-key" in headers:
            raise Rejected(f"The credential must be scoped to {scope}.", status=403)
        signed = "".join(f"{n}:{' '.join(headers[n].split())}\n" for n in given[1].split(";"))
        canonical = ["POST", quote(path), "", signed, given[1], hashlib.sha256(raw).hexdigest()]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{self.secret_key}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{at}\n{scope}\n{digest}"]:
            key = hmac.digest(key, part.encode(), "sha256")
        if key.hex() != given[2]:
            raise Rejected("The request signature we calculated does not match.", status=403)

    def _framed(self, status, headers, content):
        if status != 200:
            name = self.ERRORS.get(status, "ServiceUnavailableException")
            return self._error(status, name, json.loads(content)["error"]["message"])
        pieces = [content] if isinstance(content, bytes) else content
        events = (data for piece in pieces for data in re.findall(rb"(?m)^data: (.*)$", piece))
        frames = (
            _frame("event", "chunk", {"bytes": base64.b64encode(data).decode()})
            for data in events
            if json.loads(data)["type"] != "ping"
        )
        return 200, {"content-type": "application/vnd.amazon.eventstream"}, frames

    def _error(self, status, name, message):
        if status == 200:
            frame = _frame("exception", name, {"message": message})
            return 200, {"content-type": "application/vnd.amazon.eventstream"}, frame
        headers = _JSON | {"x-amzn-errortype": f"{name}:http://internal.amazon.com/coral/"}
        return status, headers, json.dumps({"message": message}).encode()


def _frame(kind, name, payload):
    """One message of AWS's event stream: lengths, a checksum, headers, the payload, a checksum."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


class Vertex(_Cloud):
    """It also gives tokens to one service account, whose key file is `key_file()`."""

    ERRORS = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND"}  # noqa: RUF012
    _TOKEN = "standin-access-token"

    def __init__(self, claude, project="shop", region="global"):
        super().__init__(claude)
        self.project, self.region = project, region
        self._key = rsa.generate_private_key(65537, 2048)

    def key_file(self):
        pem = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {"type": "service_account", "client_email": "bot@example.com"}
        account |= {"project_id": self.project, "token_uri": f"{self.url}/token"}
        return json.dumps(account | {"private_key": pem.decode()})

    def _serve(self, method, path, headers, raw):
        if path == "/token":
            return self._token(parse_qs(raw.decode())["assertion"][0])
        models = f"/v1/projects/{self.project}/locations/{self.region}/publishers/anthropic/models"
        route = re.fullmatch(rf"{models}/([^/]+):streamRawPredict", unquote(path))
        if method != "POST" or not route:
            raise Rejected(f"Not found: {method} {path}", status=404)
        if headers.get("authorization") != f"Bearer {self._TOKEN}" or "x-api-key" in headers:
            raise Rejected("Request had invalid authentication credentials.", status=401)
        self.models.append(route[1])
        model = route[1].replace("@", "-")
        if model not in MODELS or ("-4-5" in model) != ("@" in route[1]):
            raise Rejected(f"Publisher Model `{route[1]}` was not found.", status=404)
        betas = headers.get_list("anthropic-beta", split_commas=True)
        return self._ask_claude(json.loads(raw), model, betas)

    def _token(self, assertion):
        signed, _, signature = assertion.rpartition(".")
        signature = base64.urlsafe_b64decode(signature + "==")
        key = self._key.public_key()
        key.verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return 200, _JSON, json.dumps({"access_token": self._TOKEN, "expires_in": 3600}).encode()

    def _framed(self, status, headers, content):
        return status, headers, content

    def _error(self, status, name, message):
        error = {"code": status, "message": message, "status": name}
        return status, _JSON, json.dumps([{"error": error}]).encode()
