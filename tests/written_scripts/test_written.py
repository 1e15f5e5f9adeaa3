import time
from collections import Counter
from contextlib import closing

from tests.written_scripts.harness import HERE, judge
from toolcrib.scripts.local import LocalSandbox


def test_nine_in_ten_model_written_scripts_run_and_the_rest_write_nothing(monkeypatch, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch, closing(LocalSandbox()) as sandbox:
        patch.setenv("TZ", "UTC")
        time.tzset()
        verdicts = Counter(judge(sandbox, path)[0] for path in (HERE / "scripts").glob("*.txt"))

    assert verdicts["same"] >= 54
    assert verdicts["same"] + verdicts["stopped before any write"] == 60
