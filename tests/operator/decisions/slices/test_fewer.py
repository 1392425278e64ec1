import pytest

from tests.operator.decisions.spares.test_spares import QUEUE, WRONG_ANSWER
from tests.operator.simulation.slices import (
    launches,
    lose,
    pod_uids,
    reasons,
    second_by_second,
    spares,
    system,
)
from tests.operator.simulation.world import TEAM, World


def training(pools="abcd", least=2, run=None, **spec):
    return system(pools, slices=4, **spec).submit("train", minSlices=least, **run or {}).after(1)


def sizes(world, name="train"):
    return [record.slices for record in world.runs[name].status.history]


def regain(world, *pools):
    for pool in pools:
        world.add_pool(pool, topology="2x4")
    return world.settle()


@pytest.mark.parametrize("lost", "abcd")
@pytest.mark.parametrize("start", ["Fresh", "Warm"])
def test_it_goes_on_without_any_one_slice_on_the_same_pods(lost, start):
    world = training(run={"start": start})
    before = pod_uids(world)

    status = lose(world, lost).status()

    assert launches(world) == [(rank, 6, rank // 2, 3) for rank in range(6)]
    assert {world.pods()[worker.pod].uid for worker in world.workers()} < before
    assert {one.launch.coordinator.split(":")[0] for one in world.programs()} == {world.workers()[0].address}
    assert (status.phase, status.hosts_ready, status.topology.hosts) == ("Ready", "6/8", 6)
    assert (status.condition("Ready").reason, world.runs["train"].status.slices) == ("SlicesMissing", 3)


def test_it_starts_as_soon_as_enough_are_whole_and_no_sooner():
    world = training("a")
    assert (world.pools(), world.programs()) == ([], [])

    assert sizes(regain(world, "b").after(1)) == [2]


def test_with_all_pools_there_it_starts_on_all():
    world = World()
    for pool in "abcd":
        world.add_pool(pool, topology="2x4")

    assert sizes(world.apply(topology="2x4", slices=4).submit("train", minSlices=1).after(1)) == [4]


def test_it_waits_only_a_moment_for_a_slice_that_is_arriving():
    world = training()
    world.delete_pod(world.workers()[2].pod)
    assert sizes(world.after(2)) == [4, 4]

    world.ignoring_sigterm.add(world.workers()[2].pod)
    world.agent(2).reachable = False
    world.agent(2).running.end()
    world.unpullable.add("image")
    world.delete_pod(world.workers()[2].pod)
    assert sizes(world.after(100)) == [4, 4, 3]


def test_below_the_least_it_waits_and_then_goes_on():
    world = lose(lose(training(), "a"), "b", "c")
    assert (world.status().phase, world.programs()) == ("Pending", [])

    assert sizes(regain(world, "e").after(15)) == [4, 3, 2]


def test_a_spare_goes_before_shrinking():
    world = training("abcde", spareSlices=1)

    assert sizes(lose(lose(world, "a").after(5), "b")) == [4, 4, 3]


def test_a_slice_that_keeps_failing_is_left_behind():
    world = training()
    world.faults["b-0"] = WRONG_ANSWER

    second_by_second(world.delete_pod(world.workers()[0].pod), 5)

    assert (sizes(world), "b" in world.pools()) == ([4, 3], False)


def test_sizes_that_cannot_divide_the_batch_are_skipped():
    world = lose(training(replication={"trainBatchSize": 64, "replicas": 32}), "a").after(1)

    replication = world.status().replication
    assert (sizes(world), replication.replicas, replication.train.model_batch_size) == ([4, 2], 16, 4)
    assert sorted(spares(world))[1][0] == "Ready"
    assert sizes(lose(world, world.pools()[0])) == [4, 2, 2]


def test_it_grows_once_slices_have_stayed_with_its_grace_period_and_spends_nothing():
    world = lose(training(run={"gracePeriodSeconds": 90, "setup": ["make"]}), "a", "b").after(600)

    assert sizes(regain(world, "a", "b").after(110)) == [4, 2]
    stops = (world.step(1).status().launch.stopping for _ in range(15))
    assert next(filter(None, stops)).grace_seconds == 90

    status = world.after(5).runs["train"].status
    assert (sizes(world), status.interruptions, status.restarts) == ([4, 2, 4], 1, 0)
    assert (status.failure.reason, world.status().holds("Ready"), world.status().spares) == (
        "Growing",
        True,
        None,
    )
    assert (reasons(world).count("Shrunk"), reasons(world).count("Grown")) == (1, 1)


def test_a_slice_that_does_not_stay_costs_no_restart():
    world = lose(training(), "a")
    for _ in range(5):
        lose(regain(world, "a").after(100), "a")

    assert sizes(world) == [4, 3]


def test_flapping_capacity_cannot_starve_it():
    """The slice goes again as soon as it has been taken in."""
    world = lose(training(run={"maxInterruptions": 100}, checks={"intervalSeconds": 0}), "a")
    started = world.now
    while world.now < started + 7200:
        regain(world, "a").step(20)
        if world.runs["train"].status.slices == 4:
            lose(world, "a")

    assert 4 <= sizes(world).count(4) - 1 <= 5


@pytest.mark.parametrize("obstacle", ["piped", "urgent"])
def test_it_does_not_grow_at_the_price_of_its_input_or_its_turn(obstacle):
    world = training("abc", run={"stdin": "Pipe"} if obstacle == "piped" else None)
    if obstacle == "urgent":
        world.submit("urgent", priority=1)

    assert sizes(regain(world, "d").after(1000)) == [3]


def test_a_run_without_min_slices_waits_for_all():
    world = lose(training().submit("whole"), "a").exit_programs().after(100)
    assert (world.status().phase, world.runs["whole"].status.attempt) == ("Pending", 0)

    assert sizes(regain(world, "a").after(1), "whole") == [4]


def test_without_a_run_it_can_idle_out_on_fewer_and_grows_when_all_are_back():
    world = lose(training(idleShutdownSeconds=300), "a").exit_programs().after(100)
    assert world.status().hosts_ready == "6/8"
    assert regain(world, "a").after(1).status().hosts_ready == "8/8"

    world = lose(training(idleShutdownSeconds=300), "a").exit_programs().after(400)
    assert (world.status().phase, world.pods()) == ("Shutdown", {})


def test_a_shrunk_system_takes_only_the_selector_runs_that_can_use_it():
    world = lose(training(metadata={"labels": TEAM}), "a").exit_programs()

    world.submit("whole", TEAM).submit("too-wide", TEAM, minSlices=5).submit("any", TEAM, minSlices=3).after(
        30
    )

    assert list(world.running()) == ["any"]
    assert "fewer slices than minSlices" in world.runs["too-wide"].status.message


@pytest.mark.parametrize(("metadata", "least", "words"), [(None, 5, "has only 4"), (QUEUE, 2, "Kueue")])
def test_a_size_that_cannot_be_had_is_refused_by_name(metadata, least, words):
    status = training(least=least, metadata=metadata).runs["train"].status

    assert (status.phase, status.reason) == ("Failed", "InvalidSpec")
    assert words in status.message
