"""Runs with a selector: which system they get, when it wakes, and when they move."""

import pytest

from tests.operator.simulation.world import TEAM, UNBOUND, World, team
from tpusystem.model import labels
from tpusystem.model.reports import Attempt

STARTS = ["Fresh", "Warm"]


def submit(world, count, stem="run", **spec):
    for number in range(count):
        world.submit(f"{stem}-{number}", TEAM, **spec)
    return world


def asleep(*names):
    world = team(*names, idleShutdownSeconds=60).after(100)
    assert awake(world) == []
    return world


def awake(world):
    return [name for name, system in world.systems.items() if not system.status.stand_down]


def writes_to(world, since):
    return {raw["metadata"]["name"] for raw, _ in world.api.events["tpuruns"][since:]}


def on_volume(claim):
    mount = {"name": f"of-{claim}", "mountPath": "/results"}
    volume = {"name": f"of-{claim}", "persistentVolumeClaim": {"claimName": claim}}
    pod = {"volumes": [volume], "containers": [{"name": "worker", "volumeMounts": [mount]}]}
    return {"runsFolder": "/results", "template": {"spec": pod}}


@pytest.mark.parametrize("start", STARTS)
def test_runs_fill_the_matching_systems_and_the_next_takes_the_first_to_come_free(start):
    world = submit(team("a", "b", "other").label("other", team="b"), 4, start=start).settle()
    assert world.running() == {"run-0": "a", "run-1": "b"}
    assert world.runs["run-2"].status.message == "It waits for a free system with the labels team=a."

    world.exit_programs(of="run-1").settle()

    assert world.running() == {"run-0": "a", "run-2": "b"}
    assert (world.runs["run-1"].status.phase, world.runs["run-1"].status.system) == ("Succeeded", "b")


def test_one_write_binds_a_run_and_starts_it():
    world = team("a").submit("train", TEAM).settle()

    versions = [raw.get("status", {}) for raw, _ in world.api.events["tpuruns"]]
    assert [(one.get("system"), one.get("phase")) for one in versions[:3]] == [
        (None, None),
        (None, "Queued"),
        ("a", "Running"),
    ]


def test_only_one_system_gives_up_its_runtimes_for_one_fresh_run():
    world = team("a", "b", "c")
    epochs = {name: world.status(name).epoch for name in "bc"}

    assert world.submit("train", TEAM).settle().running() == {"train": "a"}
    assert {name: world.status(name).epoch for name in "bc"} == epochs


def test_fresh_runs_follow_each_other_with_no_runtime_in_between():
    world = submit(team("a"), 2).settle()
    epoch = world.status("a").epoch

    assert world.exit_programs().settle().running() == {"run-1": "a"}
    assert world.status("a").epoch == epoch + 1


def test_a_system_that_is_up_goes_before_one_that_is_asleep():
    world = asleep("a", "b").apply("b", idleShutdownSeconds=10**6, initializeToken="up").settle()

    assert world.submit("train", TEAM, start="Warm").settle().running() == {"train": "b"}
    assert awake(world) == ["b"]


@pytest.mark.parametrize("runs", [1, 2, 5])
def test_as_many_systems_wake_as_there_is_work_for(runs):
    world = submit(asleep("a", "b", "c"), runs).settle()

    assert awake(world) == ["a", "b", "c"][:runs]
    assert len(world.running()) == min(runs, 3)


def test_a_restart_of_the_operator_wakes_no_more():
    world = asleep("a", "b")
    world.remove_pool("pool-b")
    world.label("a").submit("train", TEAM).settle().label("a", **TEAM).settle()
    assert awake(world) == ["b"]

    assert awake(world.restart_operator().after(100)) == ["b"]


def test_another_system_wakes_when_the_first_gets_no_nodes():
    world = asleep("a", "b")
    world.remove_pool("pool-a")

    assert awake(world.submit("train", TEAM).after(280)) == ["a"]
    assert world.after(40).running() == {"train": "b"}


def test_a_named_run_and_one_with_a_selector_go_by_age_and_leave_no_system_idle():
    world = team("a", "b").submit("first", "a").submit("second", "a").submit("any", TEAM).settle()
    assert world.running() == {"first": "a", "any": "b"}

    world.submit("older", TEAM).submit("newer", "a").settle().exit_programs(of="first").settle()
    assert world.running()["second"] == "a"
    assert world.exit_programs(of="second").settle().running()["older"] == "a"


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        (lambda world: world.label("a", team="b"), "SystemNotFound", "no TPUSystem with the labels team=a"),
        (lambda world: world.apply("a", state="Shutdown"), "SystemNotReady", "a is Shutdown"),
        (lambda world: world.apply("a", afterChecks="Release"), "SystemNotReady", "a releases its nodes"),
    ],
)
def test_a_run_that_no_system_can_take_says_why_and_starts_when_one_can(change, reason, words):
    world = change(team("a")).settle().submit("train", TEAM).after(60)
    status = world.runs["train"].status
    assert (status.phase, status.reason, status.system) == ("Queued", reason, None)
    assert words in status.message

    world.add_pool("new", topology="2x4").apply("new", metadata={"labels": TEAM}, topology="2x4")
    assert world.settle().running() == {"train": "new"}


def test_a_selector_reaches_no_other_namespace_and_no_system_that_was_made_for_one_run():
    world = World().add_pool("a").add_pool("b").apply("theirs", "other", {"labels": TEAM})
    owner = {"kind": "TPURun", "name": "gone", "uid": "gone"}
    world.apply("once", metadata={"labels": TEAM, "ownerReferences": [owner]}, idleShutdownSeconds=0)

    assert world.submit("train", TEAM).settle().runs["train"].status.reason == "SystemNotFound"


