from tests.benchmarks.load import load


def test_concurrent_runs_all_complete_while_replies_fail(words_only, claude, server, echo):
    outcomes, failed = load(server, claude, echo, runs=60, callers=20)

    assert outcomes == {"completed with one call": 60}
    assert failed > 10
