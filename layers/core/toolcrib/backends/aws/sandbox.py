"""The way to the function in which scripts run."""

from toolcrib.backends.aws.clients import new_client, translated
from toolcrib.errors import Unavailable

# A little more than the function's own timeout in the template.
_TIMEOUT_S = 65


class SandboxFunction:
    def __init__(self, name: str) -> None:
        self._name = name
        # The sandbox has no effects of its own, so an invocation is safe to repeat.
        self._client = new_client("lambda", None, _TIMEOUT_S, attempts=2)

    def invoke(self, payload: bytes) -> bytes:
        with translated("invoke the sandbox"):
            reply = self._client.invoke(FunctionName=self._name, Payload=payload)
            body: bytes = reply["Payload"].read()
        if "FunctionError" in reply:
            raise Unavailable(f"The sandbox failed. The log of {self._name} says why.")
        return body
