import pytest

from tests.operator.simulation.slices import (
    launches,
    lose,
    pod_uids,
    reasons,
    second_by_second,
    spares,
    system,
)
from tests.operator.simulation.world import World
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator.facts import MAINTENANCE_TIME, TERMINATION_TAINT

WRONG_ANSWER = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave 5", check="Arithmetic")
QUEUE = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}


def training(pools="abc", slices=2, run=None, **spec):
    world = system(pools, slices=slices, spareSlices=1, **spec).submit("train", **run or {}).after(1)
    assert spares(world) == [("Ready", pools[slices])]
    return world


def edit_node(world, name, **parts):
    world.api.change("nodes", world.api.objects["nodes"][None, name], **parts)
    world.change_node(name, ready=True)
    return world


def test_a_spare_is_verified_by_itself_and_then_has_no_process():
    world = system(slices=2, spareSlices=1)

    status, [spare] = world.status(), world.status().spares
    assert frozenset(worker.pod for worker in spare.workers) in world.passed_together
    assert (status.topology.hosts, status.hosts_ready, status.holds("SparesReady")) == (4, "4/4", True)
    assert sum(agent.running is not None for agent in world.agents.values()) == 4


@pytest.mark.parametrize(("slices", "lost"), [(1, 0), (2, 0), (2, 1)])
def test_it_takes_a_lost_slices_place_with_no_new_pod_and_another_is_sought(slices, lost):
    world = training(slices=slices, pools="abc"[: slices + 1])
    before, pools, told, spare = pod_uids(world), world.pools(), launches(world), spares(world)[0][1]

    lose(world, pools[lost])

    pools[lost] = spare
    assert (world.pools(), launches(world), spares(world)) == (pools, told, [("Pending",)])
    assert {world.pods()[worker.pod].uid for worker in world.workers()} < before
    assert (world.runs["train"].status.attempt, world.status().holds("Ready")) == (2, True)
    assert "SliceReplaced" in reasons(world)
    assert spares(world.add_pool("d", topology="2x4").after(1)) == [("Ready", "d")]
    assert world.runs["train"].status.attempt == 2


def test_single_hosts_have_spares_too():
    world = World().add_pool("a", topology="2x2", nodes=2).apply(topology="2x2", spareSlices=1)
    [spare] = world.submit("train").after(1).status().spares

    world.lose_node(world.workers()[0].node)

    assert [worker.pod for worker in world.after(1).workers()] == [spare.workers[0].pod]
    assert world.runs["train"].status.attempt == 2


def test_it_takes_the_place_of_one_that_keeps_failing():
    world = training(slices=1, pools="ab")
    world.faults["a-1"] = WRONG_ANSWER

    second_by_second(world.exit_programs().submit("next", start="Warm"), 4)

    assert (world.pools(), world.runs["next"].status.phase) == (["b"], "Running")


def test_it_takes_over_when_maintenance_begins_and_between_runs_when_that_is_scheduled():
    world = training("abcd", slices=1)
    edit_node(world, "a-0", spec={"taints": [{"key": TERMINATION_TAINT, "effect": "NoSchedule"}]})
    assert (world.after(1).pools(), spares(world)) == (["b"], [("Ready", "c")])

    marks = world.nodes["b-0"].labels | {MAINTENANCE_TIME: "2000000"}
    assert edit_node(world, "b-0", metadata={"labels": marks}).after(100).pools() == ["b"]
    assert world.exit_programs().after(1).pools() == ["c"]


def test_it_is_checked_again_during_a_run_and_its_failure_disturbs_nothing():
    world = training("abcd", slices=1)
    epoch, since = world.status().epoch, len(world.events)
    world.faults["b-1"] = WRONG_ANSWER
    assert spares(world.after(500)) == [("Ready", "b")]

    assert spares(second_by_second(world.after(100), 4)) == [("Ready", "c")]
    status = world.status()
    assert (status.epoch, status.last_failure, status.holds("Healthy")) == (epoch, None, True)
    assert world.runs["train"].status.attempt == 1
    assert "SpareFailed" in reasons(world, since)
    assert "CheckFailed" not in reasons(world, since)


