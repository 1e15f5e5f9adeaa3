import json

import pytest

from toolcrib.scripts.local import LocalSandbox
from toolcrib.scripts.script import Answer, Paused, Script

# 2027-01-04 16:00 UTC.
NOW = 1_799_078_400


def script(code, id="script", timezone="UTC"):
    return Script(id=id, code=code, now=NOW, timezone=timezone)


def echo(call):
    """The tool `fail` fails. Every other tool returns its arguments."""
    if call.tool == "fail":
        return Answer(text="It is gone.", is_error=True)
    return Answer(text=json.dumps(call.input), headers={"X-Total-Count": "7"})


def drive(sandbox, script, answer=echo):
    """Run the script to its end, and return the end and the rounds."""
    rounds = []
    while isinstance(outcome := sandbox.advance(script, rounds), Paused):
        rounds.append([(call, answer(call)) for call in outcome.calls])
    return outcome, rounds


@pytest.fixture
def sandbox():
    sandbox = LocalSandbox()
    yield sandbox
    sandbox.close()
