from dataclasses import replace

import pytest

from tests.operator.simulation.world import World, ready
from tpusystem.model import labels
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem.model.shape import resolve_shape

KILLED = Fault(Reason.RUNTIME_CRASHED, Evidence.OUTSIDE, "was killed")
BUSY = Fault(Reason.DEVICE_BUSY, Evidence.OWN, "could not open its chips")
FROZEN = Fault(Reason.WORKER_UNRESPONSIVE, Evidence.SILENT, "was frozen")
ECHO = Fault(Reason.PEER_LOST, Evidence.VICTIM, "lost touch with its peers")
UNKNOWN = Fault(Reason.INITIALIZATION_FAILED, Evidence.OWN, "failed to initialize")
WRONG_SUM = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave a wrong sum", check="AllReduce")
WRONG_ALONE = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave 5", check="Arithmetic")


def blamed(world):
    failure = world.status().last_failure
    return failure.reason, [culprit.worker for culprit in failure.culprits]


@pytest.mark.parametrize(
    ("faults", "reason", "culprits"),
    [
        ({0: ECHO, 1: ECHO, 2: FROZEN, 3: BUSY}, "DeviceBusy", [3]),
        ({0: BUSY, 1: FROZEN, 2: KILLED}, "RuntimeCrashed", [2]),
        ({0: ECHO, 3: FROZEN}, "WorkerUnresponsive", [3]),
        ({1: BUSY, 2: BUSY}, "DeviceBusy", [1, 2]),
        ({0: UNKNOWN, 1: UNKNOWN, 2: FROZEN, 3: UNKNOWN}, "WorkerUnresponsive", [2]),
        ({0: WRONG_SUM, 1: WRONG_ALONE, 2: WRONG_SUM}, "CheckFailed", [1]),
        (dict.fromkeys(range(4), WRONG_SUM), "CheckFailed", []),
        (dict.fromkeys(range(4), ECHO), "PeerLost", []),
    ],
)
def test_evidence_is_ranked_by_kind_and_never_by_arrival(faults, reason, culprits):
    world = ready()
    for worker, fault in faults.items():
        world.agent(worker).running.update_report(fault=fault)
        world.step(0.1)

    assert blamed(world.after(3)) == (reason, culprits)
    assert ("does not single out" in world.status().last_failure.message) == (not culprits)


@pytest.mark.parametrize("returned", [0, 1, 3, 4])
def test_a_deleted_pool_is_named_although_nodes_with_the_same_names_have_come_since(returned):
    world = ready().submit("train").after(60)
    world.remove_pool("a")
    world.run_pods()
    if returned:
        world.add_pool("a", nodes=returned)

    world.away(300).after(60)

    assert blamed(world) == ("Preempted", [0, 1, 2, 3])
    assert world.runs["train"].status.failure.reason == "Preempted"
    assert not world.status().recovery.node_failures
    assert not world.suspects


def test_pods_that_are_all_deleted_from_nodes_that_stay_are_not_taken_for_a_preemption():
    world = ready().after(60)
    for worker in world.workers():
        world.delete_pod(worker.pod)

    assert blamed(world.away(300).after(60)) == ("PodDeleted", [0, 1, 2, 3])


def test_the_late_worker_is_blamed_and_not_those_waiting_for_it():
    world = World().add_pool("a")
    world.stuck["a-2"] = Stage.OPENING
    assert world.apply().after(299).status().last_failure is None

    world.after(2).after(3)

    assert blamed(world) == ("InitializationTimedOut", [2])
    assert world.status().last_failure.stack == "stack of rank 2"


def test_nobody_is_blamed_when_all_hang_in_one_place():
    world = World().add_pool("a")
    world.stuck = dict.fromkeys(world.nodes, Stage.OPENING)

    assert blamed(world.apply().after(301).after(3)) == ("InitializationTimedOut", [])


def test_peers_that_abort_first_do_not_hide_a_node_that_is_reported_lost_later():
    world = ready()
    world.agent(1).reachable = False
    for worker in (0, 2, 3):
        world.agent(worker).running.end(fault=ECHO)
    assert world.after(50).status().last_failure is None

    world.lose_node("a-1")

    assert blamed(world.after(1)) == ("NodeLost", [1])


def test_one_silent_agent_among_talking_peers_loses_its_pod():
    world = ready().after(100)
    pod = world.workers()[3].pod
    world.agent(3).reachable = False

    assert blamed(world.after(120)) == ("WorkerUnresponsive", [3])
    assert pod not in world.pods()
    assert world.status().phase == "Ready"


def test_when_all_agents_go_quiet_together_the_run_is_left_alone_even_as_they_trickle_back():
    world = ready().submit("train").settle()
    agents = [world.agent(worker) for worker in range(4)]
    for agent in agents:
        agent.reachable = False
    assert world.after(3600).status().condition("Healthy").status == "Unknown"

    for agent in agents:
        agent.reachable = True
        world.after(10)

    assert world.status().last_failure is None
    assert len(world.programs()) == len(world.starts) == 4


def test_a_node_marked_not_ready_whose_agent_still_talks_is_not_lost():
    world = ready()
    world.change_node("a-0", ready=False)

    assert world.after(200).status().last_failure is None


def test_a_shape_other_than_the_one_asked_for_is_a_failure():
    world = World().add_pool("a").apply().step().step()
    world.run_pods()
    column = replace(resolve_shape("v5e", "4x4"), topology="2x8")
    world.places = {name: (column, index) for index, name in enumerate(world.nodes)}

    assert blamed(world.settle()) == ("TopologyMismatch", [])
    assert world.status().topology is None


def test_what_a_worker_wrote_stays_short_plain_text():
    world = ready()
    world.agent(0).running.end(
        fault=replace(KILLED, output="x" * 10_000 + "\x1b[2J\x07end", message="a\x1b]0;b")
    )

    failure = world.settle().status().last_failure

    assert failure.output.endswith("xend") and len(failure.output) <= 4096
    assert "\x1b" not in failure.message


def test_a_check_that_hangs_names_the_host_that_never_reached_the_collective():
    world = ready()
    world.stuck["a-1"] = Stage.CHECKING_ALONE

    world.annotate(labels.CHECK_REQUEST, "now").after(301).after(3)

    assert blamed(world) == ("WorkerUnresponsive", [1])


def test_agents_that_vanish_during_start_up_are_named_at_the_deadline_even_if_they_are_the_most():
    world = World().add_pool("a")
    world.stuck = dict.fromkeys(world.nodes, Stage.JOINING)
    world.apply().settle()
    for worker in (0, 1, 3):
        world.agent(worker).reachable = False

    assert blamed(world.after(301).after(3)) == ("InitializationTimedOut", [0, 1, 3])
