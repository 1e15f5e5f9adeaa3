"""The sandbox in another process, such as a function of its own: both ends of the exchange."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, ValidationError

from toolcrib.errors import Unavailable
from toolcrib.scripts.history import TOO_MUCH, pack
from toolcrib.scripts.script import MAX_PACKED_BYTES, Finished, Paused, Round, Script

if TYPE_CHECKING:
    from toolcrib.scripts.local import LocalSandbox


class Request(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    script: Script
    count: int
    # All `count` rounds, packed, or only the last of them.
    rounds: list[bytes]


class Reply(BaseModel):
    # None means that the sandbox does not have the script in memory, and needs all the rounds.
    outcome: Paused | Finished | None


class RemoteSandbox:
    def __init__(self, invoke: Callable[[bytes], bytes]) -> None:
        """`invoke` takes a `Request` to `serve`, and returns the `Reply`, both as JSON."""
        self._invoke = invoke

    def advance(self, script: Script, rounds: Sequence[Round]) -> Paused | Finished:
        if refusal := script.refusal():
            return Finished(output="", error=refusal)
        count = len(rounds)
        last = [pack(rounds[-1])] if count else []
        outcome = self._ask(script, count, last)
        if outcome is None:
            earlier = [pack(rounds[index]) for index in range(count - 1)]
            outcome = self._ask(script, count, earlier + last)
        if outcome is None:
            raise Unavailable("The sandbox did not run the script.")
        return outcome

    def close(self) -> None:
        pass

    def _ask(self, script: Script, count: int, rounds: list[bytes]) -> Paused | Finished | None:
        if sum(map(len, rounds)) > MAX_PACKED_BYTES:
            return Finished(output="", error=TOO_MUCH)
        request = Request(script=script, count=count, rounds=rounds)
        try:
            return Reply.model_validate_json(
                self._invoke(request.model_dump_json().encode())
            ).outcome
        except ValidationError as exc:
            raise Unavailable("The sandbox's reply cannot be read.") from exc


def serve(sandbox: "LocalSandbox", payload: bytes | str) -> bytes:
    request = Request.model_validate_json(payload)
    last = request.rounds[-1] if request.rounds else b""
    outcome = sandbox.resume(request.script, request.count, last)
    if outcome is None and len(request.rounds) == request.count:
        outcome = sandbox.replay(request.script, request.count, request.rounds.__getitem__)
    return Reply(outcome=outcome).model_dump_json().encode()
