import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operator.simulation.world import TEAM, team
from tpusystem.model.reports import Held


def with_a_failed_run():
    world = team("a", "b").submit("train", "a").settle()
    return world.exit_programs(1).after(10)


def inherited(world):
    return {
        (one.program.name, one.program.inherited_name, one.program.earlier_outputs.name)
        for one in world.programs()
    }


def refusal(world, name):
    status = world.after(2).runs[name].status
    assert (status.phase, status.reason, status.attempt) == ("Failed", "CannotResume", 0)
    return status.message


@pytest.mark.parametrize("system", ["a", "b", TEAM])
def test_a_run_takes_over_the_name_and_the_folder_wherever_it_runs(system):
    world = with_a_failed_run().submit("second", system, resumeFrom="train").after(2)
    assert inherited(world) == {("second", "train", "train")}
    assert world.runs["train"].status.resumed_by.name == "second"

    world.cancel("second").after(40).submit("third", system, resumeFrom="second").after(2)

    assert inherited(world) == {("third", "train", "second")}


def test_it_waits_for_the_earlier_run_to_end_and_holds_up_no_other():
    world = team("a", "b").submit("train", "a").submit("second", "b", resumeFrom="train")
    world.submit("other", "b").after(2)
    assert (world.running(), world.runs["second"].status.reason) == (
        {"train": "a", "other": "b"},
        "WaitingToResume",
    )

    world.exit_programs(of="other").cancel("train").after(40)

    assert world.running() == {"second": "b"}


def test_only_the_latest_of_a_chain_can_be_resumed_even_if_one_between_is_deleted():
    world = with_a_failed_run().submit("second", "a", resumeFrom="train").after(2).exit_programs(1).after(10)
    world.submit("third", "a", resumeFrom="second").after(2)
    world.api.store("tpuruns", world.raw("tpuruns", "second"), deleted=True)

    assert "third has taken over from it" in refusal(world.submit("late", "b", resumeFrom="train"), "late")
    assert "never took over from train" in refusal(world.submit("later", "b", resumeFrom="late"), "later")


def test_a_run_can_be_resumed_again_once_its_deleted_successor_has_stopped():
    world = with_a_failed_run().submit("second", "a", resumeFrom="train").after(2)
    for processes in world.programs():
        processes.agent.reachable = False
    world.api.store("tpuruns", world.raw("tpuruns", "second"), deleted=True)

    world.submit("third", "b", resumeFrom="train").after(10)
    assert {one.program.name for one in world.programs()} == {"second"}

    for agent in world.agents.values():
        agent.reachable = True
    assert world.after(40).running() == {"third": "b"}


def test_what_cannot_be_resumed_is_refused_with_the_cause():
    world = team("a", "b").submit("done", "a").settle().exit_programs().settle()
    for name, earlier in {"1": "done", "2": "missing", "3": "3", "4": "5", "5": "4"}.items():
        world.submit(name, "b", resumeFrom=earlier)

    assert "has succeeded" in refusal(world, "1")
    assert "no other TPURun missing" in refusal(world, "2") and "no other TPURun 3" in refusal(world, "3")
    assert "in its turn" in refusal(world, "4") + refusal(world, "5")


def test_outputs_that_are_only_on_one_systems_pods_keep_the_run_there():
    world = team("a", "b").submit("train", "a").settle()
    world.agent(0, "a").worker.update_report(held={world.runs["train"].metadata.uid[:8]: Held(9, 9)})
    world.exit_programs(1).after(10)

    assert "only on the pods of a" in refusal(world.submit("away", "b", resumeFrom="train"), "away")
    assert world.submit("there", "a", resumeFrom="train").after(2).running() == {"there": "a"}


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "sync"]), st.sampled_from([None, None, 0, 1])), max_size=12)
)
def test_of_two_rivals_exactly_one_takes_over_however_the_operator_is_interrupted(turns):
    world = (
        with_a_failed_run().submit("one", "a", resumeFrom="train").submit("other", "b", resumeFrom="train")
    )
    world.sync()

    for turn, crash_after in turns:
        world.sync() if turn == "sync" else world.operate(turn, crash_after)

    [winner] = world.after(60).running()
    assert f"{winner} has taken over" in refusal(world, "one" if winner == "other" else "other")
