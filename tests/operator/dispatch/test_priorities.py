import pytest

from tests.operator.simulation.world import TEAM, team
from tpusystem.api.queue import in_order

DESTINATIONS = ["a", TEAM]


def drain(world):
    order = []
    while running := world.settle().running():
        order += running
        world.exit_programs()
    return order


def yields(world):
    return [event.about.metadata.name for event in world.events if event.reason.value == "Yielded"]


@pytest.mark.parametrize("where", DESTINATIONS)
def test_priority_goes_first_and_can_be_changed(where):
    world = team("a").submit("busy", "a").settle()
    world.submit("old", where).submit("low", where, priority=-1).submit("high", where, priority=5)
    world.submit("raised", where).settle().edit_run("raised", priority=9)

    assert drain(world) == ["busy", "raised", "high", "old", "low"]


@pytest.mark.parametrize("where", DESTINATIONS)
def test_owners_take_turns_in_the_order_that_the_client_shows(where):
    world = team("a").submit("x0", where, owner="x").settle()
    for name in ("x1", "x2", "x3", "y0", "y1", "z0"):
        world.submit(name, where, owner=name[0])
    waiting = [run for run in world.settle().restart_operator().runs.values() if not run.status.attempt]
    shown = [run.metadata.name for run in in_order(waiting, world.status("a").recent_owners)]

    assert drain(world) == ["x0", *shown] == ["x0", "y0", "z0", "x1", "y1", "x2", "x3"]


def test_an_interrupted_run_keeps_its_turn():
    world = team("a").submit("first", "a", owner="x").settle().submit("other", "a", owner="y").settle()

    world.delete_pod(world.workers("a")[0].pod)

    assert list(world.after(20).running()) == ["first"]


@pytest.mark.parametrize("where", DESTINATIONS)
@pytest.mark.parametrize(("preemptible", "priority"), [(False, 9), (True, 0)])
def test_only_a_higher_priority_interrupts_and_only_a_preemptible_run(where, preemptible, priority):
    world = team("a").submit("train", where, preemptible=preemptible).settle()

    assert list(world.submit("other", where, priority=priority).after(100).running()) == ["train"]


@pytest.mark.parametrize("where", DESTINATIONS)
@pytest.mark.parametrize("start", ["Fresh", "Warm"])
def test_a_run_that_gives_way_gets_its_grace_period_and_spends_nothing(where, start):
    spec = {"preemptible": True, "maxInterruptions": 0, "gracePeriodSeconds": 90, "start": start}
    world = team("a").submit("train", where, **spec).submit("later", where).settle()

    world.submit("urgent", where, priority=1, start=start)
    stops = (world.step().status("a").launch.stopping for _ in range(5))
    assert next(filter(None, stops)).grace_seconds == 90
    assert list(world.after(100).running()) == ["urgent"]

    status = world.exit_programs().settle().runs["train"].status
    assert (status.phase, status.attempt, status.interruptions, status.restarts) == ("Running", 2, 0, 0)
    assert (status.failure.reason, status.time.lost, status.time.queued) == ("Yielded", 0, 100)
    assert world.status("a").last_failure is None


def test_the_chips_are_checked_after_a_run_has_given_way():
    world = team("a").submit("train", "a", preemptible=True).settle()
    epoch = world.status("a").epoch

    world.submit("urgent", "a", priority=1).settle()

    assert (world.status("a").verified_epoch, world.status("a").epoch) == (epoch + 1, epoch + 2)


def test_a_free_system_goes_before_any_preemption():
    world = team("a", "b").submit("train", TEAM, preemptible=True).settle()

    assert world.submit("urgent", TEAM, priority=1).settle().running() == {"train": "a", "urgent": "b"}
    assert yields(world) == []


@pytest.mark.parametrize("restarts", [False, True])
def test_one_urgent_run_interrupts_only_the_least_urgent_one(restarts):
    world = team("a", "b", "c")
    for name, system, priority in [("usual", "a", 0), ("low", "b", -1), ("also", "c", 0)]:
        world.submit(name, system, preemptible=True, priority=priority)

    world.settle().submit("urgent", TEAM, priority=1)
    for _ in range(12):
        (world.restart_operator() if restarts else world).step()

    assert world.settle().running() == {"also": "c", "urgent": "b", "usual": "a"}
    assert yields(world) == ["low"]


def test_a_run_that_gave_way_wakes_a_sleeping_system():
    world = team("a", "b", idleShutdownSeconds=60).submit("train", TEAM, preemptible=True).after(100)

    assert world.submit("urgent", "a", priority=1).settle().running() == {"train": "b", "urgent": "a"}
