"""Failures add up in TPUSuspects, and steer the systems that come later."""

import json

import pytest

from tests.operator.simulation.slices import reasons, second_by_second
from tests.operator.simulation.world import World
from tpusystem.api.suspect import MOST_EVIDENCE
from tpusystem.model import cubes
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator.hardware.records import KEPT_SECONDS

BAD_CHIP = Fault(Reason.CHECK_FAILED, Evidence.OWN, "secret words", check="Arithmetic")


def with_pools(names="ab"):
    world = World()
    for name in names:
        world.add_pool(name, topology="2x4")
    return world


def fail_once(world, node="a-0", namespace="default"):
    """A system meets a bad chip there, and is deleted."""
    world.faults[node] = BAD_CHIP
    pool = world.nodes[node].pool
    world.apply("victim", namespace, topology="2x4", nodePools=[pool], recovery={"maxAttempts": 1})
    second_by_second(world, 4).delete_system("victim").after(1)
    del world.faults[node]
    return world


def place(world, name="demo"):
    return world.apply(name, topology="2x4").after(1).pools(name)


def test_failures_add_up_across_systems_teams_and_restarts():
    world = fail_once(with_pools(), namespace="red").restart_operator()

    [record] = fail_once(world, namespace="blue").suspects

    status = record.status
    assert (record.spec.kind, status.location, status.failures, status.teams) == ("Node", "a-0", 2, 2)


def test_a_record_shows_nothing_of_the_work():
    world = fail_once(with_pools(), namespace="crimson")

    [record] = world.api.objects["tpususpects"].values()

    assert record["status"]["evidence"]
    assert not [word for word in ("crimson", "victim", "secret") if word in json.dumps(record)]


def test_clean_hardware_goes_first_and_suspected_is_taken_with_a_word():
    world = fail_once(with_pools())

    assert place(world) == ["b"]
    assert "SuspectedHardware" not in reasons(world)
    assert place(world, "second") == ["a"]
    assert "SuspectedHardware" in reasons(world)
    assert world.status("second").suspects == (world.suspects[0].metadata.name,)


def test_a_new_machine_of_the_same_name_is_clean():
    world = fail_once(with_pools("a"))

    world.remove_pool("a")
    place(world.add_pool("a", topology="2x4"))

    assert (world.status().phase, world.status().suspects, len(world.suspects)) == ("Ready", None, 1)


def test_one_team_cannot_condemn_hardware_or_drown_anothers_evidence():
    world = fail_once(with_pools("a"), namespace="honest")
    for _ in range(MOST_EVIDENCE + 1):
        fail_once(world, namespace="liar")

    [record] = world.suspects

    assert (record.state, record.status.teams, record.weight) == ("Suspected", 2, 4)
    assert len(record.status.evidence) == MOST_EVIDENCE
    assert place(world) == ["a"]


def test_a_programs_own_failure_counts_against_nothing():
    world = with_pools("a")
    place(world)
    world.submit("train").settle().programs()[0].exit(1)

    second_by_second(world, 10)

    assert (world.runs["train"].status.phase, world.suspects) == ("Failed", [])


def test_confirmed_hardware_is_not_used_until_it_is_cleared():
    world = fail_once(with_pools("a"))
    [record] = world.suspects

    assert place(world.judge(record, "Confirmed")) == []
    assert record.metadata.name in world.status().condition("Ready").message

    world.judge(record, "Cleared").after(1)
    assert (world.status().phase, world.status().suspects) == ("Ready", None)


def waiting_for_its_confirmed_host():
    world = World().add_pool("a", topology="2x2")
    world.faults["a-0"] = BAD_CHIP
    second_by_second(world.apply("victim", topology="2x2", recovery={"maxAttempts": 1}), 4)
    world.delete_system("victim").after(1).faults.clear()
    world.judge(world.suspects[0], "Confirmed").apply(topology="2x2").after(10)
    assert world.status().phase == "Pending"
    return world


def test_a_single_host_that_waits_takes_a_node_that_is_cleared():
    world = waiting_for_its_confirmed_host()

    assert world.judge(world.suspects[0], "Cleared").after(10).status().phase == "Ready"


def test_a_single_host_that_waits_takes_a_new_machine_of_a_confirmed_name():
    world = waiting_for_its_confirmed_host()

    world.remove_pool("a")

    assert world.add_pool("a", topology="2x2").after(10).status().phase == "Ready"
    assert world.suspects[0].status.gone


def test_a_system_that_cannot_leave_confirmed_hardware_is_not_healthy():
    world = fail_once(with_pools("a"))
    place(world.judge(world.suspects[0], "Cleared").after(1))

    healthy = world.judge(world.suspects[0], "Confirmed").settle().status().condition("Healthy")

    assert (healthy.status, healthy.reason) == ("False", "SuspectedHardware")


def test_a_failure_after_clearing_counts_alone():
    world = fail_once(with_pools("a"))
    world.judge(world.suspects[0], "Cleared").after(1).after(1)

    [record] = fail_once(world).suspects

    assert (record.status.state, record.status.failures) == ("Suspected", 1)


def test_a_system_leaves_confirmed_hardware_after_its_run():
    world = fail_once(with_pools("a"))
    place(world)
    world.submit("train").add_pool("b", topology="2x4").settle()

    assert world.judge(world.suspects[0], "Confirmed").after(60).pools() == ["a"]

    world.exit_programs().after(20)
    assert (world.runs["train"].status.phase, world.status().phase, world.pools()) == (
        "Succeeded",
        "Ready",
        ["b"],
    )


@pytest.mark.parametrize(
    ("verdict", "is_here", "stays"),
    [(None, True, False), ("Confirmed", True, True), ("Confirmed", False, False)],
)
def test_a_record_expires_unless_its_hardware_is_confirmed_and_here(verdict, is_here, stays):
    world = fail_once(with_pools("a"))
    if verdict:
        world.judge(world.suspects[0], verdict).settle()
    if not is_here:
        world.remove_pool("a")

    assert world.step(KEPT_SECONDS - 3600).suspects
    assert bool(world.step(7200).suspects) is stays


def test_an_incident_waits_in_status_until_it_can_be_filed():
    world = with_pools()
    allow = world.refuse("POST", "tpususpects", status=500)
    world.faults["a-0"] = BAD_CHIP
    second_by_second(world.apply(topology="2x4"), 10)
    unfiled = world.status().unfiled_incidents

    allow()
    world.restart_operator().after(1)

    assert [one.id for one in world.suspects[0].status.evidence] == [one.id for one in unfiled]
    assert world.status().unfiled_incidents is None


def test_a_cube_whose_slice_failed_is_the_last_choice_once_it_looks_healthy():
    world = World(dynamic_slicing=True).add_cube("a").add_cube("b")
    [bad] = world.apply(accelerator="tpu7x", topology="4x4x4").after(1).pools()
    second_by_second(world.set_health(bad, cubes.UNHEALTHY), 20).delete_system().after(60)

    world.set_health(bad, cubes.HEALTHY).apply("next", accelerator="tpu7x", topology="4x4x4").after(1)

    assert [(one.spec.kind, one.status.location) for one in world.suspects] == [("Cube", bad)]
    assert world.pools("next") == [*{"a", "b"} - {bad}]
