from collections import Counter

import pytest

from tests.simulation.outage import Batch
from tests.standin import fail, spend_limit


@pytest.mark.parametrize("error", [spend_limit(), fail(529)], ids=["spend limit", "outage"])
def test_a_thousand_jobs_wait_for_the_trouble_to_pass(error, caplog):
    batch = Batch(error, lasts_s=1200)

    runs = batch.play(*["Go."] * 1000)

    assert Counter(run.status for run in runs) == {"completed": 1000}
    assert "Claude is unavailable" in caplog.messages
    in_vain = [at for at in batch.asked_at if at < batch.passes_at]
    afterwards = Counter(at // 60 for at in batch.asked_at[len(in_vain) :])
    assert len(in_vain) < 150 and max(afterwards.values()) < 300
    assert sum(entry["type"] == "segment" for entry in batch.store.entries) == 1000


@pytest.mark.parametrize("error", [fail(401), fail(402), fail(429, retry_after=7200), fail(500)])
def test_a_day_of_waiting_uses_up_neither_a_jobs_time_nor_its_attempts(error):
    runs = Batch(error, lasts_s=86_400).play("Go.", "Go.")

    assert [run.text for run in runs] == ["Done.", "Done."]


def test_a_job_waits_no_longer_than_threads_are_kept():
    [run] = Batch(spend_limit(), lasts_s=10**9, thread_days=0.1).play("Go.")

    assert "usage limits" in run.error and "THREAD_DAYS" in run.error


def test_a_job_that_always_fails_does_not_stop_the_others():
    batch = Batch(fail(500), lasts_s=0, thread_days=0.1)
    batch.app.runs.expire_thread = lambda id: None

    poison, *others = batch.play("Poison.", *["Go."] * 100)

    assert poison.status == "failed" and {run.status for run in others} == {"completed"}


def test_a_job_that_was_accepted_waits_for_its_callers_next_day():
    runs = Batch(fail(529), lasts_s=60, caller_tokens_per_day=10).play("Go.", "Go.")

    assert [run.text for run in runs] == ["Done.", "Done."]
