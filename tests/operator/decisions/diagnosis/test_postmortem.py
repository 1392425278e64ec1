from dataclasses import replace

import pytest

from tests.operator.simulation.records import one_odd, stepping, still, then_launched, training, waiting
from tpusystem.model.records import Computation, Outcome, ProcessState, Wait
from tpusystem.model.reports import Evidence, Fault, Reason

LOST = Fault(Reason.PEER_LOST, Evidence.VICTIM, "lost touch with its peers", exit_code=1)
ABORTED = Fault(Reason.PROGRAM_FAILED, Evidence.OWN, "was ended by SIGABRT", exit_code=134)
GAVE_UP = Wait("the barrier 'restored'", is_barrier=True, blocks_launches=True, failed=True)


def exited(code, error=""):
    return Fault(Reason.PROGRAM_FAILED, Evidence.OWN, f"exited with code {code}{error}", exit_code=code)


def tpu_fault(evidence, address=None):
    return Fault(
        Reason.TPU_FAULT, evidence, "exited after a TPU failure", "E1 SLICE_FAILURE", 1, address=address
    )


def end(world, endings):
    """Each ending is a fault and a record. A worker without a fault is still alive."""
    for worker, (fault, record) in enumerate(endings):
        if fault:
            world.agent(worker).running.end(fault=fault, record=replace(record, state=ProcessState.GONE))
        else:
            world.agent(worker).running.update_report(record=record)
    return world.after(4).runs["train"].status


@pytest.mark.parametrize("last_launch", [Outcome.FAILED, Outcome.PENDING, Outcome.UNKNOWN])
def test_victims_that_wrap_their_errors_do_not_hide_the_exit_code(last_launch):
    victim = exited(2), stepping(11, last_launch=last_launch)

    status = end(
        training(restartOnExitCodes=[42], maxRestarts=1), one_odd((exited(42), stepping(10)), victim)
    )

    assert (status.failure.worker, status.failure.exit_code, status.restarts) == (2, 42, 1)


def test_workers_that_fail_alike_have_no_culprit():
    record = stepping(place="check, train.py:9")
    endings = [(exited(1, f": FloatingPointError: nan on host {host}"), record) for host in range(4)]

    status = end(training(), endings)

    assert (status.reason, status.failure.worker, status.exit_code) == ("ProgramFailed", None, 1)
    assert status.message.startswith("All workers failed alike, in check, train.py:9.")


def test_the_host_that_never_came_is_blamed_for_a_barriers_timeout():
    late = None, still(1, "read_checkpoint, train.py:8", seconds=10)

    failure = end(training(), one_odd(late, (LOST, stepping(1, barriers=1, wait=GAVE_UP)))).failure

    assert (failure.reason, failure.worker, failure.place) == ("HostStuck", 2, "read_checkpoint, train.py:8")
    assert "has not reached the barrier 'restored'" in failure.message


def test_diverged_programs_blame_the_odd_host_and_not_the_one_that_aborted():
    odd = then_launched(waiting(), Computation("train_step", "float32[8,4096]", "wider"))
    endings = [(ABORTED, waiting()), (LOST, waiting()), (LOST, odd), (LOST, waiting())]

    status = end(world := training(), endings)

    assert (status.phase, status.reason, status.failure.worker) == ("Failed", "ProgramsDiverged", 2)
    assert "launched train_step(float32[8,4096]). Workers 0-1 and 3 launched train_step(float32[8,128])" in (
        status.message
    )
    assert (status.interruptions, world.status().recovery.node_failures) == (0, None)


def test_a_tpu_fault_is_blamed_on_the_address_that_libtpu_gives():
    world = training()
    culprit = world.workers()[2]
    reporter = tpu_fault(Evidence.VICTIM, culprit.address), waiting(seconds=0)

    status = end(world, [reporter, *[(LOST, waiting(seconds=0))] * 3])

    assert (status.failure.reason, status.failure.node) == ("TPUFault", culprit.node)
    assert (status.failure.output, status.interruptions, status.restarts) == ("E1 SLICE_FAILURE", 1, 0)
    assert [entry.node for entry in world.status().recovery.node_failures] == [culprit.node]


def test_a_tpu_fault_that_all_report_and_that_names_nobody_counts_against_no_node():
    status = end(world := training(), [(tpu_fault(Evidence.OWN), waiting(seconds=0))] * 4)

    assert (status.failure.reason, status.failure.node, status.interruptions) == ("TPUFault", None, 1)
    assert not world.status().recovery.node_failures


def test_a_programs_crash_outranks_what_libtpu_says_of_it_on_the_other_hosts():
    world = training()
    peer = tpu_fault(Evidence.VICTIM, world.workers()[2].address), waiting(seconds=0)

    status = end(world, one_odd((exited(3), stepping(4)), peer))

    assert (status.phase, status.reason, status.exit_code) == ("Failed", "ProgramFailed", 3)
