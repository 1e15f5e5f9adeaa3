"""Search learns from use, for each caller apart."""

import itertools

import pytest

from tests.unit.search.helpers import OFFICE, caller, index, names, scores
from toolcrib.access.caller import LOCAL
from toolcrib.errors import Forbidden, Invalid
from toolcrib.operations.search import forget
from toolcrib.search import learning

ANN, BOB = caller(name="ann"), caller(name="bob")
JARGON, SIMILAR = "do a bluebird for the Oslo account", "bluebird the Lima account"


@pytest.fixture
def taught(crib):
    index(crib, *OFFICE)
    assert names(crib, SIMILAR, by=ANN)[:1] != ["calendar__book"]
    crib.search.learn(ANN, JARGON, "calendar__book")
    return crib


def test_a_successful_search_helps_similar_ones_in_every_process(taught, process):
    assert names(taught, SIMILAR, by=ANN)[0] == "calendar__book"
    assert names(process(), SIMILAR, by=ANN)[0] == "calendar__book"


def test_it_changes_no_other_search(taught):
    assert scores(taught, "send an email", by=ANN) == scores(taught, "send an email", by=BOB)


def test_it_changes_nothing_for_another_caller_or_a_later_holder_of_the_name(taught, process):
    untaught = scores(process(learn=False), SIMILAR, by=ANN)
    assert scores(taught, SIMILAR, by=ANN) != untaught
    assert scores(taught, SIMILAR, by=BOB) == untaught
    assert scores(taught, SIMILAR, by=caller(name="ann", grant="2")) == untaught


def test_it_never_brings_back_a_forbidden_or_deleted_tool(taught):
    assert "calendar__book" not in names(taught, JARGON, by=caller("mail__*", name="ann"))
    taught.catalog.delete(["calendar__book"])
    assert "calendar__book" not in names(taught, JARGON, by=ANN)


def test_the_text_of_a_search_is_not_stored(taught, home):
    assert not any(b"bluebird" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_with_learning_off_nothing_is_recorded(crib, process):
    process(learn=False).search.learn(ANN, JARGON, "calendar__book")
    assert forget(crib, LOCAL).callers == 0


def test_the_oldest_lessons_make_room(taught, monkeypatch):
    monkeypatch.setattr(learning, "MAX_LESSONS", 3)
    for _ in range(3):
        assert names(taught, SIMILAR, by=ANN)[0] == "calendar__book"
        taught.search.learn(ANN, "write to Kim", "mail__send")
    assert scores(taught, SIMILAR, by=ANN) == scores(taught, SIMILAR, by=BOB)


def test_an_admin_clears_one_history_or_all_also_in_warm_processes(taught, process):
    taught.search.learn(BOB, JARGON, "calendar__book")
    names(taught, SIMILAR, by=ANN)
    with pytest.raises(Forbidden):
        forget(taught, ANN, "bob")
    with pytest.raises(Invalid, match="empty"):
        forget(process(), LOCAL, "")
    assert forget(process(), LOCAL, "ann").callers == 1
    taught.search.learn(ANN, "write to Kim", "mail__send")
    assert scores(taught, SIMILAR, by=ANN) == scores(taught, SIMILAR)
    assert names(taught, SIMILAR, by=BOB)[0] == "calendar__book"
    assert forget(process(), LOCAL).callers == 2
    assert scores(taught, SIMILAR, by=BOB) == scores(taught, SIMILAR)


def test_a_stack_takes_a_bounded_number_of_lessons_in_a_second(crib, process):
    now = [crib.clock()]
    busy = process()
    busy.clock = lambda: now[0]

    def lessons_after(count):
        for number in range(count):
            busy.search.learn(caller(name=f"bot{number}"), "mail", "mail__send")
        return busy.search.forget(None)

    assert 25 <= lessons_after(150) <= 100
    now[0] += 1
    assert lessons_after(25) == 25


def test_a_long_history_ranks_alike_whether_it_is_read_whole_or_bit_by_bit(taught, process):
    teacher = process()
    teacher.clock = itertools.count(taught.clock()).__next__
    for _ in range(3):
        for number in range(90):
            teacher.search.learn(ANN, f"bluebird {number}", "mail__send")
        warm = scores(taught, SIMILAR, by=ANN)
    assert scores(process(), SIMILAR, by=ANN) == warm != scores(taught, SIMILAR, by=BOB)


def test_a_process_rations_its_reads_of_a_busy_history_but_forgets_at_once(taught, process):
    teacher, reader, now = process(), process(), [taught.clock()]
    teacher.clock, reader.clock = itertools.count(now[0]).__next__, lambda: now[0]

    def is_up_to_date_after(lessons):
        for number in range(lessons):
            teacher.search.learn(ANN, f"bluebird {lessons} {number}", "mail__send")
        return scores(reader, SIMILAR, by=ANN) == scores(process(), SIMILAR, by=ANN)

    assert all(map(is_up_to_date_after, [250, 249, 5]))
    assert not is_up_to_date_after(4)
    now[0] += 60
    assert is_up_to_date_after(30)
    teacher.search.forget("ann")
    assert is_up_to_date_after(1)
