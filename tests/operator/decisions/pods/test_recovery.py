from dataclasses import replace

import pytest

from tests.operator.simulation.world import World, ready
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem.model.topology import Topology

BAD_CHIP = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave 5", check="Arithmetic")


def test_attempts_back_off_and_then_the_system_lets_go_until_it_is_told_to_try_again():
    world = World().add_pool("a").apply()
    world.faults["a-1"] = BAD_CHIP
    began = {}
    for _ in range(60):
        began.setdefault(world.after(1).status().epoch, world.now)
    status = world.status()

    assert [began[epoch + 1] - began[epoch] for epoch in (2, 3, 4)] == [6, 11, 21]
    assert (status.phase, status.epoch, status.holds("Stalled"), world.pods()) == (
        "Failed",
        5,
        True,
        {},
    )
    assert [(check.name, check.passed) for check in status.checks] == [("Arithmetic", False)]

    world.faults.clear()
    assert world.after(3600).status().phase == "Failed"
    assert world.apply(initializeToken="again").settle().status().phase == "Ready"


def test_a_single_host_system_leaves_the_node_and_not_the_pool():
    world = World().add_pool("a", topology="2x2", nodes=2).apply(topology="2x2")
    world.faults["a-0"] = BAD_CHIP

    assert [worker.node for worker in world.after(2).workers()] == ["a-1"]


def test_a_replacement_pod_keeps_the_image_and_agent_of_its_peers_after_an_upgrade():
    world = ready()
    pods = set(world.pods())
    world.defaults = replace(world.defaults, image="newer image", agent="newer agent")
    world.restart_operator()
    assert set(world.settle().pods()) == pods

    world.delete_pod(world.workers()[2].pod)

    status = world.after(1).status()
    assert (status.phase, status.pods.image, status.pods.agent) == ("Ready", "image", "agent")
    assert len(set(world.pods()) & pods) == 3


def test_a_bad_edit_of_the_shape_leaves_a_live_system_up_and_watched():
    world = ready()
    pods = set(world.pods())
    world.apply(topology="3x3").settle()
    world.agent(0).running.end(fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OUTSIDE, "was killed"))

    status = world.settle().status()

    assert (status.phase, status.epoch, status.holds("Stalled")) == ("Ready", 2, True)
    assert set(world.pods()) == pods


def test_process_indexes_and_places_come_from_the_runtimes_and_not_from_worker_ids():
    world = ready()

    topology = Topology.from_status(world.status().to_resource())

    assert [worker.process_index for worker in world.workers()] == [3, 2, 1, 0]
    assert [worker.origin for worker in world.workers()] == [(2, 0, 0), (0, 2, 0), (2, 2, 0), (0, 0, 0)]
    assert topology.hosts[3].origin == (2, 0, 0)
    assert world.submit("train").settle().runs["train"].status.output_pod == world.workers()[3].pod


def test_progress_is_written_only_once_it_has_stood_for_a_while():
    world = World().add_pool("a").apply()
    world.stuck["a-3"] = Stage.OPENING
    world.after(10)
    writes = world.writes

    world.agent(0).worker.update_report(stage=Stage.VERIFIED, checked_round=0)

    assert (world.settle().writes, world.status().hosts_ready) == (writes, "0/4")
    assert (world.after(0.5).writes, world.status().hosts_ready) == (writes + 1, "1/4")


def test_a_bad_edit_shows_even_while_the_system_sleeps():
    world = ready(idleShutdownSeconds=0).after(3)

    status = world.apply(topology="3x3").settle().status()

    assert (status.phase, status.holds("Stalled"), status.holds("Ready")) == ("Shutdown", True, False)


@pytest.mark.parametrize(("hours_apart", "pool"), [(2, "b"), (13, "a")])
def test_a_node_that_fails_under_every_run_but_passes_the_checks_is_left(hours_apart, pool):
    world = ready(pools="ab").submit("train").settle()
    for _ in range(3):
        world.away(hours_apart * 3600).settle()
        [agent] = [agent for agent in world.agents.values() if agent.node == "a-2"]
        agent.running.end(fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OUTSIDE, "was killed"))
        world.after(1)

    status = world.runs["train"].status
    assert (world.pools(), status.phase, status.interruptions) == ([pool], "Running", 3)


def test_a_single_host_does_not_take_its_own_vacated_node_for_a_place_to_move_to():
    world = World().add_pool("a", topology="2x2")
    world.stuck["a-0"] = Stage.JOINING
    world.apply(topology="2x2").settle()
    for _ in range(2):
        world.ignoring_sigterm.add(pod := world.workers()[0].pod)
        world.delete_pod(pod).after(100)
    del world.stuck["a-0"]

    assert (world.after(30).status().phase, world.status().recovery.avoided) == ("Ready", ())
