import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operator.simulation.world import TEAM, ready, team
from tpusystem.model.reports import Held


def state(world, name):
    status = world.runs[name].status
    return status.phase, status.reason


def delete(world, name):
    world.api.store("tpuruns", world.raw("tpuruns", name), deleted=True)
    return world


def succeed_with_outputs(world, name):
    key = world.runs[name].metadata.uid[:8]
    for processes in world.programs():
        if processes.program.name == name:
            processes.update_report(held={key: Held(100, 100)})
    return world.exit_programs(of=name).after(2)


@pytest.mark.parametrize("system", ["a", "b", TEAM])
def test_it_waits_outside_the_queue_and_then_gets_the_outputs(system):
    world = team("a", "b").submit("train", "a").submit("eval", system, after=["train"], priority=9)
    world.submit("other", "b", preemptible=True).after(2)
    assert (world.running(), state(world, "eval")) == (
        {"other": "b", "train": "a"},
        ("Queued", "WaitingForPredecessors"),
    )

    world.exit_programs().after(2)

    assert list(world.running()) == ["eval"]
    [given] = {one.program.inputs for one in world.programs()}
    assert [(one.name, one.uid) for one in given] == [("train", world.runs["train"].metadata.uid)]


def test_a_waiting_run_neither_keeps_its_system_awake_nor_wakes_it():
    world = ready(idleShutdownSeconds=60).submit("eval", after=["train"]).after(200)
    assert (world.status().pods, state(world, "eval")) == (None, ("Queued", "PredecessorNotFound"))


def test_a_system_for_one_run_takes_no_nodes_while_that_run_waits():
    world = team("a").submit("train", "a").submit("eval", "once", after=["train"])
    world.add_pool("spare", topology="2x4")
    owner = {
        "apiVersion": "tpusystem.dev/v1alpha1",
        "kind": "TPURun",
        "name": "eval",
        "uid": world.runs["eval"].metadata.uid,
    }
    world.apply("once", metadata={"ownerReferences": [owner]}, topology="2x4", idleShutdownSeconds=0).after(2)
    assert not world.pods("once")

    assert world.exit_programs().after(2).running() == {"eval": "once"}


@pytest.mark.parametrize("system", ["b", TEAM, "missing"])
@pytest.mark.parametrize(
    ("ending", "reason", "words"),
    [
        (lambda world: world.exit_programs(3), "PredecessorFailed", "has failed: "),
        (lambda world: world.cancel("train"), "PredecessorFailed", "was cancelled"),
        (lambda world: delete(world, "train").restart_operator(), "PredecessorDeleted", "has been deleted"),
        (lambda world: delete(world, "train").submit("train", "a"), "PredecessorDeleted", "has been deleted"),
    ],
)
def test_it_ends_with_the_cause_and_so_does_all_that_follows(system, ending, reason, words):
    world = team("a", "b").submit("train", "a").submit("eval", system, after=["train"])
    world.submit("publish", "b", after=["eval"]).after(2)

    ending(world).after(40)

    assert (state(world, "eval"), state(world, "publish")) == (
        ("Failed", reason),
        ("Failed", "PredecessorFailed"),
    )
    assert words in world.runs["eval"].status.message and not world.runs["eval"].status.attempt


@pytest.mark.parametrize("size", [1, 2, 12])
def test_a_circle_is_refused(size):
    world = team("a")
    for number in range(size):
        world.submit(f"run-{number}", "a", after=[f"run-{(number + 1) % size}"]).after(1)

    statuses = [run.status for run in world.after(2).runs.values()]
    assert {status.phase for status in statuses} == {"Failed"}
    assert any("would wait for itself: run-" in status.message for status in statuses)


def test_a_resumed_run_stands_for_the_one_that_failed():
    world = team("a").submit("train", "a").settle().exit_programs(1).after(10)
    world.submit("again", "a", resumeFrom="train").after(2).submit("eval", "a", after=["train"]).after(2)
    assert state(world, "eval") == ("Queued", "WaitingForPredecessors")

    world.exit_programs().after(2)

    assert {(one.name, one.run) for each in world.programs() for one in each.program.inputs} == {
        ("train", "again")
    }


def test_a_run_outlives_its_time_to_live_for_as_long_as_another_needs_it():
    world = team("a", "b").submit("short", "a", ttlSecondsAfterFinished=0).submit("long", "b")
    world.submit("eval", "a", after=["short", "long"]).after(2).exit_programs(of="short").after(100)
    assert "short" in world.runs

    assert world.exit_programs().after(2).running() == {"eval": "a"}
    assert "short" not in world.exit_programs().after(2).runs


def test_without_storage_outputs_stay_on_their_pods_and_reach_no_other_system():
    world = team("a", "b", idleShutdownSeconds=60).submit("train", "a").submit("slow", "b")
    world.submit("here", "a", after=["train", "slow"]).submit("there", "b", after=["train"]).after(2)

    succeed_with_outputs(world, "train")
    assert state(world, "there") == ("Failed", "InputsOutOfReach")
    for worker in range(len(world.workers("a"))):
        world.agent(worker, "a").worker.update_report(
            held={world.runs["train"].metadata.uid[:8]: Held(100, 0)}
        )
    world.after(200).exit_programs().after(2)

    [program] = {
        (one.program.name, one.program.released_outputs, one.program.inputs[0].workers)
        for one in world.programs()
    }
    assert program == ("here", (), "0-1")


@settings(max_examples=25)
@given(st.data())
def test_whatever_the_order_and_the_crashes_a_run_starts_only_after_all_its_predecessors_succeeded(data):
    names = [f"run-{number}" for number in range(5)]
    after = {
        name: data.draw(st.sets(st.sampled_from(names[:at]))) if at else set()
        for at, name in enumerate(names)
    }
    failing, world, started = data.draw(st.sets(st.sampled_from(names), max_size=1)), team("a", "b"), set()
    for name in data.draw(st.permutations(names)):
        spec = {"after": sorted(after[name])} if after[name] else {}
        world.submit(name, data.draw(st.sampled_from(["a", "b", TEAM])), **spec).sync()
        world.operate(crash_after=data.draw(st.integers(0, 3)))
    for _ in names * 2:
        for name in world.after(10).running():
            started.add(name)
            assert all(world.runs[earlier].status.phase == "Succeeded" for earlier in after[name])
            world.exit_programs(int(name in failing), of=name).step().operate(
                crash_after=data.draw(st.integers(0, 3))
            )

    doomed = set()
    for name in names:
        doomed |= {name} if after[name] & (doomed | failing) else set()
    assert started == set(names) - doomed
    assert all(run.status.finished for run in world.after(10).runs.values())
