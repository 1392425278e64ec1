"""A run is not started again to fail as it has just done, unless it is getting somewhere."""

from dataclasses import replace

import pytest

from tests.operator.simulation.records import stepping, training
from tpusystem.client.diagnostics.explanation import from_run
from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Attempt, Evidence, Fault, Reason

KILLED = Fault(Reason.OUT_OF_MEMORY, Evidence.OWN, "ran out of memory", exit_code=137)
UNREADABLE = Fault(Reason.PROGRAM_FAILED, Evidence.OWN, "exited with code 1: EOFError: no data", exit_code=1)
HALTED = Fault(Reason.TPU_FAULT, Evidence.OWN, "failed after libtpu reported a TPU failure", exit_code=134)


def fail(world, fault, launches=0, workers=range(4), saved=False, **news):
    record = Record() if launches is None else stepping(launches, state=ProcessState.GONE)
    for worker in workers:
        processes = world.agent(worker).running
        attempt = Attempt(processes.program.uid, processes.program.attempt, saved=saved)
        processes.end(fault=fault, record=record, attempt=attempt, **news)
    return world.after(40).runs["train"].status


@pytest.mark.parametrize("launches", [0, None], ids=["with JAX", "without"])
def test_a_repeat_is_the_last_attempt_and_the_first_cause_comes_with_it(launches):
    world = training(maxRestarts=10)
    fail(world, KILLED, 500, workers=[2], saved=True)
    assert fail(world, UNREADABLE, launches).phase == "Running"

    status = fail(world, UNREADABLE, launches)

    assert (status.phase, status.reason, status.attempt) == ("Failed", "ProgramFailed", 3)
    why = from_run(world.runs["train"]).message
    assert "EOFError: no data" in why and "Attempt 3 got no further" in why
    assert "The first cause was OutOfMemory, in attempt 1: Worker 2" in why


def test_the_first_cause_is_the_first_since_the_run_last_saved():
    world = training(maxRestarts=2)
    fail(world, replace(UNREADABLE, message="exited with code 1: OSError: long ago"), 10)
    fail(world, KILLED, 500, saved=True)

    message = fail(world, UNREADABLE).message

    assert "OutOfMemory, in attempt 2" in message and "long ago" not in message


@pytest.mark.parametrize(
    "progress",
    [
        lambda attempt: {"launches": 100 + attempt},
        lambda attempt: {"saved": True},
        lambda attempt: {"numbers": {"step": str(100 * attempt)}},
        lambda attempt: {"fault": replace(KILLED, output=f"step {100 * attempt}: loss 0.3\n")},
        lambda attempt: {
            "fault": replace(UNREADABLE, message=f"exited with code 1: OSError: shard {attempt}")
        },
        lambda attempt: {"fault": replace(UNREADABLE, message="exited with code 1"), "launches": None},
    ],
    ids=["launches", "a checkpoint", "reported numbers", "its log", "another error", "nothing is known"],
)
def test_any_sign_of_progress_keeps_the_restarts(progress):
    world = training(maxRestarts=3)
    for attempt in range(4):
        status = fail(world, **{"fault": KILLED, "launches": 100} | progress(attempt))

    assert (status.phase, status.restarts) == ("Failed", 3)


def test_an_exit_code_that_asks_for_a_restart_gets_it():
    world = training(maxRestarts=3, restartOnExitCodes=[1])

    assert [fail(world, UNREADABLE).phase for _ in range(4)] == ["Running"] * 3 + ["Failed"]


def test_a_tpu_fault_at_the_same_launch_is_not_tried_a_third_time():
    world = training()
    fail(world, HALTED, 40, workers=[2])

    status = fail(world, HALTED, 40, workers=[2])

    assert (status.phase, status.reason, status.attempt) == ("Failed", "TPUFault", 2)


def test_a_tpu_fault_of_one_node_is_first_tried_on_another_pool():
    world = training(pools=("a", "b"))
    pools = []
    while world.runs["train"].status.phase != "Failed":
        pools += world.pools()
        fail(world, HALTED, 40, workers=[2])

    assert pools == ["a", "a", "a", "b"]


def test_preemptions_at_the_same_launch_are_no_repeats():
    world = training()
    for _ in range(3):
        world.delete_pod(world.workers()[0].pod).after(40)

    assert world.runs["train"].status.phase == "Running"
