"""A caller's threads are listed newest first."""

import pytest

from toolcrib.errors import Invalid
from toolcrib.operations import runs, threads


def listed(crib, limit):
    found, cursor = [], None
    while True:
        page = crib.do(threads.list_threads, None, cursor, limit)
        found += [(thread.thread_id, thread.first_message) for thread in page.threads]
        if not (cursor := page.next_cursor):
            return found


@pytest.mark.parametrize("limit", [1, 7, 200])
def test_threads_come_newest_first_with_their_first_messages(crib, limit):
    for number in range(21):
        crib.start(f"First of {number}.", thread_id=f"t{number}")
    crib.start("A later message.", thread_id="t3")

    assert listed(crib, limit) == [(f"t{n}", f"First of {n}.") for n in reversed(range(21))]


def test_a_deleted_thread_leaves_the_list_and_its_id_can_begin_another(crib):
    run = crib.start("Old.", thread_id="a")
    crib.start("x" * 500, thread_id="b")
    crib.do(runs.cancel, run.id)
    crib.do(threads.delete_thread, "a")
    assert listed(crib, 1) == [("b", "x" * 200)]

    crib.start("New.", thread_id="a")
    assert listed(crib, 1) == [("a", "New."), ("b", "x" * 200)]


@pytest.mark.parametrize(("cursor", "limit"), [("?", 1), (None, 0), (None, 201)])
def test_a_bad_cursor_or_limit_is_refused(crib, cursor, limit):
    with pytest.raises(Invalid):
        crib.do(threads.list_threads, None, cursor, limit)
