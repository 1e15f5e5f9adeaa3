import pytest

from tests.written_scripts.harness import judge
from toolcrib.scripts.local import LocalSandbox

WRITE = "await call('send', {'to': 'ana', 'text': 'Hello.'})\n"


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        (WRITE + "len((await call('list_orders'))['data'])", "same"),
        (WRITE + "import uuid; uuid.uuid4()", "stopped before any write"),
        (WRITE + "eval('(1).real')", "stopped after a write"),
        ("await call('get_issue', {'number': 999})", "fails in CPython too"),
        ("import sys; sys.version", "differs"),
    ],
)
def test_the_harness_tells_the_outcomes_apart(tmp_path, code, verdict):
    (tmp_path / "01.txt").write_text(code)
    sandbox = LocalSandbox()

    assert judge(sandbox, tmp_path / "01.txt")[0] == verdict
    sandbox.close()
