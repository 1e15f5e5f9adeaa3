import pytest

from tests.simulation.invariants import violations
from tests.simulation.world import World
from toolcrib.runs import tool_step
from toolcrib.runs.conversation import Call


def finds(what, **options):
    worlds = (World(seed, **options).play() for seed in range(1000))
    return any(what in found for world in worlds for found in violations(world))


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_guarantees_hold_under_random_faults(first):
    found = {seed: violations(World(seed).play()) for seed in range(first, first + 50)}

    assert {seed: each for seed, each in found.items() if each} == {}


def test_the_guarantees_hold_after_a_crash_at_each_point_of_one_story():
    def tells_enough(world):
        tools = {times[0][0] for times in world.done.values()}
        return {"pay", "send"} <= tools and world.delivered and world.scheduler.points < 150

    stories = (World(seed, faulty=False).play() for seed in range(1000))
    story = next(filter(tells_enough, stories))

    for point in range(1, story.scheduler.points + 1):
        assert violations(World(story.seed, faulty=False, crash_at=point).play()) == [], point


def test_a_seed_gives_the_same_schedule_every_time():
    for seed in range(5):
        assert World(seed).play().scheduler.trace == World(seed).play().scheduler.trace


def test_a_driver_without_the_conditional_write_is_caught():
    assert finds("ran twice", conditional=False)


def test_a_script_that_may_send_a_doubtful_write_again_is_caught(monkeypatch):
    monkeypatch.setattr(Call, "is_in_doubt", False)

    assert finds("ran twice")


def test_a_driver_that_repeats_an_interrupted_write_is_caught(monkeypatch):
    monkeypatch.setattr(tool_step, "_repeatable", lambda tool: True)

    assert finds("ran twice")