def test_a_spare_that_never_passes_neither_fails_the_system_nor_is_used():
    world = World().add_pool("a").add_pool("b")
    world.faults["b-1"] = WRONG_ANSWER

    world.apply(spareSlices=1).submit("train").after(2000)
    assert (world.status().phase, world.runs["train"].status.attempt) == ("Ready", 1)
    assert "gave 5" in world.status().spares[0].message


@pytest.mark.parametrize("harm", ["pool", "node", "pod", "maintenance"])
def test_a_spare_that_is_harmed_is_replaced_behind_the_runs_back(harm):
    world = training("abc", slices=1)
    {
        "pool": lambda: world.remove_pool("b"),
        "node": lambda: world.lose_node("b-1"),
        "pod": lambda: world.delete_pod(world.status().spares[0].workers[0].pod),
        "maintenance": lambda: edit_node(
            world, "b-0", spec={"taints": [{"key": TERMINATION_TAINT, "effect": "NoSchedule"}]}
        ),
    }[harm]()

    assert spares(world.after(5)) == [("Ready", "b" if harm == "pod" else "c")]
    assert (world.runs["train"].status.attempt, world.status().last_failure) == (1, None)


def test_it_is_set_up_once_for_runs_with_the_same_needs_and_runs_none_of_them():
    world = training(slices=1, pools="ab", run={"setup": ["make"]})
    assert ([setup for _, setup in world.set_ups], len(world.starts)) == ([("make",)] * 2, 2)
    assert "is set up for the run" in world.status().spares[0].message

    assert len(world.exit_programs().submit("same", setup=["make"]).after(1).set_ups) == 2
    assert len(world.exit_programs().submit("other", setup=["ninja"]).after(1).set_ups) == 4


@pytest.mark.parametrize(
    "change", [{"env": [{"name": "REV", "value": "2"}]}, {"owner": "another"}, {"setupInputs": ["uv.lock"]}]
)
def test_it_is_set_up_again_for_whatever_else_a_setup_depends_on(change):
    world = training(slices=1, pools="ab", run={"setup": ["make"]})

    assert len(world.exit_programs().submit("other", setup=["make"], **change).after(1).set_ups) == 4


@pytest.mark.parametrize(("start", "set_ups"), [("Primed", 2), ("Fresh", 0)])
def test_it_is_set_up_with_a_primed_runs_imports_once_and_not_again_after_a_restart(start, set_ups):
    world = training(slices=1, pools="ab", run={"command": ["python", "train.py"], "start": start})
    first = next(agent for agent in world.agents.values() if agent.node == "a-0")

    first.worker.update_report(first_imports='["jax"]\n')
    assert len(world.after(5).set_ups) == set_ups

    first.running.end(fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, "was killed"))
    assert (len(world.after(60).set_ups), world.runs["train"].status.attempt) == (set_ups, 2)


def test_a_set_up_that_fails_is_shown_and_tried_again_with_the_next_check():
    world = system("ab", spareSlices=1)
    world.cannot_set_up.add("b-0")

    [spare] = world.submit("train", setup=["make"]).after(10).status().spares
    assert (spare.phase, world.runs["train"].status.phase) == ("Ready", "Running")
    assert "could not install it" in spare.message

    world.cannot_set_up.clear()
    assert "is set up" in world.after(620).status().spares[0].message


def test_a_spare_in_the_middle_of_a_slow_check_is_stopped_when_it_is_needed():
    world = training(slices=1, pools="ab")
    world.stuck["b-0"] = 10
    assert world.after(620).status().spares[0].launch

    del world.stuck["b-0"]
    world.stuck["b-1"] = 10
    world.remove_pool("a")
    for _ in range(12):
        world.step(0.5)

    assert world.pools() == ["b"]


def test_a_missing_spare_delays_nothing_and_writes_nothing():
    world = system("ab", slices=2, spareSlices=1).after(60)

    assert (world.status().holds("Ready"), world.status().holds("SparesReady")) == (True, False)
    assert world.writes == world.after(3600).writes