def test_one_runs_ending_writes_only_that_run_and_the_next():
    world = submit(team("a", "b"), 30).settle()
    for number in range(10):
        world.submit(f"named-{number}", "a", priority=-1)
    since = len(world.settle().api.events["tpuruns"])

    world.exit_programs(of="run-0").settle().restart_operator().after(60)

    assert writes_to(world, since) == {"run-0", "run-2"}


def test_max_parallel_bounds_a_sweep_and_holds_up_no_other_run():
    sweep = {
        "metadata": {"labels": {labels.SWEEP: "lr"}},
        "sweep": {"index": 0, "values": {}, "maxParallel": 2},
    }
    world = submit(team("a", "b", "c", "d"), 5, **sweep).submit("other", TEAM).settle()
    assert list(world.running()) == ["other", "run-0", "run-1"]

    assert list(world.restart_operator().exit_programs(of="run-0").settle().running()) == [
        "other",
        "run-1",
        "run-2",
    ]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("loses_answer", [False, True])
@pytest.mark.parametrize("writes", [1, 2])
def test_a_run_starts_once_wherever_the_operator_dies(start, loses_answer, writes):
    world = team("a", "b").submit("train", TEAM, start=start)
    world.api.loses_last_answer = loses_answer
    for _ in range(4):
        world.sync()
        world.operate(UNBOUND)
        world.operate("a", crash_after=writes).step()

    assert len(world.after(60).running()) == 1
    assert len({(uid, attempt) for uid, attempt, _ in world.starts}) == 1


def test_a_run_whose_status_is_refused_holds_up_no_other():
    world = team("a").submit("busy", "a").submit("refused", TEAM).submit("next", TEAM).settle()
    end = world.refuse("STATUS", "tpuruns", lambda run: run["metadata"]["name"] == "refused", 500)

    assert world.exit_programs().after(5).running() == {"next": "a"}

    end()
    assert world.exit_programs().after(40).running() == {"refused": "a"}


def test_a_system_whose_status_is_refused_keeps_no_run_from_the_others():
    world = team("a", "b")
    world.refuse("STATUS", "tpusystems", lambda system: system["metadata"]["name"] == "a", 500)

    assert world.submit("train", TEAM, start="Warm").after(25).running() == {"train": "b"}


def test_a_run_that_fails_by_itself_starts_again_where_it_was():
    world = team("a", "b").submit("train", TEAM, maxRestarts=1).settle()

    assert world.exit_programs(3).after(5).running() == {"train": "a"}


def test_a_run_whose_system_loses_its_pool_resumes_on_another_and_says_what_it_left_behind():
    world = team("a", "b").submit("train", TEAM).settle()
    world.agent(1, "a").worker.update_report(
        attempt=Attempt(world.runs["train"].metadata.uid, 1, has_files=True)
    )

    world.settle().remove_pool("pool-a")
    status = world.after(20).runs["train"].status

    assert (world.running(), status.attempt, status.interruptions) == ({"train": "b"}, 2, 1)
    assert [(one.system, one.end is not None) for one in status.history] == [("a", True), ("b", False)]
    assert "without the files that the run wrote on the pods of a" in status.warning
    assert status.ranks_with_files is None


@pytest.mark.parametrize(
    ("theirs", "is_left_behind"), [(on_volume("x"), False), (on_volume("y"), True), ({}, True)]
)
def test_results_follow_a_run_only_to_the_same_volume(theirs, is_left_behind):
    world = team("a", "b").apply("a", **on_volume("x")).apply("b", **theirs).after(5)
    world.submit("train", TEAM).settle().apply("a", state="Shutdown").after(5)

    warning = world.runs["train"].status.warning or ""
    assert world.running() == {"train": "b"}
    assert ("what the run wrote to /results on a" in warning) == is_left_behind


def test_a_deleted_systems_run_moves_only_once_its_pods_are_gone():
    world = team("a", "b").submit("train", TEAM).settle()
    pods = list(world.pods("a"))

    world.api.store("tpusystems", world.raw("tpusystems", "a"), deleted=True)
    assert world.after(60).runs["train"].status.attempt == 1

    for pod in pods:
        world.delete_pod(pod)
    assert world.after(5).running() == {"train": "b"}


def test_a_run_that_status_has_forgotten_does_not_start_a_second_time_elsewhere():
    world = team("a", "b").submit("train", TEAM).settle()
    world.agent(1, "a").reachable = False

    world.restore_status({}, "a").restart_operator().after(120)

    assert (world.running(), world.runs["train"].status.attempt) == ({"train": "a"}, 1)


def test_an_absence_does_not_pass_for_the_end_of_an_attempt_that_could_not_be_stopped():
    world = team("a").submit("train", TEAM, maxRestarts=1).settle()
    for verb, plural in [("STATUS", "tpusystems"), ("DELETE", "pods")]:
        world.refuse(verb, plural, lambda raw: raw["metadata"]["name"].startswith("a"))
    world.programs()[0].exit(1)
    world.after(30).restore_status({}, "a")
    world.restart_operator()
    world.after(60)
    assert (world.runs["train"].status.phase, len(world.programs())) == ("Queued", 1)

    assert world.away(3600, api_server=True, reconnect_seconds=30).runs["train"].status.system == "a"
