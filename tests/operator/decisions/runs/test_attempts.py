from dataclasses import replace

import pytest

from tests.operator.simulation.world import World, ready
from tpusystem_operator.channels import Settings
from tpusystem_operator.decisions.decide import decide_without_system
from tpusystem_operator.run_index import RunIndex


@pytest.mark.parametrize("start", ["Fresh", "Warm"])
@pytest.mark.parametrize("writes", [0, 1, 2])
@pytest.mark.parametrize("moment", range(8))
def test_one_start_and_one_result_wherever_the_operator_crashes(start, writes, moment):
    world = ready("2x4").submit("train", start=start)
    for step in range(16):
        world.exit_programs()
        world.run_processes()
        world.exchange()
        world.sync()
        world.operate("demo", crash_after=writes if step == moment else None)

    status = world.runs["train"].status
    assert (status.phase, status.attempt, len(world.starts)) == ("Succeeded", 1, 2)


def test_a_stale_copy_of_a_finished_run_does_not_start_it_again():
    world = ready("2x4").submit("train", start="Warm").settle()
    stale = world.runs["train"]
    world.exit_programs()
    world.settle()

    for _ in range(3):
        world.operator.cache.runs["default", "demo"][stale.metadata.uid] = stale
        world.operate("demo")
        world.exchange()

    assert len(world.starts) == 2


def test_interruptions_have_a_bound_of_their_own():
    world = ready("2x4").submit("train", maxInterruptions=2)
    for _ in range(3):
        world.delete_pod(world.after(1).workers()[0].pod)
        world.after(1)

    status = world.runs["train"].status
    assert (status.phase, status.reason) == ("Failed", "PodDeleted")
    assert (status.attempt, status.interruptions, status.restarts) == (3, 2, 0)


def test_a_result_outlives_the_pod_that_reported_it():
    world = ready("2x4").submit("train").settle()
    world.exit_programs()
    world.delete_pod(world.workers()[0].pod)

    assert world.after(1).runs["train"].status.phase == "Succeeded"


def test_a_new_epoch_waits_for_a_peer_that_is_still_saving():
    world = ready("2x4").submit("train", gracePeriodSeconds=120).settle()
    saving = world.agent(1).running
    saving.stop = lambda grace_seconds, *_: setattr(saving, "grace", grace_seconds)
    world.delete_pod(world.workers()[0].pod)

    assert world.after(100).status().epoch == saving.epoch
    assert (saving.alive, saving.grace) == (True, 120)


def test_shutting_down_queues_the_run_again_and_it_resumes_with_the_system():
    world = ready("2x4").submit("train").settle()

    status = world.apply(state="Shutdown").settle().runs["train"].status
    assert (status.phase, status.reason) == ("Queued", "SystemNotReady")

    status = world.apply(state="Initialized").settle().runs["train"].status
    assert (status.phase, status.attempt) == ("Running", 2)


def test_the_charts_idle_default_applies_unless_the_system_has_its_own():
    by_default, own = ready("2x4"), ready("2x4", idleShutdownSeconds=900)
    for world in (by_default, own):
        world.defaults = replace(world.defaults, idle_shutdown_seconds=60)
        world.restart_operator()

    assert [world.after(61).status().phase for world in (by_default, own)] == ["Shutdown", "Ready"]


def test_a_run_whose_system_was_deleted_waits_and_keeps_its_count():
    run = ready("2x4").submit("train").settle().runs["train"]

    [write] = decide_without_system("demo", [run], 2e6, (), (), RunIndex(), Settings()).run_writes

    assert (write.status.phase, write.status.reason, write.status.attempt) == ("Queued", "SystemNotFound", 1)


def test_a_run_that_starts_in_the_pass_that_verifies_is_told_every_hosts_place():
    world = World().add_pool("a", topology="2x4").apply(topology="2x4")
    world.submit("train", start="Warm").settle()

    assert world.programs()[0].program.context["simulated"]["origins"] == [(0, 0, 0, 0), (0, 0, 2, 0)]