def test_a_refused_spare_keeps_no_quota_or_patience_from_the_members():
    world = World().add_pool("a", topology="2x4").add_pool("b", topology="2x4")
    world.refuse("POST", "pods", lambda _: len(world.api.objects["pods"]) >= 3, message="exceeded quota")

    world.apply(topology="2x4", spareSlices=1).after(60)
    assert (world.status().phase, spares(world)) == ("Ready", [("Pending",)])
    assert "exceeded quota" in world.status().spares[0].message

    assert world.delete_pod(world.workers()[0].pod).after(2).status().phase == "Ready"


def test_a_spare_takes_no_pool_from_a_younger_system_that_has_too_few():
    world = system("a", spareSlices=1).apply("younger", topology="2x4", slices=2).settle()

    world.add_pool("b", topology="2x4").after(60)
    assert (spares(world), "kept for a system that has too few" in world.status().spares[0].message) == (
        [("Pending",)],
        True,
    )

    assert world.add_pool("c", topology="2x4").after(5).status("younger").phase == "Ready"
    assert spares(world.add_pool("d", topology="2x4").after(5)) == [("Ready", "d")]


def test_nor_a_node_from_a_single_host():
    world = World().add_pool("a", topology="2x2", nodes=1).apply(topology="2x2", spareSlices=1).after(1)
    world.apply("younger", topology="2x2").after(1)

    assert world.add_pool("a", topology="2x2", nodes=2).after(1).status("younger").phase == "Ready"
    assert spares(world.add_pool("a", topology="2x2", nodes=3).after(1)) == [("Ready", "a")]


def test_editing_the_number_touches_no_other_pod_and_no_run():
    world = lose(training("abcde"), "a")
    members, epoch = {world.pods()[worker.pod].uid for worker in world.workers()}, world.status().epoch
    with_one = pod_uids(world)

    assert len(pod_uids(world.apply(spareSlices=2).after(1)) - with_one) == 2
    assert with_one < pod_uids(world)
    assert pod_uids(world.apply(spareSlices=0).after(1)) == members
    assert (world.status().epoch, world.status().spares) == (epoch, None)
    assert spares(world.apply(spareSlices=1).after(1))[0][0] == "Ready"


def test_an_edit_of_the_image_keeps_all_pools_and_a_shutdown_none():
    world = lose(system("abcd", slices=2, spareSlices=1), "a")
    pools, before = {*world.pools(), spares(world)[0][1]}, pod_uids(world)

    world.apply(image="newer").after(2)
    assert ({*world.pools(), spares(world)[0][1]}, before & pod_uids(world)) == (pools, set())

    assert (world.apply(state="Shutdown").after(1).pods(), world.status().spares) == ({}, None)
    assert "StatusRestored" not in reasons(world)


def test_a_restart_of_the_operator_costs_no_write():
    world = training(run={"setup": ["make"]}).after(60)

    assert world.writes == world.away(20, reconnect_seconds=5).after(60).writes


def test_a_status_from_before_the_swap_is_mended_with_no_blame():
    world = training("abcd")
    old = world.raw("tpusystems", "demo")["status"]
    lose(world, "a").after(5)

    world.restore_status(old).after(60)

    assert (len(launches(world)), world.status().holds("SparesReady")) == (4, True)
    assert len(world.starts) == len(set(world.starts))


def test_under_kueue_it_is_refused_by_name():
    status = World().add_pool("a").apply(metadata=QUEUE, spareSlices=1).settle().status()

    assert status.holds("Stalled")
    assert "Kueue" in status.condition("Stalled").message
    assert "spareSlices" in status.condition("Stalled").message


@pytest.mark.parametrize("edit", [{"image": "newer"}, {"topology": "3x3"}])
def test_a_spare_that_an_edit_keeps_from_being_placed_blocks_no_pool(edit):
    world = system("a", spareSlices=1).submit("train").after(1).apply(**edit).after(1)

    world.add_pool("b", topology="2x4").after(5).apply("other", topology="2x4").after(5)

    assert (world.status("other").phase, world.running()) == ("Ready", {"train": "demo"})
    assert (len(world.pods()), "edit has taken effect" in world.status().spares[0].message) == (2, True)
